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
            serviceAccountName: watchkeep-cluster-operator
            containers:
              - name: watchkeep
                env:
                  - name: WATCHKEEP_CONTROLLERS
                    value: cluster-operator
                  - name: WATCHKEEP_LEADER_ELECTION_ID
                    value: watchkeep-cluster-operator
                  # An empty file stops the Pod. An empty variable would be reported as "unknown".
                  - name: WATCHKEEP_RELEASE_VERSION_FILE
                    value: /release/RELEASE_VERSION
                volumeMounts:
                  - name: release
                    mountPath: /release
            volumes:
              - name: release
                configMap:
                  name: watchkeep-cluster-operator-release
  - target:
      name: watchkeep
    patch: |
      - op: replace
        path: /metadata/name
        value: watchkeep-cluster-operator
configMapGenerator:
  # Its name follows its content, so a new release rolls the Pods.
  - name: watchkeep-cluster-operator-release
    namespace: watchkeep
    envs: [release.env]
