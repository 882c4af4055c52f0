# Needs the Prometheus Operator's CRDs. One copy serves every controller.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: watchkeep
labels:
  - pairs:
      app.kubernetes.io/name: watchkeep
resources:
  - alerts.yaml
  - service-monitor.yaml
configMapGenerator:
  - name: watchkeep-dashboard
    files:
      - watchkeep.json=dashboard.json
    options:
      disableNameSuffixHash: true
      labels:
        # Grafana's dashboard sidecar looks for this.
        grafana_dashboard: "1"
