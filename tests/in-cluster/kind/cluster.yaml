kind: Cluster
apiVersion: kind.x-k8s.io/v1alpha4
featureGates:
  KubeletCrashLoopBackOffMax: true
nodes:
  - role: control-plane
    extraMounts:
      - hostPath: AUDIT_POLICY
        containerPath: /etc/kubernetes/audit-policy.yaml
        readOnly: true
kubeadmConfigPatches:
  - |
    kind: ClusterConfiguration
    apiServer:
      extraArgs:
        audit-policy-file: /etc/kubernetes/audit-policy.yaml
        audit-log-path: /var/log/kubernetes/audit.log
        audit-log-maxbackup: "1"
      extraVolumes:
        - {name: audit-policy, hostPath: /etc/kubernetes/audit-policy.yaml, mountPath: /etc/kubernetes/audit-policy.yaml, readOnly: true}
        - {name: audit-log, hostPath: /var/log/kubernetes, mountPath: /var/log/kubernetes, pathType: DirectoryOrCreate}
    # An outage or a busy machine must not cost these two a Lease, nor the node its Pods.
    controllerManager:
      extraArgs: {leader-elect: "false", node-monitor-grace-period: 20m, kube-api-qps: "100"}
    scheduler:
      extraArgs: {leader-elect: "false"}
  - |
    kind: KubeletConfiguration
    # The soak follows the replicas' logs, and a rotation can lose lines.
    containerLogMaxSize: 4Gi
    # It also kills the same containers again and again.
    crashLoopBackOff: {maxContainerRestartPeriod: 2s}
