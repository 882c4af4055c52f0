# Written by deploy/update-roles.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: watchkeep-cluster-operator
rules:
- apiGroups:
  - config.openshift.io
  resources:
  - clusteroperators
  verbs:
  - create
- apiGroups:
  - config.openshift.io
  resourceNames:
  - machine-approver
  resources:
  - clusteroperators
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - config.openshift.io
  resourceNames:
  - machine-approver
  resources:
  - clusteroperators/status
  verbs:
  - update
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: watchkeep-cluster-operator
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: watchkeep-cluster-operator
subjects:
- kind: ServiceAccount
  name: watchkeep-cluster-operator
  namespace: watchkeep
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: watchkeep-cluster-operator-leader-election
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
  name: watchkeep-cluster-operator-leader-election
  namespace: watchkeep
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: watchkeep-cluster-operator-leader-election
subjects:
- kind: ServiceAccount
  name: watchkeep-cluster-operator
  namespace: watchkeep
