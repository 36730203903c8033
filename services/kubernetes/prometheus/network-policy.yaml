# Prometheus has no authentication.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: linesim-prometheus
spec:
  podSelector:
    matchLabels: { app.kubernetes.io/name: linesim-prometheus }
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector: # such as that of Grafana
            matchLabels: { linesim/client: "true" }
      ports: [{ port: 9090 }]
