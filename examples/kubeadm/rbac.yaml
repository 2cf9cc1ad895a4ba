# Written by "keyturn install kubeadm". Run that again when the source gains a resource.
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: keyturn
rules:
- nonResourceURLs:
  - /livez
  - /metrics
  - /readyz
  - /version
  verbs:
  - get
- apiGroups:
  - ""
  resources:
  - nodes
  verbs:
  - list
- apiGroups:
  - ""
  resources:
  - secrets
  verbs:
  - get
  - list
  - update
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: keyturn
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: keyturn
subjects:
- apiGroup: rbac.authorization.k8s.io
  kind: User
  name: keyturn
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: keyturn-canary
  namespace: kube-system
rules:
- apiGroups:
  - ""
  resources:
  - secrets
  verbs:
  - create
  - delete
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: keyturn-canary
  namespace: kube-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: keyturn-canary
subjects:
- apiGroup: rbac.authorization.k8s.io
  kind: User
  name: keyturn
