# For `promtool test rules`. Each case checks that an alert is inactive at first, and then fires.
rule_files: [../../services/prometheus/recording.yml, ../../services/prometheus/alerts.yml]
evaluation_interval: 10s
group_eval_order: [linesim-recording, linesim-alerts]

tests:
  - interval: 10s
    input_series:
      - series: 'up{job="linesim",line="a",stage="camera"}'
        values: 1x5 0 1x5 0x10
    alert_rule_test:
      - { alertname: LinesimServiceDown, eval_time: 80s }
      - alertname: LinesimServiceDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: { line: a, severity: critical, job: linesim, stage: camera }
            exp_annotations: { summary: "The camera of a is down" }

  - interval: 10s
    input_series:
      - series: 'up{job="linesim-optional",line="without",stage="mqtt"}'
        values: 0x20
      - series: 'up{job="linesim-optional",line="with",stage="mqtt"}'
        values: 1x9 0x10
    alert_rule_test:
      - { alertname: LinesimServiceDown, eval_time: 80s }
      - alertname: LinesimServiceDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: { line: with, severity: critical, job: linesim-optional, stage: mqtt }
            exp_annotations: { summary: "The mqtt of with is down" }

  - interval: 10s
    input_series:
      - series: 'up{job="linesim",line="deleted",instance="first"}'
        values: 1x5 stale
      - series: 'up{job="linesim",line="replaced",instance="first"}'
        values: 1x5 stale
      - series: 'up{job="linesim",line="replaced",instance="second"}'
        values: _x8 1x12
    alert_rule_test:
      - { alertname: LinesimLineMissing, eval_time: 70s }
      - alertname: LinesimLineMissing
        eval_time: 3m
        exp_alerts:
          - exp_labels: { line: deleted, severity: critical }
            exp_annotations: { summary: "deleted has disappeared from service discovery" }

  - interval: 10s
    input_series:
      - series: 'linesim_gap_meters_total{line="a",cause="overload"}'
        values: 7x12 9x6
    alert_rule_test:
      - { alertname: LinesimGaps, eval_time: 2m }
      - alertname: LinesimGaps
        eval_time: 150s
        exp_alerts:
          - exp_labels: { line: a, severity: critical, cause: overload }
            exp_annotations: { summary: "a has inspection gaps: overload" }

  - interval: 10s
    input_series:
      - series: 'linesim_gap_active{line="a",cause="dark",description="too little light"}'
        values: 0 1 0 1x5 0x5
    alert_rule_test:
      - { alertname: LinesimNotInspecting, eval_time: 20s }
      - alertname: LinesimNotInspecting
        eval_time: 50s
        exp_alerts:
          - exp_labels: { line: a, severity: critical, cause: dark, description: too little light }
            exp_annotations: { summary: "a is not inspecting: too little light" }
      - { alertname: LinesimNotInspecting, eval_time: 2m }

  - interval: 10s
    input_series:
      - series: 'linesim_alarm_active{line="a",cause="defocus",description="camera out of focus",reduces_sensitivity="true"}'
        values: 0x2 1x12
      - series: 'linesim_alarm_active{line="a",cause="flicker",description="light flickering",reduces_sensitivity="false"}'
        values: 1x15
    alert_rule_test:
      - { alertname: LinesimSensitivityReduced, eval_time: 20s }
      - { alertname: LinesimImageAlarm, eval_time: 20s }
      - alertname: LinesimSensitivityReduced
        eval_time: 2m
        exp_alerts:
          - exp_labels: { line: a, severity: critical, cause: defocus, description: camera out of focus }
            exp_annotations: { summary: "a may miss defects: camera out of focus" }
      - alertname: LinesimImageAlarm
        eval_time: 2m
        exp_alerts:
          - exp_labels: { line: a, severity: warning, cause: flicker, description: light flickering }
            exp_annotations: { summary: "a has an alarm: light flickering" }

  - interval: 10s
    input_series:
      - series: 'linesim_latency_seconds_bucket{line="a",until="tagged",le="0.1"}'
        values: 0+100x30 3000x30
      - series: 'linesim_latency_seconds_bucket{line="a",until="tagged",le="0.25"}'
        values: 0+100x60
      - series: 'linesim_latency_seconds_bucket{line="a",until="tagged",le="+Inf"}'
        values: 0+100x60
    alert_rule_test:
      - { alertname: LinesimSlowTagging, eval_time: 5m }
      - alertname: LinesimSlowTagging
        eval_time: 9m
        exp_alerts:
          - exp_labels: { line: a, severity: warning, until: tagged }
            exp_annotations: { summary: "The p99 tagging latency of a exceeds 100 ms" }

  - interval: 10s
    input_series:
      - series: 'linesim_queue_depth{line="a",service="detector"}'
        values: 2x5 300 2x5 300x10
    alert_rule_test:
      - { alertname: LinesimBacklog, eval_time: 80s }
      - alertname: LinesimBacklog
        eval_time: 3m
        exp_alerts:
          - exp_labels: { line: a, severity: warning }
            exp_annotations: { summary: "The detector of a has over 64 unacknowledged batches" }

  - interval: 10s
    input_series:
      - series: 'linesim_inspected_meters_total{line="a"}'
        values: 0+400x80
      - series: 'linesim_defects_total{line="a",class="hole"}'
        values: 0+200x60 14000+2000x20
    alert_rule_test:
      - { alertname: LinesimDefectStorm, eval_time: 10m }
      - alertname: LinesimDefectStorm
        eval_time: 11m
        exp_alerts:
          - exp_labels: { line: a, severity: warning }
            exp_annotations: { summary: "The defect density of a is over 5 times its 30-minute average" }

  - interval: 10s
    input_series:
      - series: 'linesim_repeating_marks{line="a",roll="press roll"}'
        values: 0x5 6 30x5
    alert_rule_test:
      - { alertname: LinesimRepeatingDefect, eval_time: 1m }
      - alertname: LinesimRepeatingDefect
        eval_time: 90s
        exp_alerts:
          - exp_labels: { line: a, severity: warning, roll: press roll }
            exp_annotations: { summary: "A roll is marking the web of a: press roll" }

  - interval: 10s
    input_series:
      - series: 'linesim_archive_writable{line="a"}'
        values: 1x6 0x6
    alert_rule_test:
      - { alertname: LinesimArchiveUnwritable, eval_time: 1m }
      - alertname: LinesimArchiveUnwritable
        eval_time: 2m
        exp_alerts:
          - exp_labels: { line: a, severity: critical }
            exp_annotations: { summary: "a cannot write to its archive" }

  - interval: 10s
    input_series:
      - series: 'linesim_archive_free_bytes{line="a"}'
        values: 50000000000-1000000x120 49000000000-100000000x180
    alert_rule_test:
      - { alertname: LinesimDiskFilling, eval_time: 20m }
      - alertname: LinesimDiskFilling
        eval_time: 45m
        exp_alerts:
          - exp_labels: { line: a, severity: warning }
            exp_annotations: { summary: "The archive disk of a has under 1 GB free or will be full within 4 hours" }

  # A detector without a supervisor hangs at 2 min. Its metrics thread still answers, the camera
  # keeps its speed, and the archive hears nothing, so it counts no gap.
  - interval: 5s
    input_series:
      - { series: 'up{job="linesim",line="a",stage="detector"}', values: 1x60 }
      - { series: 'linesim_loop_age_seconds{job="linesim",line="a",service="detector"}', values: 0.01x23 0.01+5x36 }
      - { series: 'linesim_queue_depth{line="a",service="detector"}', values: 0x60 }
      - { series: 'linesim_speed_meters_per_second{line="a"}', values: 5x60 }
      - { series: 'linesim_inspected_meters_total{line="a"}', values: 0+25x23 600x36 }
      - { series: 'linesim_gap_meters_total{line="a",cause="overload"}', values: 0x60 }
      - { series: 'linesim_gap_active{line="a",cause="overload"}', values: 0x60 }
    alert_rule_test:
      - { alertname: LinesimServiceHung, eval_time: 2m }
      - { alertname: LinesimStalled, eval_time: 2m }
      - alertname: LinesimServiceHung
        eval_time: 130s
        exp_alerts:
          - exp_labels: { line: a, severity: critical, service: detector }
            exp_annotations: { summary: "The detector of a is hung" }
      - alertname: LinesimStalled
        eval_time: 150s
        exp_alerts:
          - exp_labels: { line: a, severity: critical }
            exp_annotations: { summary: "The web of a is moving, but none of it reaches the archive" }
    promql_expr_test:
      - { expr: "sum(line:linesim_inspected:ratio_rate1m)", eval_time: 2m, exp_samples: [{ value: 1 }] }
      - { expr: "sum(line:linesim_inspected:ratio_rate1m)", eval_time: 140s, exp_samples: [{ value: 0 }] }
      - { expr: "sum(line:linesim_inspected:ratio_rate1m)", eval_time: 5m, exp_samples: [{ value: 0 }] }
      - { expr: "sum(line:linesim_inspection:state)", eval_time: 2m, exp_samples: [{ value: 0 }] }
      - { expr: "sum(line:linesim_inspection:state)", eval_time: 130s, exp_samples: [{ value: 3 }] }

  # A web that stops for 2 min and starts again is no stall.
  - interval: 5s
    input_series:
      - { series: 'linesim_speed_meters_per_second{line="a"}', values: 5x23 0x23 5x24 }
      - { series: 'linesim_inspected_meters_total{line="a"}', values: 0+25x23 600x24 625+25x23 }
      - { series: 'linesim_gap_meters_total{line="a",cause="overload"}', values: 0x72 }
    promql_expr_test:
      - { expr: "count_over_time(line:linesim_speed_meters_per_second:stalled[6m])", eval_time: 6m }
      - { expr: "sum(line:linesim_inspection:state)", eval_time: 3m, exp_samples: [{ value: 1 }] }
      - { expr: "sum(line:linesim_inspection:state)", eval_time: 5m, exp_samples: [{ value: 0 }] }

  # A real camera is disconnected after 2 min, which the archive sees as a stopped web.
  - interval: 5s
    input_series:
      - { series: 'linesim_speed_meters_per_second{line="a"}', values: 5x23 0x12 }
      - { series: 'linesim_inspected_meters_total{line="a"}', values: 0+25x23 600x12 }
      - { series: 'linesim_gap_meters_total{line="a",cause="lost"}', values: 0x36 }
      - { series: 'linesim_gap_active{line="a",service="archive",cause="lost",description="lost"}', values: 0x36 }
      - { series: 'linesim_gap_active{line="a",service="camera",cause="lost",description="lost"}', values: 0x23 1x12 }
    alert_rule_test:
      - alertname: LinesimNotInspecting
        eval_time: 150s
        exp_alerts:
          - exp_labels: { line: a, severity: critical, cause: lost, description: lost }
            exp_annotations: { summary: "a is not inspecting: lost" }
    promql_expr_test:
      - { expr: "sum(line:linesim_inspection:state)", eval_time: 150s, exp_samples: [{ value: 3 }] }
      - { expr: "sum(line:linesim_inspected:ratio_rate1m)", eval_time: 150s, exp_samples: [{ value: 0 }] }

  # The gap is already in the first scrape.
  - interval: 10s
    input_series:
      - { series: 'linesim_gap_meters_total{line="a",cause="lost"}', values: _x3 50x20 }
      - { series: 'linesim_gap_meters_total{line="a",cause="overload"}', values: _x3 0x20 }
      - { series: 'linesim_inspected_meters_total{line="a"}', values: _x3 0+50x20 }
    alert_rule_test:
      - alertname: LinesimGaps
        eval_time: 40s
        exp_alerts:
          - exp_labels: { line: a, severity: critical, cause: lost }
            exp_annotations: { summary: "a has inspection gaps: lost" }
      - { alertname: LinesimGaps, eval_time: 2m }
    promql_expr_test:
      - { expr: "sum(line:linesim_inspected:ratio_rate1m)", eval_time: 1m, exp_samples: [{ value: 0.75 }] }

  - interval: 10s
    input_series:
      - { series: 'linesim_peer_up{line="a",service="mqtt",peer="broker"}', values: 1x5 0 1x5 0x10 }
      - { series: 'linesim_peer_up{line="a",service="mqtt",peer="archive"}', values: 1x23 }
    alert_rule_test:
      - { alertname: LinesimPeerDown, eval_time: 80s }
      - alertname: LinesimPeerDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: { line: a, severity: critical, service: mqtt, peer: broker }
            exp_annotations: { summary: "The mqtt connector of a has lost its broker" }

  # After 40 min the speed doubles. Holes become three times as dense, and a new class appears.
  - interval: 1m
    input_series:
      - { series: 'linesim_inspected_meters_total{line="a"}', values: 0+500x39 20000+1000x5 }
      - { series: 'linesim_defects_total{line="a",class="hole"}', values: 0+10x39 400+60x5 }
      - { series: 'linesim_defects_total{line="a",class="dirt"}', values: 0+50x39 2000+100x5 }
      - { series: 'linesim_defects_total{line="a",class="rare"}', values: 0x39 0+1x5 }
      - { series: 'linesim_defects_total{line="a",class="new"}', values: _x40 0+20x5 }
    promql_expr_test:
      - { expr: "line_class:linesim_defects_per_meter:rise5m", eval_time: 40m }
      - expr: "round(100 * line_class:linesim_defects_per_meter:rise5m)"
        eval_time: 45m
        exp_samples:
          - { labels: '{line="a",class="hole"}', value: 4 }
          - { labels: '{line="a",class="new"}', value: 2 }
