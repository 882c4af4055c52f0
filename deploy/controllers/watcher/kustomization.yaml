apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../base
  - roles.yaml
labels:
  - pairs:
      app.kubernetes.io/component: watcher
    includeSelectors: true
patches:
  - patch: |
      apiVersion: apps/v1
      kind: Deployment
      metadata:
        name: watchkeep
        namespace: watchkeep
      spec:
        template:
          spec:
            serviceAccountName: watchkeep-watcher
            containers:
              - name: watchkeep
                env:
                  - name: WATCHKEEP_CONTROLLERS
                    value: watcher
                  - name: WATCHKEEP_LEADER_ELECTION_ID
                    value: watchkeep-watcher
                  # Where Kyma keeps its Gateways. Without this, a Watcher selects those in its own namespace.
                  - name: WATCHKEEP_ISTIO_GATEWAY_NAMESPACE
                    value: kcp-system
  - target:
      name: watchkeep
    patch: |
      - op: replace
        path: /metadata/name
        value: watchkeep-watcher
