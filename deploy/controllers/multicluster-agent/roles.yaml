# Written by deploy/update-roles.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: watchkeep-multicluster-agent
rules:
- apiGroups:
  - ""
  resources:
  - namespaces
  verbs:
  - list
  - watch
  - create
- apiGroups:
  - ""
  resources:
  - secrets
  verbs:
  - get
  - list
  - watch
  - create
  - update
  - delete
- apiGroups:
  - apiextensions.k8s.io
  resourceNames:
  - multiclusterapplicationconfigurations.clusters.verrazzano.io
  resources:
  - customresourcedefinitions
  verbs:
  - list
  - watch
- apiGroups:
  - clusters.verrazzano.io
  resources:
  - multiclusterapplicationconfigurations
  verbs:
  - get
  - list
  - watch
  - create
  - update
  - delete
- apiGroups:
  - clusters.verrazzano.io
  resources:
  - multiclustercomponents
  verbs:
  - get
  - list
  - watch
  - create
  - update
  - delete
- apiGroups:
  - clusters.verrazzano.io
  resources:
  - multiclusterconfigmaps
  verbs:
  - get
  - list
  - watch
  - create
  - update
  - delete
- apiGroups:
  - clusters.verrazzano.io
  resources:
  - multiclustersecrets
  verbs:
  - get
  - list
  - watch
  - create
  - update
  - delete
- apiGroups:
  - clusters.verrazzano.io
  resources:
  - verrazzanoprojects
  verbs:
  - get
  - list
  - watch
  - create
  - update
  - delete
- apiGroups:
  - core.oam.dev
  resources:
  - components
  verbs:
  - get
  - list
  - watch
  - create
  - update
  - delete
- apiGroups:
  - install.verrazzano.io
  resources:
  - verrazzanos
  verbs:
  - list
- nonResourceURLs:
  - /version
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: watchkeep-multicluster-agent
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: watchkeep-multicluster-agent
subjects:
- kind: ServiceAccount
  name: watchkeep-multicluster-agent
  namespace: watchkeep
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: watchkeep-multicluster-agent
  namespace: verrazzano-system
rules:
- apiGroups:
  - ""
  resourceNames:
  - verrazzano-cluster-agent
  resources:
  - secrets
  verbs:
  - list
  - watch
- apiGroups:
  - networking.k8s.io
  resources:
  - ingresses
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: watchkeep-multicluster-agent
  namespace: verrazzano-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: watchkeep-multicluster-agent
subjects:
- kind: ServiceAccount
  name: watchkeep-multicluster-agent
  namespace: watchkeep
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: watchkeep-multicluster-agent-leader-election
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
  name: watchkeep-multicluster-agent-leader-election
  namespace: watchkeep
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: watchkeep-multicluster-agent-leader-election
subjects:
- kind: ServiceAccount
  name: watchkeep-multicluster-agent
  namespace: watchkeep
