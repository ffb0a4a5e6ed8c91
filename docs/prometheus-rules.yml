# Example alert rules for `loopwarden serve`. They expect a scrape job named loopwarden.
groups:
  - name: loopwarden
    rules:
      - alert: AgentNeedsSomeone
        expr: loopwarden_job_finding{severity="page"} unless on (instance, name) loopwarden_job_muted == 1
        labels:
          severity: page
        annotations:
          summary: "{{ $labels.name }}: {{ $labels.kind }}"
      - alert: AgentIsWorthALook
        expr: loopwarden_job_finding{severity="nudge"} unless on (instance, name) loopwarden_job_muted == 1
        for: 1h
        labels:
          severity: ticket
        annotations:
          summary: "{{ $labels.name }}: {{ $labels.kind }}"
      - alert: AgentIsNotJudged
        expr: loopwarden_job_health{health="not_judged"} == 1
        for: 1d
        labels:
          severity: ticket
        annotations:
          summary: "Nothing shows whether {{ $labels.name }} is running"
      - alert: AgentsSpendTooMuch
        expr: sum by (instance) (loopwarden_job_today_cost_usd) > 50
        labels:
          severity: page
        annotations:
          summary: "Agents have spent {{ $value | printf \"%.0f\" }} dollars since midnight UTC"
      - alert: LoopwardenIsBlind
        expr: absent(up{job="loopwarden"} == 1) or loopwarden_faults > 0 or loopwarden_undelivered_alerts > 0
        for: 15m
        labels:
          severity: page
        annotations:
          summary: loopwarden is down, out of date, or cannot deliver its alerts
