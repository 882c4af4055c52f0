# Written by deploy/update-roles.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: watchkeep-openstack-version
rules:
- apiGroups:
  - core.openstack.org
  resources:
  - openstackcontrolplanes
  verbs:
  - list
  - watch
- apiGroups:
  - core.openstack.org
  resources:
  - openstackversions
  verbs:
  - list
  - watch
  - patch
- apiGroups:
  - core.openstack.org
  resources:
  - openstackversions/status
  verbs:
  - patch
- apiGroups:
  - dataplane.openstack.org
  resources:
  - openstackdataplanenodesets
  verbs:
  - list
  - watch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: watchkeep-openstack-version
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: watchkeep-openstack-version
subjects:
- kind: ServiceAccount
  name: watchkeep-openstack-version
  namespace: watchkeep
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: watchkeep-openstack-version-leader-election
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
  name: watchkeep-openstack-version-leader-election
  namespace: watchkeep
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: watchkeep-openstack-version-leader-election
subjects:
- kind: ServiceAccount
  name: watchkeep-openstack-version
  namespace: watchkeep
