groups:
  - name: linesim-recording
    rules:
      - record: line:linesim_inspected_meters:rate1m
        expr: sum by (line) (rate(linesim_inspected_meters_total[1m]))
      - record: line_cause:linesim_gap_meters:rate1m
        expr: sum by (line, cause) (rate(linesim_gap_meters_total[1m]))
      - record: line:linesim_defects:rate1m
        expr: sum by (line) (rate(linesim_defects_total[1m]))
      - record: line:linesim_defects_per_meter:ratio_rate1m
        expr: line:linesim_defects:rate1m / (line:linesim_inspected_meters:rate1m > 0)
      - record: line_until:linesim_latency_seconds:p99_1m
        expr: histogram_quantile(0.99, sum by (line, until, le) (rate(linesim_latency_seconds_bucket[1m])))

      # Whether the web is being inspected. A stalled line reports no gap until it recovers.
      - record: line:linesim_covered_meters:sum
        expr: sum by (line) (linesim_inspected_meters_total) + sum by (line) (linesim_gap_meters_total)
      - record: line:linesim_covered_meters:advancing
        expr: >-
          line:linesim_covered_meters:sum
          unless line:linesim_covered_meters:sum == line:linesim_covered_meters:sum offset 20s
      - record: line:linesim_speed_meters_per_second:stalled
        expr: >-
          min by (line) (min_over_time(linesim_speed_meters_per_second[20s])) > 0.1
          and on (line) linesim_speed_meters_per_second offset 20s > 0
          unless line:linesim_covered_meters:advancing
      # Rates omit what the first scrape holds, so the first minute uses the totals.
      - record: line:linesim_inspected:ratio_rate1m
        expr: >-
          0 * line:linesim_speed_meters_per_second:stalled
          or 0 * group by (line) (linesim_gap_active{service="camera"} == 1)
          or (
            sum by (line) (linesim_inspected_meters_total) / (line:linesim_covered_meters:sum > 0)
            unless line:linesim_covered_meters:sum offset 1m
          )
          or line:linesim_inspected_meters:rate1m / (
            line:linesim_inspected_meters:rate1m + sum by (line) (line_cause:linesim_gap_meters:rate1m) > 0
          )
      # 3: not inspecting. 2: reduced sensitivity. 1: the web is stopped. 0: inspecting.
      - record: line:linesim_inspection:state
        expr: >-
          3 * group by (line) (
            line:linesim_speed_meters_per_second:stalled
            or linesim_gap_active == 1
            or up{job="linesim", stage!="console"} == 0
            or linesim_loop_age_seconds{job="linesim", stage!="console"} > 10
          )
          or 2 * group by (line) (linesim_alarm_active{reduces_sensitivity="true"} == 1)
          or group by (line) (linesim_speed_meters_per_second == 0)
          or 0 * line:linesim_covered_meters:advancing
          or group by (line) (line:linesim_covered_meters:sum)

      # A class is rising if its count in 5 minutes exceeds what its density in the 30 minutes before
      # predicts, by a quarter and by three standard deviations. The earlier web must be the longer.
      - record: line:linesim_inspected_meters:increase5m
        expr: sum by (line) (increase(linesim_inspected_meters_total[5m])) > 0
      - record: line_class:linesim_defects:increase5m
        expr: sum by (line, class) (increase(linesim_defects_total[5m]))
      - record: line_class:linesim_defects:expected5m
        expr: >-
          (
            sum by (line, class) (increase(linesim_defects_total[30m] offset 5m))
            or 0 * line_class:linesim_defects:increase5m
          ) * on (line) group_left () (
            line:linesim_inspected_meters:increase5m
            / (sum by (line) (increase(linesim_inspected_meters_total[30m] offset 5m)) > 0)
            <= 1
          )
      - record: line_class:linesim_defects_per_meter:rise5m
        expr: >-
          (
            line_class:linesim_defects:increase5m - line_class:linesim_defects:expected5m
            > 0.25 * line_class:linesim_defects:expected5m
            > 3 * sqrt(line_class:linesim_defects:increase5m)
          ) / on (line) group_left () line:linesim_inspected_meters:increase5m
