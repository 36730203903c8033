# A Prometheus that discovers the lines in its namespace, and evaluates the rules and alerts.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources: [statefulset.yaml, service.yaml, network-policy.yaml, rbac.yaml, ../../prometheus]

labels:
  - includeSelectors: true
    pairs: { app.kubernetes.io/name: linesim-prometheus }
