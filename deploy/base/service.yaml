apiVersion: v1
kind: Service
metadata:
  name: watchkeep
spec:
  # It exists for discovery: each replica is scraped at its own address.
  clusterIP: None
  ports:
    - name: metrics
      port: 8080
      targetPort: metrics
