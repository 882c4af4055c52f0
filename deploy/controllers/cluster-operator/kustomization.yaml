apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../base
  - roles.yaml
labels:
  - pairs:
      app.kubernetes.io/component: cluster-operator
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
            containers:
              - name: watchkeep
                env:
                  - name: WATCHKEEP_CONTROLLERS
                    value: cluster-operator
                  - name: WATCHKEEP_LEADER_ELECTION_ID
                    value: watchkeep-cluster-operator
                  # The version that the ClusterOperator reports.
                  - name: RELEASE_VERSION
                    value: 0.1.0
  - target:
      name: watchkeep
    patch: |
      - op: replace
        path: /metadata/name
        value: watchkeep-cluster-operator
