# The base for one line. ../example/pm1 is an overlay, and docs/kubernetes.md is the manual.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources: [statefulset.yaml, service.yaml, network-policy.yaml]

labels:
  - includeSelectors: true
    pairs:
      app.kubernetes.io/name: linesim
      app.kubernetes.io/instance: line-1 # becomes line.name, so each overlay replaces it

# A generated name includes a hash of the content, so a change replaces the pod.
configMapGenerator:
  - name: linesim-settings
    files: [line.toml]
  - name: linesim-environment # overrides line.toml
    literals:
      - LINESIM_ARCHIVE_URL=postgresql://linesim@linesim-postgres/linesim
      - LINESIM_ARCHIVE_PASSWORD_FILE=/secrets/archive/password
      - LINESIM_CONSOLE_HOST=0.0.0.0
      - LINESIM_CONSOLE_PORT=9400
      - LINESIM_CONSOLE_TOKEN_FILE=/secrets/console/token
      - LINESIM_METRICS_HOST=0.0.0.0
      - LINESIM_METRICS_PORT=9410
      - LINESIM_TRANSPORT_FOLDER=/dev/shm/linesim
