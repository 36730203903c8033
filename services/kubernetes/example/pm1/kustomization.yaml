apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources: [../../line]

nameSuffix: -pm1
labels:
  - includeSelectors: true
    pairs: { app.kubernetes.io/instance: pm1 }

configMapGenerator:
  - { name: linesim-settings, behavior: replace, files: [line.toml] }
