# Prometheus alert rules for a vitals monitor. alerts_test.yml tests them:
#   promtool test rules alerts_test.yml
groups:
  - name: vitals-workers
    rules:
      # About new deaths, so that an old one that nobody has cleared hides none.
      - alert: VitalsStreamDied
        expr: |
          sum without (cause) (increase(vitals_changes_total{cause=~"timeout|failed"}[5m])) > 0
          and ignoring (state) vitals_streams{state="dead"} > 0
          unless ignoring (cause) increase(vitals_changes_total{cause="mass_silence"}[6m]) > 0
        labels:
          severity: critical
        annotations:
          summary: "A worker has died on {{ $labels.instance }}"

      # In place of VitalsStreamDied, and a minute longer, to outlast its deaths.
      - alert: VitalsMassSilence
        expr: sum without (cause) (increase(vitals_changes_total{cause="mass_silence"}[6m])) > 0
        labels:
          severity: critical
        annotations:
          summary: "Most workers fell silent together on {{ $labels.instance }}: suspect what they share"

      - alert: VitalsStreamsStuck
        expr: vitals_streams{state="stuck"} > 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $value }} stuck on {{ $labels.instance }}: beating, but making no progress"

      - alert: VitalsStreamsStillDead
        expr: vitals_streams{state="dead"} > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value }} still dead on {{ $labels.instance }}: revive or forget them"

      - alert: VitalsSharedID
        expr: increase(vitals_changes_total{cause="conflict"}[15m]) > 0
        labels:
          severity: warning
        annotations:
          summary: "Several processes beat under one id on {{ $labels.instance }}"

  - name: vitals-monitor
    rules:
      # Any target that has given vitals metrics in the last day, whatever its job's name.
      - alert: VitalsMonitorDown
        expr: up == 0 and on (job, instance) last_over_time(vitals_beats_total[1d])
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "The monitor {{ $labels.instance }} cannot be scraped"

      - alert: VitalsNoMonitor
        expr: absent(vitals_beats_total)
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "No vitals monitor is being scraped"

      # An average, so that a source that flaps counts too.
      - alert: VitalsBlind
        expr: avg_over_time(vitals_source_blind[2m]) > 0.5
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} cannot hear through {{ $labels.source }}, and holds deaths back"

      - alert: VitalsTableFull
        expr: increase(vitals_refusals_total{reason="table_full"}[5m]) > 0
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} is full, and new workers go unwatched"

      - alert: VitalsBeatsRefused
        expr: increase(vitals_refusals_total{reason!="table_full"}[5m]) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} keeps refusing beats as {{ $labels.reason }}: its log says whose"

      - alert: VitalsBeatsNearTimeout
        expr: histogram_quantile(0.99, rate(vitals_beat_gap_seconds_bucket[15m])) > 0.9 * vitals_timeout_seconds
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "Beats reach {{ $labels.instance }} so late that false deaths are likely"
