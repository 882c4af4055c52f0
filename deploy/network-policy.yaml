# Only the metrics can be reached from other Pods. The kubelet's probes and `kubectl port-forward` are not affected.
# Egress is left open, as the API servers' addresses differ from one cluster to the next.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: watchkeep
  namespace: watchkeep
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: watchkeep
  policyTypes: [Ingress]
  ingress:
    - ports:
        - port: metrics
      # To admit your Prometheus alone:
      # from:
      #   - namespaceSelector:
      #       matchLabels:
      #         kubernetes.io/metadata.name: monitoring
