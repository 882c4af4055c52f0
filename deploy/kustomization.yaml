# kubectl apply -k deploy
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespace.yaml
  # Any of the folders in controllers/. Each is a Deployment of its own.
  - controllers/cluster-operator
  # Leave this out on a cluster without the Prometheus Operator.
  - monitoring
images:
  # Where you pushed the image.
  - name: watchkeep
    newName: watchkeep
    newTag: 0.1.0
