# For ../kubernetes/prometheus. Kustomize reads files only from a kustomization's own directory.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

configMapGenerator:
  - name: linesim-prometheus
    files: [kubernetes.yml, recording.yml, alerts.yml]
