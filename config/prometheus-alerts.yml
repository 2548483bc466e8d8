# Alert rules for Prometheus. Name this file under `rule_files`, and call the scrape job `moorline`.
groups:
  - name: moorline
    rules:
      - alert: MoorlineDown
        expr: up{job="moorline"} == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "Moorline at {{ $labels.instance }} does not answer"

      - alert: MoorlineUnhealthy
        expr: moorline_problems{kind=~"actor_failed|feed_failed|stalled"} > 0
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.subject }}: {{ $labels.kind }}"

      - alert: MoorlineBanned
        expr: moorline_problems{kind="ban"} > 0
        labels: { severity: critical }
        annotations:
          summary: "The venue has banned {{ $labels.subject }}"

      - alert: MoorlineCredentialRefused
        expr: moorline_problems{kind="credential_refused"} > 0
        labels: { severity: critical }
        annotations:
          summary: "The venue refuses the key {{ $labels.subject }}"

      - alert: MoorlineOrderUnknown
        expr: moorline_unknown_orders > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "Orders at {{ $labels.venue }} whose outcome is unknown: {{ $value }}"

      - alert: MoorlineFeedDown
        expr: moorline_problems{kind="feed_down"} > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "Feeds of {{ $labels.subject }} are stale, polled or not connecting"

      - alert: MoorlineCrashLoop
        expr: moorline_problems{kind="crash_loop"} > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.subject }} keeps crashing"

      - alert: MoorlineCallsFailing
        expr: moorline_problems{kind=~"retries_exhausted|store_down"} > 0
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.subject }}: {{ $labels.kind }}"

      - alert: MoorlineThrottled
        expr: increase(moorline_calls_total{outcome="throttled"}[10m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.venue }} throttles calls; something outside Moorline may be using its limits"

      - alert: MoorlinePermitsSlow
        expr: rate(moorline_permit_wait_seconds_total[5m]) / rate(moorline_permits_total[5m]) > 5
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Calls wait {{ $value | humanizeDuration }} for {{ $labels.venue }} {{ $labels.limit }}"

      - alert: MoorlineFeedLagging
        expr: moorline_feed_lag_seconds > 5
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.venue }} {{ $labels.channel }} trails the venue's clock by {{ $value | humanizeDuration }}"
