apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: watchkeep
spec:
  maxUnavailable: 1
  # A replica that waits for a missing CRD must not block a node's drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: watchkeep
