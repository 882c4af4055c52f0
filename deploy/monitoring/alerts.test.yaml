# Run with ./test-alerts. Samples are a minute apart.
rule_files: [rules.yaml]
evaluation_interval: 1m
tests:
  - name: WatchkeepKeyDropped fires on the first drop
    interval: 1m
    input_series:
      - series: workqueue_drops_total{job="watchkeep-a", pod="p", controller="c"}
        values: 0x5 1x60
    alert_rule_test:
      - alertname: WatchkeepKeyDropped
        eval_time: 7m
        exp_alerts:
          - exp_labels: {job: watchkeep-a, pod: p, controller: c, severity: critical}
            exp_annotations: {summary: "c gave up on a key after its last retry."}
      - alertname: WatchkeepKeyDropped
        eval_time: 60m
        exp_alerts:
          - exp_labels: {job: watchkeep-a, pod: p, controller: c, severity: critical}
            exp_annotations: {summary: "c gave up on a key after its last retry."}

  - name: WatchkeepKeyDropped stays quiet with no drop, or an old one
    interval: 1m
    input_series:
      - series: workqueue_drops_total{job="watchkeep-a", pod="p", controller="c"}
        values: 0x5 1x90
    alert_rule_test:
      - {alertname: WatchkeepKeyDropped, eval_time: 4m, exp_alerts: []}
      - {alertname: WatchkeepKeyDropped, eval_time: 80m, exp_alerts: []}

  - name: WatchkeepQueueGrowing fires when the lanes together keep growing
    interval: 1m
    input_series:
      - series: workqueue_depth{job="watchkeep-a", pod="p", controller="c", priority="0"}
        values: 0+2x40
      - series: workqueue_depth{job="watchkeep-a", pod="p", controller="c", priority="-100"}
        values: 45x40
    alert_rule_test:
      - alertname: WatchkeepQueueGrowing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: watchkeep-a, pod: p, controller: c, severity: warning}
            exp_annotations: {summary: "c gets work faster than it finishes it."}

  - name: WatchkeepQueueGrowing stays quiet while a first list drains, and for other programs
    interval: 1m
    input_series:
      - series: workqueue_depth{job="watchkeep-a", pod="p", controller="c"}
        values: 0 5000-100x40
      - series: workqueue_depth{job="apiserver"}
        values: 100+100x40
    alert_rule_test:
      - {alertname: WatchkeepQueueGrowing, eval_time: 10m, exp_alerts: []}
      - {alertname: WatchkeepQueueGrowing, eval_time: 20m, exp_alerts: []}
      - {alertname: WatchkeepQueueGrowing, eval_time: 30m, exp_alerts: []}

  - name: WatchkeepRetriesSustained fires for a lone key at the longest backoff
    interval: 1m
    input_series:
      - series: controller_runtime_reconcile_errors_total{job="watchkeep-a", pod="p", controller="c"}
        values: 0 1x16 2x16 3x16
      - series: controller_runtime_reconcile_total{job="watchkeep-a", pod="p", controller="c", result="error"}
        values: 0 1x16 2x16 3x16
      - series: controller_runtime_reconcile_total{job="watchkeep-a", pod="p", controller="c", result="success"}
        values: 0x60
    alert_rule_test:
      - alertname: WatchkeepRetriesSustained
        eval_time: 45m
        exp_alerts:
          - exp_labels: {job: watchkeep-a, pod: p, controller: c, severity: warning}
            exp_annotations: {summary: "c has been failing and retrying for half an hour."}

  - name: WatchkeepRetriesSustained fires for one key that fails every 5 s among many healthy ones
    interval: 1m
    input_series:
      - series: controller_runtime_reconcile_errors_total{job="watchkeep-a", pod="p", controller="c"}
        values: 0+12x60
      - series: controller_runtime_reconcile_total{job="watchkeep-a", pod="p", controller="c", result="error"}
        values: 0+12x60
      - series: controller_runtime_reconcile_total{job="watchkeep-a", pod="p", controller="c", result="success"}
        values: 0+2000x60
    alert_rule_test:
      - alertname: WatchkeepRetriesSustained
        eval_time: 35m
        exp_alerts:
          - exp_labels: {job: watchkeep-a, pod: p, controller: c, severity: warning}
            exp_annotations: {summary: "c has been failing and retrying for half an hour."}

  - name: WatchkeepRetriesSustained stays quiet for timed checks and the odd conflict
    interval: 1m
    input_series:
      - series: controller_runtime_reconcile_errors_total{job="watchkeep-a", pod="p", controller="c"}
        values: 0+1x60
      - series: controller_runtime_reconcile_total{job="watchkeep-a", pod="p", controller="c", result="error"}
        values: 0+1x60
      - series: controller_runtime_reconcile_total{job="watchkeep-a", pod="p", controller="c", result="success"}
        values: 0+100x60
      - series: workqueue_retries_total{job="watchkeep-a", pod="p", controller="c"}
        values: 0+101x60
    alert_rule_test:
      - {alertname: WatchkeepRetriesSustained, eval_time: 45m, exp_alerts: []}

  - name: WatchkeepRetriesSustained stays quiet after a short outage
    interval: 1m
    input_series:
      - series: controller_runtime_reconcile_errors_total{job="watchkeep-a", pod="p", controller="c"}
        values: 0+20x5 100x60
      - series: controller_runtime_reconcile_total{job="watchkeep-a", pod="p", controller="c", result="error"}
        values: 0+20x5 100x60
      - series: controller_runtime_reconcile_total{job="watchkeep-a", pod="p", controller="c", result="success"}
        values: 0x5 1x60
    alert_rule_test:
      - {alertname: WatchkeepRetriesSustained, eval_time: 20m, exp_alerts: []}
      - {alertname: WatchkeepRetriesSustained, eval_time: 35m, exp_alerts: []}
      - {alertname: WatchkeepRetriesSustained, eval_time: 45m, exp_alerts: []}

  - name: WatchkeepWorkerStuck fires for a sync that never ends
    interval: 1m
    input_series:
      - series: workqueue_longest_running_processor_seconds{job="watchkeep-a", pod="p", controller="c"}
        values: 0+60x20
    alert_rule_test:
      - alertname: WatchkeepWorkerStuck
        eval_time: 8m
        exp_alerts:
          - exp_labels: {job: watchkeep-a, pod: p, controller: c, severity: warning}
            exp_annotations: {summary: "c has syncs that do not finish."}

  - name: WatchkeepWorkerStuck fires when syncs keep timing out
    interval: 1m
    input_series:
      - series: controller_runtime_reconcile_timeouts_total{job="watchkeep-a", pod="p", controller="c"}
        values: 0 0 1 1 2 2 3 3 4 4 5
    alert_rule_test:
      - alertname: WatchkeepWorkerStuck
        eval_time: 10m
        exp_alerts:
          - exp_labels: {job: watchkeep-a, pod: p, controller: c, severity: warning}
            exp_annotations: {summary: "c has syncs that do not finish."}

  - name: WatchkeepWorkerStuck stays quiet for one slow sync
    interval: 1m
    input_series:
      - series: workqueue_longest_running_processor_seconds{job="watchkeep-a", pod="p", controller="c"}
        values: 0 60 119 0x20
      - series: controller_runtime_reconcile_timeouts_total{job="watchkeep-a", pod="p", controller="c"}
        values: 0 0 0 1x20
    alert_rule_test:
      - {alertname: WatchkeepWorkerStuck, eval_time: 2m, exp_alerts: []}
      - {alertname: WatchkeepWorkerStuck, eval_time: 5m, exp_alerts: []}
      - {alertname: WatchkeepWorkerStuck, eval_time: 10m, exp_alerts: []}

  - name: WatchkeepInformerFailing fires after ten minutes
    interval: 1m
    input_series:
      - series: watchkeep_informer_failing_watches{job="watchkeep-a", pod="p", resource="pods"}
        values: 0 1x20
    alert_rule_test:
      - alertname: WatchkeepInformerFailing
        eval_time: 12m
        exp_alerts:
          - exp_labels: {job: watchkeep-a, pod: p, resource: pods, severity: warning}
            exp_annotations: {summary: "Listing or watching pods fails."}

  - name: WatchkeepInformerFailing stays quiet while an API server restarts
    interval: 1m
    input_series:
      - series: watchkeep_informer_failing_watches{job="watchkeep-a", pod="p", resource="pods"}
        values: 0 1x3 0x20
    alert_rule_test:
      - {alertname: WatchkeepInformerFailing, eval_time: 4m, exp_alerts: []}
      - {alertname: WatchkeepInformerFailing, eval_time: 12m, exp_alerts: []}

  - name: WatchkeepInformerStale fires when a watch is not renewed
    interval: 1m
    input_series:
      - series: watchkeep_informer_seconds_since_last_contact{job="watchkeep-a", pod="p", resource="pods"}
        values: 0+60x30
      - series: watchkeep_informer_failing_watches{job="watchkeep-a", pod="p", resource="pods"}
        values: 0x30
    alert_rule_test:
      - alertname: WatchkeepInformerStale
        eval_time: 22m
        exp_alerts:
          - exp_labels: {job: watchkeep-a, pod: p, resource: pods, severity: warning}
            exp_annotations: {summary: "The cache of pods may be out of date."}

  - name: WatchkeepInformerStale stays quiet for a quiet kind
    interval: 1m
    input_series:
      - series: watchkeep_informer_seconds_since_last_contact{job="watchkeep-a", pod="p", resource="pods"}
        values: 0+60x10 0+60x10 0+60x10
      - series: watchkeep_informer_failing_watches{job="watchkeep-a", pod="p", resource="pods"}
        values: 0x32
    alert_rule_test:
      - {alertname: WatchkeepInformerStale, eval_time: 10m, exp_alerts: []}
      - {alertname: WatchkeepInformerStale, eval_time: 21m, exp_alerts: []}
      - {alertname: WatchkeepInformerStale, eval_time: 32m, exp_alerts: []}

  - name: WatchkeepInformerStale stays quiet when the informer is known to fail
    interval: 1m
    input_series:
      - series: watchkeep_informer_seconds_since_last_contact{job="watchkeep-a", pod="p", resource="pods"}
        values: 0+60x30
      - series: watchkeep_informer_failing_watches{job="watchkeep-a", pod="p", resource="pods"}
        values: 1x30
    alert_rule_test:
      - {alertname: WatchkeepInformerStale, eval_time: 22m, exp_alerts: []}

  - name: WatchkeepUndecodableObjects fires once for both replicas
    interval: 1m
    input_series:
      - series: watchkeep_informer_undecodable_objects{job="watchkeep-a", pod="p", resource="pods"}
        values: 0 1x10
      - series: watchkeep_informer_undecodable_objects{job="watchkeep-a", pod="q", resource="pods"}
        values: 0 1x10
    alert_rule_test:
      - alertname: WatchkeepUndecodableObjects
        eval_time: 7m
        exp_alerts:
          - exp_labels: {job: watchkeep-a, resource: pods, severity: warning}
            exp_annotations: {summary: "Some pods cannot be read, and are not being served."}

  - name: WatchkeepUndecodableObjects stays quiet when the object is soon mended
    interval: 1m
    input_series:
      - series: watchkeep_informer_undecodable_objects{job="watchkeep-a", pod="p", resource="pods"}
        values: 0 1 1 0x10
    alert_rule_test:
      - {alertname: WatchkeepUndecodableObjects, eval_time: 2m, exp_alerts: []}
      - {alertname: WatchkeepUndecodableObjects, eval_time: 7m, exp_alerts: []}

  - name: WatchkeepNoLeader fires when all stand by, though another Deployment has a leader
    interval: 1m
    input_series:
      - series: up{job="watchkeep-a", pod="p"}
        values: 1x10
      - series: leader_election_master_status{job="watchkeep-a", pod="p"}
        values: 0x10
      - series: up{job="watchkeep-b"}
        values: 1x10
      - series: leader_election_master_status{job="watchkeep-b"}
        values: 1x10
    alert_rule_test:
      - alertname: WatchkeepNoLeader
        eval_time: 4m
        exp_alerts:
          - exp_labels: {job: watchkeep-a, severity: critical}
            exp_annotations: {summary: "No replica is known to lead, so nothing is being synced."}

  - name: WatchkeepNoLeader fires when no replica answers
    interval: 1m
    input_series:
      - series: up{job="watchkeep-a", pod="p"}
        values: 1 0x10
      - series: leader_election_master_status{job="watchkeep-a", pod="p"}
        values: 1 stale
    alert_rule_test:
      - alertname: WatchkeepNoLeader
        eval_time: 5m
        exp_alerts:
          - exp_labels: {job: watchkeep-a, severity: critical}
            exp_annotations: {summary: "No replica is known to lead, so nothing is being synced."}

  - name: WatchkeepNoLeader fires when the Pods are gone
    interval: 1m
    input_series:
      - series: up{job="watchkeep-a", pod="p"}
        values: 1 stale
      - series: leader_election_master_status{job="watchkeep-a", pod="p"}
        values: 1 stale
    alert_rule_test:
      - alertname: WatchkeepNoLeader
        eval_time: 5m
        exp_alerts:
          - exp_labels: {job: watchkeep-a, severity: critical}
            exp_annotations: {summary: "No replica is known to lead, so nothing is being synced."}
      - alertname: WatchkeepNoLeader
        eval_time: 45m
        exp_alerts:
          - exp_labels: {job: watchkeep-a, severity: critical}
            exp_annotations: {summary: "No replica is known to lead, so nothing is being synced."}

  - name: WatchkeepNoLeader fires when nothing was ever scraped
    interval: 1m
    input_series:
      - series: up{job="apiserver"}
        values: 1x10
    alert_rule_test:
      - alertname: WatchkeepNoLeader
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "No replica is known to lead, so nothing is being synced."}

  - name: WatchkeepNoLeader stays quiet through a hand-over
    interval: 1m
    input_series:
      - series: up{job="watchkeep-a", pod="p"}
        values: 1 1 1 stale
      - series: leader_election_master_status{job="watchkeep-a", pod="p"}
        values: 1 1 1 stale
      - series: up{job="watchkeep-a", pod="q"}
        values: 1x10
      - series: leader_election_master_status{job="watchkeep-a", pod="q"}
        values: 0 0 0 0 1x6
    alert_rule_test:
      - {alertname: WatchkeepNoLeader, eval_time: 2m, exp_alerts: []}
      - {alertname: WatchkeepNoLeader, eval_time: 3m, exp_alerts: []}
      - {alertname: WatchkeepNoLeader, eval_time: 8m, exp_alerts: []}
