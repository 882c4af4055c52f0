# Written by `manifests --helm`, which overwrites it. Keep your own values in another file.

# Objects are named RELEASE-CHART, or RELEASE if that has the chart's name in it.
nameOverride: ""
fullnameOverride: ""

image:
  repository: $REPOSITORY
  tag: $TAG
  digest: $DIGEST
  pullPolicy: ""
imagePullSecrets: []

replicaCount: $REPLICAS
resources: $RESOURCES

nodeSelector: $NODE_SELECTOR
tolerations: []
affinity: {}
# Default: spread over the nodes.
topologySpreadConstraints: []
priorityClassName: ""

# On every object but the CRDs, and on the Pods.
commonLabels: {}
podLabels: {}
podAnnotations: {}
serviceAccount:
  annotations: {}

# More flags. Those that change the roles or the ports go to `manifests --helm`, after `--`.
extraArgs: []
# More variables, as in a container.
extraEnv: []

# Watch only these, with a Role in each. Default: all.
namespaces: []

crds:
  # They are upgraded with the release, and stay after an uninstall. Only one release can have them.
  install: true

monitoring:
  # On all three, for your Prometheus and Grafana to select them by.
  labels: {}
  # These two need the Prometheus Operator.
  serviceMonitor:
    enabled: false
  alerts:
    enabled: false
  # A ConfigMap for Grafana's sidecar.
  dashboard:
    enabled: false
