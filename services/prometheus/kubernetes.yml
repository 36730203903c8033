# Discovers and scrapes the lines of ../kubernetes, in the namespace in which Prometheus runs.
global:
  scrape_interval: 5s
  evaluation_interval: 5s

rule_files: [recording.yml, alerts.yml]

scrape_configs:
  - job_name: linesim
    kubernetes_sd_configs:
      - role: pod
        namespaces: { own_namespace: true }
        selectors: [{ role: pod, label: app.kubernetes.io/name=linesim }]
    relabel_configs:
      - { source_labels: [__meta_kubernetes_pod_container_port_number], regex: '94\d\d', action: keep }
      - { source_labels: [__meta_kubernetes_pod_label_app_kubernetes_io_instance], target_label: line }
      - { source_labels: [__meta_kubernetes_pod_container_name], target_label: stage }
      # The rules do not count a line as uninspected while only a connector is down.
      - { source_labels: [stage], regex: mqtt|opcua|modbus, target_label: job, replacement: linesim-optional }
