# kubectl apply -k deploy
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
# Created here, and deleted by `kubectl delete -k`.
namespace: watchkeep
resources:
  - namespace.yaml
  - network-policy.yaml
  # Any of the folders in controllers/. Each is a Deployment of its own. Fill in its release.env, if it has one.
  - controllers/cluster-operator
  # Leave this out on a cluster without the Prometheus Operator.
  - monitoring
images:
  # Where you pushed the image.
  - name: watchkeep
    newName: watchkeep
    newTag: 0.1.0
