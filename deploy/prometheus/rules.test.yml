# promtool test rules rules.test.yml
# Each case lists every alert that fires, so it also shows that the others stay quiet.
rule_files: [rules.yml]

tests:
  - name: a host that is gone, and then all of them
    interval: 1m
    input_series:
      - { series: 'up{job="wharfage", instance="a"}', values: 0x20 }
      - { series: 'up{job="wharfage", instance="b"}', values: 1x9 0x10 }
      - { series: 'wharfage_queue_messages{job="wharfage", instance="b", queue="q", name="q", role="work"}', values: 0x9 }
    promql_expr_test:
      - expr: &firing count by (alertname, severity, instance, queue) (ALERTS{alertstate="firing"})
        eval_time: 4m
      - expr: *firing
        eval_time: 13m
        exp_samples:
          - { labels: '{alertname="WharfageReplicaDown", severity="warning", instance="a"}', value: 1 }
          - { labels: '{alertname="WharfageDown", severity="critical"}', value: 1 }

  - name: one replica loses the broker
    interval: 1m
    input_series:
      - &a_is_up { series: 'up{job="wharfage", instance="a"}', values: 1x60 }
      - { series: 'up{job="wharfage", instance="b"}', values: 1x60 }
      - &a_reads { series: 'wharfage_queue_messages{job="wharfage", instance="a", queue="idle", name="idle", role="work"}', values: 0x60 }
      - { series: 'wharfage_queue_messages{job="wharfage", instance="b", queue="q", name="q", role="work"}', values: 0x4 stale }
    promql_expr_test:
      - { expr: *firing, eval_time: 6m }
      - expr: *firing
        eval_time: 8m
        exp_samples:
          - { labels: '{alertname="WharfageBrokerUnreachable", severity="critical", instance="b"}', value: 1 }

  - name: replicas that report one depth are not added up
    interval: 1m
    input_series:
      - *a_is_up
      - *a_reads
      - { series: 'wharfage_queue_messages{instance="a", pod="a", queue="q", name="q_failed", role="dead-letter"}', values: 19x9 20x9 50x20 }
      - { series: 'wharfage_queue_messages{instance="b", pod="b", queue="q", name="q_failed", role="dead-letter"}', values: 19x9 20x9 50x20 }
      - { series: 'wharfage_queue_messages{instance="a", pod="a", queue="q", name="q", role="work"}', values: 600x40 }
      - { series: 'wharfage_queue_messages{instance="b", pod="b", queue="q", name="q", role="work"}', values: 600x40 }
    promql_expr_test:
      - { expr: *firing, eval_time: 9m }
      - expr: *firing
        eval_time: 35m
        exp_samples:
          - { labels: '{alertname="WharfageDeadLetters", severity="warning", queue="q"}', value: 1 }
          - { labels: '{alertname="WharfageDeadLetters", severity="critical", queue="q"}', value: 1 }
    alert_rule_test:
      - alertname: WharfageDeadLetters
        eval_time: 19m
        exp_alerts:
          - exp_labels: { severity: warning, queue: q }
            exp_annotations:
              summary: q has 20 dead letters
              description: "`wharfage dlq groups` shows their causes."

  - name: a stalled queue, a busy one and another program's
    interval: 1m
    input_series:
      - *a_is_up
      - *a_reads
      - { series: 'wharfage_queue_messages{instance="a", queue="stalled", name="stalled", role="work"}', values: 5x40 }
      - { series: 'wharfage_messages_total{instance="a", queue="stalled", task="T", plugin="p", outcome="done"}', values: 7x40 }
      - { series: 'wharfage_queue_messages{instance="a", queue="busy", name="busy", role="work"}', values: 2000x40 }
      - { series: 'wharfage_messages_total{instance="a", queue="busy", task="T", plugin="p", outcome="done"}', values: 0x40 }
      - { series: 'wharfage_messages_total{instance="b", queue="busy", task="T", plugin="p", outcome="done"}', values: 0+60x40 }
      - { series: 'wharfage_queue_messages{instance="a", queue="theirs", name="theirs", role="work"}', values: 5x40 }
      - { series: 'wharfage_messages_total{instance="a", queue="theirs", outcome="done"}', values: 0x40 }
    promql_expr_test:
      - expr: *firing
        eval_time: 31m
        exp_samples:
          - { labels: '{alertname="WharfageQueueStalled", severity="critical", queue="stalled"}', value: 1 }
          - { labels: '{alertname="WharfageBacklog", severity="warning", queue="busy"}', value: 1 }

  - name: holds neither count as failures nor hide them
    interval: 1m
    input_series:
      - *a_is_up
      - *a_reads
      - { series: 'wharfage_messages_total{instance="a", queue="bad", task="T", plugin="p", outcome="done"}', values: 0+75x20 }
      - { series: 'wharfage_messages_total{instance="b", queue="bad", task="T", plugin="p", outcome="retried"}', values: 0+25x20 }
      - { series: 'wharfage_messages_total{instance="a", queue="bad", task="T", plugin="p", outcome="held"}', values: 0+900x20 }
      - { series: 'wharfage_messages_total{instance="a", queue="good", task="T", plugin="p", outcome="done"}', values: 0+95x20 }
      - { series: 'wharfage_messages_total{instance="a", queue="good", task="T", plugin="p", outcome="dead_lettered"}', values: 0+5x20 }
      - { series: 'wharfage_messages_total{instance="a", queue="good", task="T", plugin="p", outcome="held"}', values: 0+900x20 }
    alert_rule_test:
      - alertname: WharfageFailing
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: warning, queue: bad, task: T, plugin: p }
            exp_annotations:
              summary: 25% of attempts at T in bad fail
              description: The host's log has each failure's reason.

  - name: a breaker on one replica, a stuck archive, and mail that fails once or again and again
    interval: 1m
    input_series:
      - *a_is_up
      - *a_reads
      - { series: 'wharfage_open_breakers{instance="a", queue="q", route="r"}', values: 0x40 }
      - { series: 'wharfage_open_breakers{instance="b", queue="q", route="r"}', values: 1x19 0x20 }
      - { series: 'wharfage_queue_messages{instance="a", queue="q", name="q_archive", role="archive"}', values: 3x19 0x20 }
      - { series: 'wharfage_alerts_total{instance="a", queue="once", kind="warning", result="failed"}', values: _x10 1x30 }
      - { series: 'wharfage_alerts_total{instance="a", queue="again", kind="warning", result="failed"}', values: 1+1x40 }
      - { series: 'wharfage_alerts_total{instance="a", queue="q", kind="warning", result="sent"}', values: 1+1x40 }
    promql_expr_test:
      - expr: *firing
        eval_time: 16m
        exp_samples:
          - { labels: '{alertname="WharfageBreakerOpen", severity="warning", queue="q"}', value: 1 }
          - { labels: '{alertname="WharfageArchiveStuck", severity="warning", queue="q"}', value: 1 }
          - { labels: '{alertname="WharfageAlertMailFailing", severity="warning", queue="once"}', value: 1 }
          - { labels: '{alertname="WharfageAlertMailFailing", severity="warning", queue="again"}', value: 1 }
      - expr: *firing
        eval_time: 30m
        exp_samples:
          - { labels: '{alertname="WharfageAlertMailFailing", severity="warning", queue="again"}', value: 1 }

  - name: a store that stays down, and a mail server that was down for a moment
    interval: 1m
    input_series:
      - { series: 'wharfage_health{instance="a", component="store"}', values: 1x10 }
      - { series: 'wharfage_health{instance="a", component="mail"}', values: 0x5 1 1 0 0 }
    alert_rule_test:
      - alertname: WharfageUnhealthy
        eval_time: 7m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, component: store }
            exp_annotations:
              summary: The store of a is not healthy
              description: "`wharfage health` says why."

  - name: keys that stay blocked while another replica takes over, and keys that are freed
    interval: 1m
    input_series:
      - *a_is_up
      - *a_reads
      - { series: 'wharfage_blocked_keys{instance="a", queue="stuck"}', values: 2x9 stale }
      - { series: 'wharfage_blocked_keys{instance="b", queue="stuck"}', values: _x10 2x30 }
      - { series: 'wharfage_blocked_keys{instance="a", queue="flaky"}', values: 2x19 0 2x20 }
    promql_expr_test:
      - expr: *firing
        eval_time: 31m
        exp_samples:
          - { labels: '{alertname="WharfageKeysBlocked", severity="warning", queue="stuck"}', value: 1 }
