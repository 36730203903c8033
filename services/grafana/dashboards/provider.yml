apiVersion: 1
providers:
  - name: linesim
    type: file
    options: { path: /etc/grafana/provisioning/dashboards }
