# Scrapes a local `linesim run`. The rules and the dashboard need the job and both labels.
global:
  scrape_interval: 5s
  evaluation_interval: 5s

rule_files: [recording.yml, alerts.yml]

scrape_configs:
  - job_name: linesim
    static_configs:
      - { targets: ["127.0.0.1:9410"], labels: { line: line-1, stage: camera } }
      - { targets: ["127.0.0.1:9411"], labels: { line: line-1, stage: detector } }
      - { targets: ["127.0.0.1:9412"], labels: { line: line-1, stage: descriptor } }
      - { targets: ["127.0.0.1:9413"], labels: { line: line-1, stage: classifier } }
      - { targets: ["127.0.0.1:9414"], labels: { line: line-1, stage: archive } }
      - { targets: ["127.0.0.1:9400"], labels: { line: line-1, stage: console } }

  # A connector fires no alert before its first successful scrape. Each additional descriptor or
  # classifier worker moves these ports up by one.
  - job_name: linesim-optional
    static_configs:
      - { targets: ["127.0.0.1:9415"], labels: { line: line-1, stage: mqtt } }
      - { targets: ["127.0.0.1:9416"], labels: { line: line-1, stage: opcua } }
      - { targets: ["127.0.0.1:9417"], labels: { line: line-1, stage: modbus } }
