# Something to do for each controller but cluster-operator, which makes its own object.
apiVersion: operator.open-cluster-management.io/v1
kind: Klusterlet
metadata: {name: sample}
spec: {}
---
apiVersion: v1
kind: Namespace
metadata: {name: kcp-system}
---
apiVersion: networking.istio.io/v1beta1
kind: Gateway
metadata: {namespace: kcp-system, name: sample, labels: {gateway: sample}}
spec:
  servers: [{hosts: [events.example]}]
---
apiVersion: operator.kyma-project.io/v1beta2
kind: Watcher
metadata:
  name: sample
  labels: {operator.kyma-project.io/managed-by: sample}
spec:
  serviceInfo: {name: listener, namespace: default, port: 8082}
  gateway: {selector: {matchLabels: {gateway: sample}}}
---
apiVersion: core.openstack.org/v1beta1
kind: OpenStackVersion
metadata:
  name: sample
  finalizers: [example.com/theirs]
spec: {targetVersion: 18.0.6}
---
apiVersion: v1
kind: Namespace
metadata: {name: verrazzano-system}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: verrazzano-ingress, namespace: verrazzano-system}
spec:
  rules: [{host: verrazzano.example}]
