# The archive that all lines in the namespace share: one server, with no replica and no backup.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources: [statefulset.yaml, service.yaml, network-policy.yaml]

labels:
  - includeSelectors: true
    pairs: { app.kubernetes.io/name: linesim-postgres }

configMapGenerator:
  - name: linesim-postgres-init
    files: [create-archive.sql]
