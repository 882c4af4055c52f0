# Written by deploy/update-roles.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: watchkeep-klusterlet
rules:
- apiGroups:
  - apps
  resources:
  - deployments
  verbs:
  - list
  - watch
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
  - ""
  resources:
  - events
  verbs:
  - create
- apiGroups:
  - coordination.k8s.io
  resources:
  - leases
  verbs:
  - get
  - create
  - update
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
