apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../base
  - roles.yaml
labels:
  - pairs:
      app.kubernetes.io/component: multicluster-agent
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
            serviceAccountName: watchkeep-multicluster-agent
            containers:
              - name: watchkeep
                env:
                  - name: WATCHKEEP_CONTROLLERS
                    value: multicluster-agent
                  - name: WATCHKEEP_LEADER_ELECTION_ID
                    value: watchkeep-multicluster-agent
  - target:
      name: watchkeep
    patch: |
      - op: replace
        path: /metadata/name
        value: watchkeep-multicluster-agent
  # A `namespace:` in any overlay would move this Role out of verrazzano-system, so its rules go in the ClusterRole.
  - target:
      kind: Role|RoleBinding
      namespace: verrazzano-system
    patch: |
      $patch: delete
      kind: Any
      metadata:
        name: any
  - target:
      kind: ClusterRole
    patch: |
      - op: add
        path: /rules/-
        value:
          apiGroups: [""]
          resources: [secrets]
          resourceNames: [verrazzano-cluster-agent]
          verbs: [list, watch]
      - op: add
        path: /rules/-
        value:
          apiGroups: [networking.k8s.io]
          resources: [ingresses]
          verbs: [get]
