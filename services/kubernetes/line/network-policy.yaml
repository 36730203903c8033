# Metrics have no authentication and the console has no TLS, so only Prometheus may connect.
# `kubectl port-forward` and the kubelet's probes are not subject to this policy.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: linesim
spec:
  podSelector:
    matchLabels: { app.kubernetes.io/name: linesim }
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector: # Kustomize would add the labels of the line to `matchLabels`
            matchExpressions:
              - { key: app.kubernetes.io/name, operator: In, values: [linesim-prometheus] }
        - namespaceSelector: # such as that of an ingress controller or of your own Prometheus
            matchLabels: { linesim/client: "true" }
      ports: [{ port: 9400, endPort: 9499 }]
