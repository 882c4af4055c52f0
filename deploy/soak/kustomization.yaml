# One Deployment with every controller, for `cargo soak --kubeconfig`. Apply it with ./install.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: watchkeep-soak
resources:
  - ../base
generatorOptions:
  # The soak edits the version in place.
  disableNameSuffixHash: true
configMapGenerator:
  - name: settings
    envs: [settings.env]
  - name: version
    literals: [version=0.0.0]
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
            volumes:
              - name: version
                configMap:
                  name: version
            containers:
              - name: watchkeep
                envFrom:
                  - configMapRef:
                      name: settings
                env:
                  - name: WATCHKEEP_RELEASE_VERSION_FILE
                    value: /release/version
                volumeMounts:
                  - name: version
                    mountPath: /release
