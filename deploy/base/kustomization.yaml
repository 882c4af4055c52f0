# What every controller's Deployment shares. The folders in ../controllers add names and rights.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: watchkeep
labels:
  - pairs:
      app.kubernetes.io/name: watchkeep
    includeSelectors: true
resources:
  - deployment.yaml
  - disruption-budget.yaml
  - service.yaml
  - service-account.yaml
