# Written by deploy/update-roles.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: watchkeep-klusterlet
rules:
- apiGroups:
  - operator.open-cluster-management.io
  resources:
  - klusterlets
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - operator.open-cluster-management.io
  resources:
  - klusterlets/status
  verbs:
  - update
- apiGroups:
  - apps
  resources:
  - deployments
  verbs:
  - list
  - watch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: watchkeep-klusterlet
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: watchkeep-klusterlet
subjects:
- kind: ServiceAccount
  name: watchkeep-klusterlet
  namespace: watchkeep
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: watchkeep-klusterlet-leader-election
  namespace: watchkeep
rules:
- apiGroups:
  - coordination.k8s.io
  resources:
  - leases
  verbs:
  - get
  - create
  - update
- apiGroups:
  - ""
  resources:
  - events
  verbs:
  - create
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: watchkeep-klusterlet-leader-election
  namespace: watchkeep
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: watchkeep-klusterlet-leader-election
subjects:
- kind: ServiceAccount
  name: watchkeep-klusterlet
  namespace: watchkeep
