apiVersion: v1
kind: ServiceAccount
metadata:
  name: linesim-prometheus
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: linesim-prometheus
rules:
  - { apiGroups: [""], resources: [pods], verbs: [list, watch] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: linesim-prometheus
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: linesim-prometheus }
subjects: [{ kind: ServiceAccount, name: linesim-prometheus }]
