apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: watchkeep
spec:
  # A target's job is its Service's name. The alerts and the dashboard expect watchkeep-*.
  selector:
    matchLabels:
      app.kubernetes.io/name: watchkeep
  endpoints:
    - port: metrics
      interval: 30s
      # Copies the informer metrics' own `cluster` label to `exported_cluster`, unless Prometheus has moved it there.
      # Thanos overwrites `cluster` with its external label, which would merge the series of two watched clusters.
      metricRelabelings:
        - action: replace
          sourceLabels: [__name__, exported_cluster, cluster]
          regex: watchkeep_informer_.*;;(.+)
          targetLabel: exported_cluster
