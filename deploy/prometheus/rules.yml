# Every replica reports the whole depth of a queue, so depths take `max` over replicas, and counters `sum`.
groups:
  - name: wharfage
    rules:
      - alert: WharfageDown
        expr: absent(up{job="wharfage"} == 1)
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: No Wharfage host answers
          description: Messages wait in their queues, and the host sends no alert of its own.

      - alert: WharfageReplicaDown
        expr: up{job="wharfage"} == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} does not answer"
          description: Read its log. With admin.open_status off, the scrape needs a viewer's token.

      # A host drops the depths that it cannot read.
      - alert: WharfageBrokerUnreachable
        expr: up{job="wharfage"} == 1 unless on (job, instance) wharfage_queue_messages
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot read its queues"
          description: Its /api/health says why.

      # Open breakers and stalled queues, which degrade `flow`, have rules of their own.
      - alert: WharfageUnhealthy
        expr: wharfage_health{component!="flow"} > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The {{ $labels.component }} of {{ $labels.instance }} is not healthy"
          description: "`wharfage health` says why."

      # A queue with no route is another program's to consume.
      - alert: WharfageQueueStalled
        expr: |
          max without (instance, pod, name, role) (wharfage_queue_messages{role="work"}) > 0
          and sum without (instance, pod, task, plugin, outcome) (rate(wharfage_messages_total[5m])) == 0
          and count without (instance, pod, task, plugin, outcome) (wharfage_messages_total{task!=""})
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.queue }} has messages, and none is being settled"
          description: Look at /ready, and at /api/health for a broker that blocks publishers.

      - alert: WharfageBacklog
        expr: max without (instance, pod, name, role) (wharfage_queue_messages{role="work"}) > 1000
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.queue }} has {{ $value }} messages waiting"
          description: Add replicas, or raise the plugin's concurrency.

      - alert: WharfageFailing
        expr: |
          sum without (instance, pod, outcome) (rate(wharfage_messages_total{outcome=~"retried|dead_lettered|archived"}[5m]))
          / sum without (instance, pod, outcome) (rate(wharfage_messages_total{outcome!="held"}[5m]))
          > 0.1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: '{{ $value | humanizePercentage }} of attempts at {{ or $labels.task "unrouted tasks" }} in {{ $labels.queue }} fail'
          description: The host's log has each failure's reason.

      # These two are the defaults of alerts.warning and alerts.critical.
      - alert: WharfageDeadLetters
        expr: max without (instance, pod, name, role) (wharfage_queue_messages{role="dead-letter"}) >= 20
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.queue }} has {{ $value }} dead letters"
          description: "`wharfage dlq groups` shows their causes."

      - alert: WharfageDeadLetters
        expr: max without (instance, pod, name, role) (wharfage_queue_messages{role="dead-letter"}) >= 50
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.queue }} has {{ $value }} dead letters"
          description: "`wharfage dlq groups` shows their causes."

      - alert: WharfageBreakerOpen
        expr: max without (instance, pod) (wharfage_open_breakers) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "A breaker is open on {{ $labels.route }}"
          description: "`wharfage holds` names the partner and the failure."

      - alert: WharfageKeysBlocked
        expr: max without (instance, pod) (wharfage_blocked_keys) > 0
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.queue }} has {{ $value }} blocked keys"
          description: "`wharfage keys list` says what each waits for."

      - alert: WharfageArchiveStuck
        expr: max without (instance, pod, name, role) (wharfage_queue_messages{role="archive"}) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} letters of {{ $labels.queue }} wait to be archived"
          description: /api/health says if the folder cannot be written. One replica at least must run the archive part.

      # The series begins at its first failure, which `increase` does not see.
      - alert: WharfageAlertMailFailing
        expr: |
          count without (instance, pod, kind, result) (
            increase(wharfage_alerts_total{result="failed"}[15m]) > 0
            or (wharfage_alerts_total{result="failed"} unless wharfage_alerts_total offset 15m)
          )
        labels: { severity: warning }
        annotations:
          summary: "The host cannot mail its alerts about {{ $labels.queue }}"
          description: "`wharfage alerts test` shows the mail server's answer."
