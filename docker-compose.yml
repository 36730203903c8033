# docker compose up --build
#
# Console     http://127.0.0.1:9400   its token: docker compose exec console cat console.token
# Grafana     http://127.0.0.1:3000
# Prometheus  http://127.0.0.1:9090
#
# CONFIG=steel docker compose up  selects a preset, and  --profile mqtt  adds a broker on 1883.
# SETTINGS_DIR=./plant CONFIG=/settings/line.toml docker compose up  uses ./plant/line.toml.
name: linesim

# Health checks bypass http_proxy, which Docker may set in every container. For wget the option is
# `-Y off`, as BusyBox's has neither --no-proxy nor no_proxy.
x-health-probe: &health-probe >-
  import sys; from urllib.request import ProxyHandler, build_opener;
  build_opener(ProxyHandler({})).open(sys.argv[1], timeout=4)

x-health-timing: &health-timing
  interval: 15s
  timeout: 10s
  start_period: 3m # the first start compiles kernels and trains a model

x-environment: &environment
  LINESIM_TRANSPORT_FOLDER: /ring
  LINESIM_ARCHIVE_URL: /data/linesim.db
  LINESIM_METRICS_HOST: 0.0.0.0
  LINESIM_METRICS_PORT: "9410"
  # LINESIM_ARCHIVE_MAX_GB: "20"  # `paper` archives about 11 GB a day, and nothing is deleted

x-linesim: &linesim
  build:
    context: .
    dockerfile: services/Dockerfile
  environment: *environment
  volumes:
    - ring:/ring
    - archive:/data
    - cache:/cache
    - type: bind
      source: ${SETTINGS_DIR:-./configs}
      target: /settings
      read_only: true
      bind: { create_host_path: false }
  restart: unless-stopped
  stop_grace_period: 25s
  cap_drop: [ALL]

services:
  camera:
    <<: *linesim
    command: [serve, camera, "${CONFIG:-paper}"]
    healthcheck:
      <<: *health-timing
      test: [CMD, python, -c, *health-probe, "http://127.0.0.1:9410/healthz"]

  detector:
    <<: *linesim
    command: [serve, detector, "${CONFIG:-paper}"]
    healthcheck:
      <<: *health-timing
      test: [CMD, python, -c, *health-probe, "http://127.0.0.1:9411/healthz"]

  descriptor:
    <<: *linesim
    command: [serve, descriptor, "${CONFIG:-paper}"]
    healthcheck:
      <<: *health-timing
      test: [CMD, python, -c, *health-probe, "http://127.0.0.1:9412/healthz"]

  classifier:
    <<: *linesim
    command: [serve, classifier, "${CONFIG:-paper}"]
    healthcheck:
      <<: *health-timing
      test: [CMD, python, -c, *health-probe, "http://127.0.0.1:9413/healthz"]

  archive:
    <<: *linesim
    command: [serve, archive, "${CONFIG:-paper}"]
    healthcheck:
      <<: *health-timing
      test: [CMD, python, -c, *health-probe, "http://127.0.0.1:9414/healthz"]

  console:
    <<: *linesim
    command: [serve, console, "${CONFIG:-paper}"]
    healthcheck:
      <<: *health-timing
      test: [CMD, python, -c, *health-probe, "http://127.0.0.1:9400/healthz"]
    environment:
      <<: *environment
      LINESIM_CONSOLE_HOST: 0.0.0.0
      LINESIM_CONSOLE_PORT: "9400"
      LINESIM_CONSOLE_TOKEN_FILE: /data/console.token # generated on the first start
    ports: ["127.0.0.1:9400:9400"]

  prometheus:
    image: prom/prometheus:v3.5.0
    command: [--config.file=/etc/prometheus/compose.yml, --storage.tsdb.path=/prometheus]
    volumes: [./services/prometheus:/etc/prometheus:ro, prometheus:/prometheus]
    ports: ["127.0.0.1:9090:9090"]
    restart: unless-stopped
    healthcheck:
      <<: *health-timing
      test: [CMD, wget, -Y, "off", -q, -O, /dev/null, "http://127.0.0.1:9090/-/ready"]

  grafana:
    image: grafana/grafana:12.1.0
    environment: # anonymous read-only access; no accounts exist
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_AUTH_BASIC_ENABLED: "false"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/provisioning/dashboards/linesim.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
    volumes: [./services/grafana:/etc/grafana/provisioning:ro]
    ports: ["127.0.0.1:3000:3000"]
    restart: unless-stopped
    healthcheck:
      <<: *health-timing
      test: [CMD, wget, -Y, "off", -q, -O, /dev/null, "http://127.0.0.1:3000/api/health"]

  mqtt:
    <<: *linesim
    profiles: [mqtt]
    command: [serve, mqtt, "${CONFIG:-paper}"]
    networks: # Prometheus resolves this name even without the profile; `mqtt` may be a plant host
      default: { aliases: [linesim-mqtt] }
    environment:
      <<: *environment
      LINESIM_MQTT_URL: mqtt://mosquitto
    healthcheck:
      <<: *health-timing
      test: [CMD, python, -c, *health-probe, "http://127.0.0.1:9415/healthz"]

  mosquitto:
    image: eclipse-mosquitto:2.0.22
    profiles: [mqtt]
    volumes: [./services/mosquitto:/mosquitto/config:ro, mosquitto:/mosquitto/data]
    ports: ["127.0.0.1:1883:1883"]
    restart: unless-stopped
    healthcheck:
      <<: *health-timing
      test: [CMD, mosquitto_pub, -t, health, -n]

volumes:
  ring: # sockets, and 32 MB of frames or four frames if that is more
    driver_opts: { type: tmpfs, device: tmpfs, o: "size=256m,uid=10001,gid=10001,mode=0700" }
  archive:
  cache:
  mosquitto:
  prometheus:
