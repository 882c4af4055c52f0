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
