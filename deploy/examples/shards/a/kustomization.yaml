# Serves the Klusterlets that are labelled shard=a.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../../base
labels:
  - pairs:
      app.kubernetes.io/component: klusterlet-a
    includeSelectors: true
patches:
  # All shards use the controller's account, which its roles are bound to.
  - patch: |
      $patch: delete
      apiVersion: v1
      kind: ServiceAccount
      metadata:
        name: watchkeep
        namespace: watchkeep
  - patch: |
      apiVersion: apps/v1
      kind: Deployment
      metadata:
        name: watchkeep
        namespace: watchkeep
      spec:
        template:
          spec:
            serviceAccountName: watchkeep-klusterlet
            containers:
              - name: watchkeep
                env:
                  - name: WATCHKEEP_CONTROLLERS
                    value: klusterlet
                  - name: WATCHKEEP_WATCH_LABEL_SELECTOR
                    value: shard=a
                  - name: WATCHKEEP_LEADER_ELECTION_ID
                    value: watchkeep-klusterlet-a
  - target:
      name: watchkeep
    patch: |
      - op: replace
        path: /metadata/name
        value: watchkeep-klusterlet-a
