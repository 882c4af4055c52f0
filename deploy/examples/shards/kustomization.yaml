# The klusterlet controller in two shards. List this folder in place of controllers/klusterlet.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  # The usual Deployment serves whatever no other shard does, unlabelled objects included.
  - ../../controllers/klusterlet
  # For another shard, copy this folder and add its name to the selector below.
  - a
patches:
  - target:
      kind: Deployment
      labelSelector: app.kubernetes.io/component=klusterlet
    patch: |
      - op: add
        path: /spec/template/spec/containers/0/env/-
        value:
          name: WATCHKEEP_WATCH_LABEL_SELECTOR
          value: shard notin (a)
