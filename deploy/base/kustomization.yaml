# What every controller's Deployment shares. The folders in ../controllers add names and rights.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: watchkeep
resources:
  - workload.yaml
