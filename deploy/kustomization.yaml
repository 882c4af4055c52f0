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
  # Add this on a cluster with the Prometheus Operator.
  # - monitoring
images:
  # Where you pushed the image.
  - name: watchkeep
    newName: watchkeep
    newTag: 0.2.0
# Ends each cluster-wide role's and binding's name with the namespace, so that two installs do not overwrite each other.
# An overlay of your own that sets another namespace needs a copy of this.
replacements:
  - source: {kind: NetworkPolicy, name: watchkeep, fieldPath: metadata.namespace}
    targets:
      - select: {kind: ClusterRole}
        fieldPaths: [metadata.name]
        options: {delimiter: ., index: 1}
      - select: {kind: ClusterRoleBinding}
        fieldPaths: [metadata.name, roleRef.name]
        options: {delimiter: ., index: 1}
