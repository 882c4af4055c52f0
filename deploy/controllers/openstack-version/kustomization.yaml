apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../base
  - roles.yaml
labels:
  - pairs:
      app.kubernetes.io/component: openstack-version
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
            serviceAccountName: watchkeep-openstack-version
            containers:
              - name: watchkeep
                env:
                  - name: WATCHKEEP_CONTROLLERS
                    value: openstack-version
                  - name: WATCHKEEP_LEADER_ELECTION_ID
                    value: watchkeep-openstack-version
                envFrom:
                  - configMapRef:
                      name: watchkeep-openstack-release
  - target:
      name: watchkeep
    patch: |
      - op: replace
        path: /metadata/name
        value: watchkeep-openstack-version
configMapGenerator:
  # Its name follows its content, so a new release rolls the Pods.
  - name: watchkeep-openstack-release
    namespace: watchkeep
    envs: [release.env]
