kind: Cluster
apiVersion: kind.x-k8s.io/v1alpha4
nodes:
  - role: control-plane
kubeadmConfigPatches:
  - |
    kind: KubeletConfiguration
    # The soak follows the replicas' logs, and a rotation can lose lines.
    containerLogMaxSize: 4Gi
