apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../base
  - roles.yaml
labels:
  - pairs:
      app.kubernetes.io/component: klusterlet
    includeSelectors: true
patches:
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
                  - name: WATCHKEEP_LEADER_ELECTION_ID
                    value: watchkeep-klusterlet
  - target:
      name: watchkeep
    patch: |
      - op: replace
        path: /metadata/name
        value: watchkeep-klusterlet
