apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived, ResponseStarted]
rules:
  - level: Metadata
    userGroups: [system:serviceaccounts:watchkeep-soak, system:serviceaccounts:soak-operators]
  # The agent and the bundles reach the admin cluster as its administrator.
  - level: Metadata
    userGroups: [kubeadm:cluster-admins]
    verbs: [create, update, patch, delete, deletecollection]
