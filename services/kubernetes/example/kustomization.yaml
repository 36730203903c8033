# A plant with two lines. It needs the three Secrets that docs/kubernetes.md creates.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

namespace: linesim

resources: [namespace.yaml, ../postgres, ../prometheus, pm1, pm2]

images:
  - { name: linesim, newName: registry.example.com/linesim, newTag: "1" }
