# The watcher controller with partitions, so that `kubectl scale` adds capacity. List this folder in place of controllers/watcher.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../controllers/watcher
patches:
  - target:
      kind: Deployment
    patch: |
      - op: add
        path: /spec/template/spec/containers/0/env/-
        value:
          name: WATCHKEEP_PARTITIONS
          value: "64"
      # Or each apply would undo `kubectl scale`.
      - op: remove
        path: /spec/replicas
  - target:
      kind: Role
      name: .*-leader-election
    patch: |
      - op: add
        path: /rules/-
        value:
          apiGroups: [coordination.k8s.io]
          resources: [leases]
          verbs: [list, watch, patch, delete]
