apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources: [../../line]
components: [../../persistent-cache]

nameSuffix: -pm2
labels:
  - includeSelectors: true
    pairs: { app.kubernetes.io/instance: pm2 }

configMapGenerator:
  - { name: linesim-settings, behavior: replace, files: [line.toml] }
