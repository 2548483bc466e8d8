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

      - alert: MoorlineOrdersAtRisk
        expr: moorline_problems{kind=~"blocked|order_turned_up|cancel_delayed|journal_down|state_restored"} > 0
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.subject }}: {{ $labels.kind }}"

      - alert: MoorlineUnreachable
        expr: moorline_problems{kind="unreachable"} > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.subject }} cannot be reached"

      - alert: MoorlineRefusing
        expr: max_over_time(moorline_problems{kind=~"cap_reached|quota_refused|call_refused|halted"}[10m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "Calls or orders to {{ $labels.subject }} were refused: {{ $labels.kind }}"

      - alert: MoorlineOrderUnknown
        expr: moorline_problems{kind="order_unknown"} > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "Orders at {{ $labels.subject }} have an unknown outcome"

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
        expr: moorline_problems{kind=~"retries_exhausted|calls_failing|bot_closed|store_down|store_slow|waiting|throttle"} > 0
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
