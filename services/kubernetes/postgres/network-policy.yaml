apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: linesim-postgres
spec:
  podSelector:
    matchLabels: { app.kubernetes.io/name: linesim-postgres }
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector: # Kustomize would add the labels of the server to `matchLabels`
            matchExpressions: [{ key: app.kubernetes.io/name, operator: In, values: [linesim] }]
      ports: [{ port: 5432 }]
