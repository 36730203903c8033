# Scrapes the services of docker-compose.yml.
global:
  scrape_interval: 5s
  evaluation_interval: 5s

rule_files: [recording.yml, alerts.yml]

scrape_configs:
  - job_name: linesim
    static_configs:
      - { targets: ["camera:9410"], labels: { line: line-1, stage: camera } }
      - { targets: ["detector:9411"], labels: { line: line-1, stage: detector } }
      - { targets: ["descriptor:9412"], labels: { line: line-1, stage: descriptor } }
      - { targets: ["classifier:9413"], labels: { line: line-1, stage: classifier } }
      - { targets: ["archive:9414"], labels: { line: line-1, stage: archive } }
      - { targets: ["console:9400"], labels: { line: line-1, stage: console } }

  # Runs only with `--profile mqtt`, so it fires no alert before its first successful scrape.
  - job_name: linesim-optional
    static_configs:
      - { targets: ["linesim-mqtt:9415"], labels: { line: line-1, stage: mqtt } }
