groups:
  - name: linesim-alerts
    rules:
      - alert: LinesimServiceDown
        expr: >-
          up{job="linesim"} == 0
          or (up{job="linesim-optional"} == 0 and max_over_time(up{job="linesim-optional"}[1d]) == 1)
        for: 30s
        labels: { severity: critical }
        annotations:
          summary: "The {{ $labels.stage }} of {{ $labels.line }} is down"

      - alert: LinesimLineMissing # a pod that is deleted or unschedulable has no target to be down
        expr: >-
          group by (line) (present_over_time(up{job="linesim"}[1d]))
          unless group by (line) (up{job="linesim"})
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.line }} has disappeared from service discovery"

      - alert: LinesimServiceHung
        expr: max by (line, service) (linesim_loop_age_seconds) > 10
        labels: { severity: critical }
        annotations:
          summary: "The {{ $labels.service }} of {{ $labels.line }} is hung"

      - alert: LinesimStalled
        expr: line:linesim_speed_meters_per_second:stalled
        for: 10s
        labels: { severity: critical }
        annotations:
          summary: "The web of {{ $labels.line }} is moving, but none of it reaches the archive"

      - alert: LinesimPeerDown
        expr: max by (line, service, peer) (linesim_peer_up) == 0
        for: 30s
        labels: { severity: critical }
        annotations:
          summary: "The {{ $labels.service }} connector of {{ $labels.line }} has lost its {{ $labels.peer }}"

      - alert: LinesimGaps # a rate omits what the first scrape holds
        expr: >-
          line_cause:linesim_gap_meters:rate1m > 0
          or sum by (line, cause) (linesim_gap_meters_total > 0 unless linesim_gap_meters_total offset 1m)
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.line }} has inspection gaps: {{ $labels.cause }}"

      - alert: LinesimNotInspecting
        expr: max by (line, cause, description) (linesim_gap_active) == 1
        for: 10s
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.line }} is not inspecting: {{ $labels.description }}"

      - alert: LinesimSensitivityReduced
        expr: max by (line, cause, description) (linesim_alarm_active{reduces_sensitivity="true"}) == 1
        for: 10s
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.line }} may miss defects: {{ $labels.description }}"

      - alert: LinesimImageAlarm
        expr: max by (line, cause, description) (linesim_alarm_active{reduces_sensitivity="false"}) == 1
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.line }} has an alarm: {{ $labels.description }}"

      - alert: LinesimSlowTagging
        expr: line_until:linesim_latency_seconds:p99_1m{until="tagged"} > 0.1
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "The p99 tagging latency of {{ $labels.line }} exceeds 100 ms"

      - alert: LinesimBacklog
        expr: max by (line) (linesim_queue_depth{service="detector"}) > 64
        for: 30s
        labels: { severity: warning }
        annotations:
          summary: "The detector of {{ $labels.line }} has over 64 unacknowledged batches"

      - alert: LinesimDefectStorm
        expr: >-
          line:linesim_defects_per_meter:ratio_rate1m
          > 5 * avg_over_time(line:linesim_defects_per_meter:ratio_rate1m[30m] offset 2m)
          and line:linesim_defects:rate1m > 1
        labels: { severity: warning }
        annotations:
          summary: "The defect density of {{ $labels.line }} is over 5 times its 30-minute average"

      - alert: LinesimRepeatingDefect
        expr: max by (line, roll) (linesim_repeating_marks) >= 10
        labels: { severity: warning }
        annotations:
          summary: "A roll is marking the web of {{ $labels.line }}: {{ $labels.roll }}"

      - alert: LinesimArchiveUnwritable
        expr: max by (line) (linesim_archive_writable) == 0
        for: 10s
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.line }} cannot write to its archive"

      - alert: LinesimDiskFilling
        expr: >-
          min by (line) (predict_linear(linesim_archive_free_bytes[30m], 4 * 3600)) < 0
          or min by (line) (linesim_archive_free_bytes) < 1e9
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The archive disk of {{ $labels.line }} has under 1 GB free or will be full within 4 hours"
