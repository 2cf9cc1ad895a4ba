# Written by "keyturn install". Run that again when the source gains a resource.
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
  - admissionregistration.k8s.io
  resources:
  - mutatingadmissionpolicies
  - mutatingwebhookconfigurations
  verbs:
  - list
- apiGroups:
  - apiextensions.k8s.io
  resources:
  - customresourcedefinitions
  verbs:
  - get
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
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: keyturn
  namespace: kube-system
rules:
- apiGroups:
  - ""
  resourceNames:
  - kubeadm-config
  resources:
  - configmaps
  verbs:
  - get
- apiGroups:
  - ""
  resources:
  - configmaps
  verbs:
  - create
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
  name: keyturn
  namespace: kube-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: keyturn
subjects:
- apiGroup: rbac.authorization.k8s.io
  kind: User
  name: keyturn
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: keyturn-status-cp1
  namespace: kube-system
rules:
- apiGroups:
  - ""
  resourceNames:
  - keyturn-status-cp1
  resources:
  - configmaps
  verbs:
  - get
  - update
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: keyturn-status-cp1
  namespace: kube-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: keyturn-status-cp1
subjects:
- apiGroup: rbac.authorization.k8s.io
  kind: User
  name: keyturn
