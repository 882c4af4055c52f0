# Run with ./test-alerts. Samples are a minute apart. Here the monitoring set-up attaches no `cluster` label,
# apart from the last two cases; clusters.test.yaml covers those that do.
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
            exp_annotations:
              summary: "c gave up on a key after its last retry."
              runbook_url: docs/administrators/alerts.md#watchkeepkeydropped
      - alertname: WatchkeepKeyDropped
        eval_time: 60m
        exp_alerts:
          - exp_labels: {job: watchkeep-a, pod: p, controller: c, severity: critical}
            exp_annotations:
              summary: "c gave up on a key after its last retry."
              runbook_url: docs/administrators/alerts.md#watchkeepkeydropped

  - name: WatchkeepKeyDropped stays quiet with no drop, or an old one
    interval: 1m
    input_series:
      - series: workqueue_drops_total{job="watchkeep-a", pod="p", controller="c"}
        values: 0x5 1x90
    alert_rule_test:
      - {alertname: WatchkeepKeyDropped, eval_time: 4m, exp_alerts: []}
      - {alertname: WatchkeepKeyDropped, eval_time: 80m, exp_alerts: []}

  - name: WatchkeepObjectsStalled fires once for a leader and its standby
    interval: 1m
    input_series:
      - series: watchkeep_objects{job="watchkeep-a", pod="p", controller="c", kind="Site", condition="Stalled", status="True"}
        values: 1x20
      - series: watchkeep_objects{job="watchkeep-a", pod="q", controller="c", kind="Site", condition="Stalled", status="True"}
        values: 1x20
    alert_rule_test:
      - alertname: WatchkeepObjectsStalled
        eval_time: 16m
        exp_alerts:
          - exp_labels: {job: watchkeep-a, controller: c, kind: Site, severity: warning}
            exp_annotations:
              summary: "Some Site will not become ready unless somebody acts."
              runbook_url: docs/administrators/alerts.md#watchkeepobjectsstalled

  - name: WatchkeepObjectsStalled stays quiet for a short stall, and for a long rollout
    interval: 1m
    input_series:
      - series: watchkeep_objects{job="watchkeep-a", pod="p", controller="c", kind="Site", condition="Stalled", status="True"}
        values: 1x10 0x10
      - series: watchkeep_objects{job="watchkeep-a", pod="p", controller="c", kind="Site", condition="Reconciling", status="True"}
        values: 1x20
    alert_rule_test:
      - {alertname: WatchkeepObjectsStalled, eval_time: 16m, exp_alerts: []}

  - name: WatchkeepFieldFight fires while the repairs go on
    interval: 1m
    input_series:
      - series: watchkeep_fight_repairs_total{job="watchkeep-a", pod="p", controller="c", kind="Deployment", field="spec.replicas", manager="hpa"}
        values: 1+20x20
    alert_rule_test:
      - alertname: WatchkeepFieldFight
        eval_time: 15m
        exp_alerts:
          - exp_labels: {job: watchkeep-a, pod: p, controller: c, kind: Deployment, field: spec.replicas, manager: hpa, severity: warning}
            exp_annotations:
              summary: "c and hpa keep undoing each other's spec.replicas."
              runbook_url: docs/administrators/alerts.md#watchkeepfieldfight

  - name: WatchkeepFieldFight stays quiet for a fight that soon ends
    interval: 1m
    input_series:
      - series: watchkeep_fight_repairs_total{job="watchkeep-a", pod="p", controller="c", kind="Deployment", field="spec.replicas", manager="hpa"}
        values: 1 21 41x18
    alert_rule_test:
      - {alertname: WatchkeepFieldFight, eval_time: 12m, exp_alerts: []}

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
            exp_annotations:
              summary: "c gets work faster than it finishes it."
              runbook_url: docs/administrators/alerts.md#watchkeepqueuegrowing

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
            exp_annotations:
              summary: "c has been failing and retrying for half an hour."
              runbook_url: docs/administrators/alerts.md#watchkeepretriessustained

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
            exp_annotations:
              summary: "c has been failing and retrying for half an hour."
              runbook_url: docs/administrators/alerts.md#watchkeepretriessustained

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
            exp_annotations:
              summary: "c has syncs that do not finish."
              runbook_url: docs/administrators/alerts.md#watchkeepworkerstuck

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
            exp_annotations:
              summary: "c has syncs that do not finish."
              runbook_url: docs/administrators/alerts.md#watchkeepworkerstuck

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
      - series: up{job="watchkeep-a", pod="p"}
        values: 1x95
      - series: watchkeep_informer_failing_watches{job="watchkeep-a", pod="p", cluster="local", resource="pods"}
        values: 0 1x20
    alert_rule_test:
      - alertname: WatchkeepInformerFailing
        eval_time: 12m
        exp_alerts:
          - exp_labels: {job: watchkeep-a, pod: p, exported_cluster: local, resource: pods, severity: warning}
            exp_annotations:
              summary: "Listing or watching pods fails."
              runbook_url: docs/administrators/alerts.md#watchkeepinformerfailing

  - name: WatchkeepInformerFailing stays quiet while an API server restarts
    interval: 1m
    input_series:
      - series: up{job="watchkeep-a", pod="p"}
        values: 1x95
      - series: watchkeep_informer_failing_watches{job="watchkeep-a", pod="p", cluster="local", resource="pods"}
        values: 0 1x3 0x20
    alert_rule_test:
      - {alertname: WatchkeepInformerFailing, eval_time: 4m, exp_alerts: []}
      - {alertname: WatchkeepInformerFailing, eval_time: 12m, exp_alerts: []}

  - name: WatchkeepInformerStale fires when a watch is not renewed
    interval: 1m
    input_series:
      - series: up{job="watchkeep-a", pod="p"}
        values: 1x95
      - series: watchkeep_informer_seconds_since_last_contact{job="watchkeep-a", pod="p", cluster="local", resource="pods"}
        values: 0+60x30
      - series: watchkeep_informer_failing_watches{job="watchkeep-a", pod="p", cluster="local", resource="pods"}
        values: 0x30
    alert_rule_test:
      - alertname: WatchkeepInformerStale
        eval_time: 22m
        exp_alerts:
          - exp_labels: {job: watchkeep-a, pod: p, exported_cluster: local, resource: pods, severity: warning}
            exp_annotations:
              summary: "The cache of pods may be out of date."
              runbook_url: docs/administrators/alerts.md#watchkeepinformerstale

  - name: WatchkeepInformerStale stays quiet for a quiet kind
    interval: 1m
    input_series:
      - series: up{job="watchkeep-a", pod="p"}
        values: 1x95
      - series: watchkeep_informer_seconds_since_last_contact{job="watchkeep-a", pod="p", cluster="local", resource="pods"}
        values: 0+60x10 0+60x10 0+60x10
      - series: watchkeep_informer_failing_watches{job="watchkeep-a", pod="p", cluster="local", resource="pods"}
        values: 0x32
    alert_rule_test:
      - {alertname: WatchkeepInformerStale, eval_time: 10m, exp_alerts: []}
      - {alertname: WatchkeepInformerStale, eval_time: 21m, exp_alerts: []}
      - {alertname: WatchkeepInformerStale, eval_time: 32m, exp_alerts: []}

  - name: WatchkeepInformerStale stays quiet when the informer is known to fail
    interval: 1m
    input_series:
      - series: up{job="watchkeep-a", pod="p"}
        values: 1x95
      - series: watchkeep_informer_seconds_since_last_contact{job="watchkeep-a", pod="p", cluster="local", resource="pods"}
        values: 0+60x30
      - series: watchkeep_informer_failing_watches{job="watchkeep-a", pod="p", cluster="local", resource="pods"}
        values: 1x30
    alert_rule_test:
      - {alertname: WatchkeepInformerStale, eval_time: 22m, exp_alerts: []}

  - name: WatchkeepUndecodableObjects fires once for both replicas
    interval: 1m
    input_series:
      - series: up{job="watchkeep-a", pod="p"}
        values: 1x95
      - series: up{job="watchkeep-a", pod="q"}
        values: 1x95
      - series: watchkeep_informer_undecodable_objects{job="watchkeep-a", pod="p", cluster="local", resource="pods"}
        values: 0 1x10
      - series: watchkeep_informer_undecodable_objects{job="watchkeep-a", pod="q", cluster="local", resource="pods"}
        values: 0 1x10
    alert_rule_test:
      - alertname: WatchkeepUndecodableObjects
        eval_time: 7m
        exp_alerts:
          - exp_labels: {job: watchkeep-a, exported_cluster: local, resource: pods, severity: warning}
            exp_annotations:
              summary: "Some pods cannot be read, and are not being served."
              runbook_url: docs/administrators/alerts.md#watchkeepundecodableobjects

  - name: WatchkeepUndecodableObjects stays quiet when the object is soon mended
    interval: 1m
    input_series:
      - series: up{job="watchkeep-a", pod="p"}
        values: 1x95
      - series: watchkeep_informer_undecodable_objects{job="watchkeep-a", pod="p", cluster="local", resource="pods"}
        values: 0 1 1 0x10
    alert_rule_test:
      - {alertname: WatchkeepUndecodableObjects, eval_time: 2m, exp_alerts: []}
      - {alertname: WatchkeepUndecodableObjects, eval_time: 7m, exp_alerts: []}

  - name: WatchkeepPartitionsUnserved fires when any replica sees one
    interval: 1m
    input_series:
      - series: watchkeep_partitions_unserved{job="watchkeep-a", pod="p"}
        values: 0x10
      - series: watchkeep_partitions_unserved{job="watchkeep-a", pod="q"}
        values: 2x10
    alert_rule_test:
      - alertname: WatchkeepPartitionsUnserved
        eval_time: 4m
        exp_alerts:
          - exp_labels: {job: watchkeep-a, severity: critical}
            exp_annotations:
              summary: "Some partitions have no replica, so their keys are not synced."
              runbook_url: docs/administrators/alerts.md#watchkeeppartitionsunserved

  - name: WatchkeepPartitionsUnserved stays quiet through a handover
    interval: 1m
    input_series:
      - series: watchkeep_partitions_unserved{job="watchkeep-a", pod="p"}
        values: 0 13 13 0x10
    alert_rule_test:
      - {alertname: WatchkeepPartitionsUnserved, eval_time: 2m, exp_alerts: []}
      - {alertname: WatchkeepPartitionsUnserved, eval_time: 5m, exp_alerts: []}

  - name: WatchkeepScopeFailed fires when it lasts
    interval: 1m
    input_series:
      - series: watchkeep_scopes{job="watchkeep-a", pod="p", set="clusters", state="failed"}
        values: 1x20
    alert_rule_test:
      - alertname: WatchkeepScopeFailed
        eval_time: 16m
        exp_alerts:
          - exp_labels: {job: watchkeep-a, set: clusters, severity: warning}
            exp_annotations:
              summary: "Some scopes of clusters cannot start, so their items are not served."
              runbook_url: docs/administrators/alerts.md#watchkeepscopefailed

  - name: WatchkeepScopeFailed stays quiet when a retry helps
    interval: 1m
    input_series:
      - series: watchkeep_scopes{job="watchkeep-a", pod="p", set="clusters", state="failed"}
        values: 1x5 0x15
      - series: watchkeep_scopes{job="watchkeep-a", pod="p", set="clusters", state="running"}
        values: 1x20
    alert_rule_test:
      - {alertname: WatchkeepScopeFailed, eval_time: 16m, exp_alerts: []}

  - name: WatchkeepStorageMigrationBlocked fires when it lasts
    interval: 1m
    input_series:
      - series: watchkeep_storage_migration_blocked{job="watchkeep-a", pod="p", crd="sites.example.com"}
        values: 1x20
    alert_rule_test:
      - alertname: WatchkeepStorageMigrationBlocked
        eval_time: 16m
        exp_alerts:
          - exp_labels: {job: watchkeep-a, crd: sites.example.com, severity: warning}
            exp_annotations:
              summary: "An old version of sites.example.com cannot be retired."
              runbook_url: docs/administrators/alerts.md#watchkeepstoragemigrationblocked

  - name: WatchkeepStorageMigrationBlocked stays quiet when a retry helps
    interval: 1m
    input_series:
      - series: watchkeep_storage_migration_blocked{job="watchkeep-a", pod="p", crd="sites.example.com"}
        values: 1x5 0x15
    alert_rule_test:
      - {alertname: WatchkeepStorageMigrationBlocked, eval_time: 16m, exp_alerts: []}

  - name: WatchkeepPartitionsDisagreement fires when it lasts
    interval: 1m
    input_series:
      - series: watchkeep_partitions_disagreement{job="watchkeep-a", pod="p"}
        values: 1x40
    alert_rule_test:
      - alertname: WatchkeepPartitionsDisagreement
        eval_time: 31m
        exp_alerts:
          - exp_labels: {job: watchkeep-a, severity: warning}
            exp_annotations:
              summary: "A replica's settings differ from the leader's, so it serves nothing."
              runbook_url: docs/administrators/alerts.md#watchkeeppartitionsdisagreement

  - name: WatchkeepPartitionsDisagreement stays quiet through a rollout
    interval: 1m
    input_series:
      - series: watchkeep_partitions_disagreement{job="watchkeep-a", pod="p"}
        values: 1x10 0x30
    alert_rule_test:
      - {alertname: WatchkeepPartitionsDisagreement, eval_time: 9m, exp_alerts: []}
      - {alertname: WatchkeepPartitionsDisagreement, eval_time: 35m, exp_alerts: []}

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
            exp_annotations:
              summary: "No replica is known to lead, so nothing is being synced."
              runbook_url: docs/administrators/alerts.md#watchkeepnoleader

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
            exp_annotations:
              summary: "No replica is known to lead, so nothing is being synced."
              runbook_url: docs/administrators/alerts.md#watchkeepnoleader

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
            exp_annotations:
              summary: "No replica is known to lead, so nothing is being synced."
              runbook_url: docs/administrators/alerts.md#watchkeepnoleader
      - alertname: WatchkeepNoLeader
        eval_time: 45m
        exp_alerts:
          - exp_labels: {job: watchkeep-a, severity: critical}
            exp_annotations:
              summary: "No replica is known to lead, so nothing is being synced."
              runbook_url: docs/administrators/alerts.md#watchkeepnoleader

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
            exp_annotations:
              summary: "No replica is known to lead, so nothing is being synced."
              runbook_url: docs/administrators/alerts.md#watchkeepnoleader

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

  - name: WatchkeepInformerPanicked fires on the first panic
    interval: 1m
    input_series:
      - series: up{job="watchkeep-a", pod="p"}
        values: 1x95
      - series: watchkeep_informer_panics_total{job="watchkeep-a", pod="p", cluster="local", resource="pods"}
        values: 0x5 1x10
    alert_rule_test:
      - alertname: WatchkeepInformerPanicked
        eval_time: 7m
        exp_alerts:
          - exp_labels: {job: watchkeep-a, pod: p, exported_cluster: local, resource: pods, severity: warning}
            exp_annotations:
              summary: "Code that handles pods panicked, so a change may have been missed."
              runbook_url: docs/administrators/alerts.md#watchkeepinformerpanicked

  - name: WatchkeepInformerPanicked stays quiet with no panic, or an old one
    interval: 1m
    input_series:
      - series: up{job="watchkeep-a", pod="p"}
        values: 1x95
      - series: watchkeep_informer_panics_total{job="watchkeep-a", pod="p", cluster="local", resource="pods"}
        values: 0x5 1x90
    alert_rule_test:
      - {alertname: WatchkeepInformerPanicked, eval_time: 4m, exp_alerts: []}
      - {alertname: WatchkeepInformerPanicked, eval_time: 80m, exp_alerts: []}

  - name: WatchkeepKeyTriggersItself fires for a loop that goes on
    interval: 1m
    input_series:
      - series: watchkeep_self_triggered_syncs_total{job="watchkeep-a", pod="p", controller="c"}
        values: 0+120x20
    alert_rule_test:
      - alertname: WatchkeepKeyTriggersItself
        eval_time: 17m
        exp_alerts:
          - exp_labels: {job: watchkeep-a, pod: p, controller: c, severity: warning}
            exp_annotations:
              summary: "c keeps writing an object that never comes out right."
              runbook_url: docs/administrators/alerts.md#watchkeepkeytriggersitself

  - name: WatchkeepKeyTriggersItself stays quiet for a loop that soon ends
    interval: 1m
    input_series:
      - series: watchkeep_self_triggered_syncs_total{job="watchkeep-a", pod="p", controller="c"}
        values: 0+120x3 360x20
    alert_rule_test:
      - {alertname: WatchkeepKeyTriggersItself, eval_time: 3m, exp_alerts: []}
      - {alertname: WatchkeepKeyTriggersItself, eval_time: 17m, exp_alerts: []}

  - name: WatchkeepReadyOnlyForWebhooks fires after ten minutes
    interval: 1m
    input_series:
      - series: watchkeep_webhook_replica_degraded{job="watchkeep-a", pod="p"}
        values: 0x2 1x15
    alert_rule_test:
      - alertname: WatchkeepReadyOnlyForWebhooks
        eval_time: 15m
        exp_alerts:
          - exp_labels: {job: watchkeep-a, pod: p, severity: warning}
            exp_annotations:
              summary: "A replica serves its webhooks, but its controllers may not work."
              runbook_url: docs/administrators/alerts.md#watchkeepreadyonlyforwebhooks

  - name: WatchkeepReadyOnlyForWebhooks stays quiet through a short fault
    interval: 1m
    input_series:
      - series: watchkeep_webhook_replica_degraded{job="watchkeep-a", pod="p"}
        values: 0x2 1x5 0x10
    alert_rule_test:
      - {alertname: WatchkeepReadyOnlyForWebhooks, eval_time: 8m, exp_alerts: []}
      - {alertname: WatchkeepReadyOnlyForWebhooks, eval_time: 15m, exp_alerts: []}

  - name: WatchkeepLogLinesDropped fires on the first loss
    interval: 1m
    input_series:
      - series: watchkeep_log_lines_dropped_total{job="watchkeep-a", pod="p"}
        values: 0x5 40x5
    alert_rule_test:
      - alertname: WatchkeepLogLinesDropped
        eval_time: 7m
        exp_alerts:
          - exp_labels: {job: watchkeep-a, pod: p, severity: warning}
            exp_annotations:
              summary: "Log lines are being lost."
              runbook_url: docs/administrators/alerts.md#watchkeeploglinesdropped

  - name: WatchkeepLogLinesDropped stays quiet with no loss, or an old one
    interval: 1m
    input_series:
      - series: watchkeep_log_lines_dropped_total{job="watchkeep-a", pod="p"}
        values: 0x5 40x30
    alert_rule_test:
      - {alertname: WatchkeepLogLinesDropped, eval_time: 4m, exp_alerts: []}
      - {alertname: WatchkeepLogLinesDropped, eval_time: 25m, exp_alerts: []}

  - name: WatchkeepAgentNoHeartbeat fires once for both replicas when heartbeats stop
    interval: 1m
    input_series:
      - series: watchkeep_agent_last_heartbeat_timestamp_seconds{job="watchkeep-a", pod="p"}
        values: 0+60x10 600x10
      - series: watchkeep_agent_last_heartbeat_timestamp_seconds{job="watchkeep-a", pod="q"}
        values: 0x20
    alert_rule_test:
      - {alertname: WatchkeepAgentNoHeartbeat, eval_time: 15m, exp_alerts: []}
      - alertname: WatchkeepAgentNoHeartbeat
        eval_time: 16m
        exp_alerts:
          - exp_labels: {job: watchkeep-a, severity: critical}
            exp_annotations:
              summary: "The admin cluster gets no heartbeat from this one."
              runbook_url: docs/administrators/alerts.md#watchkeepagentnoheartbeat

  - name: WatchkeepAgentNoHeartbeat fires three minutes after a start if none was ever sent
    interval: 1m
    input_series:
      - series: watchkeep_agent_last_heartbeat_timestamp_seconds{job="watchkeep-a", pod="p"}
        values: _x10 0x10
    alert_rule_test:
      - {alertname: WatchkeepAgentNoHeartbeat, eval_time: 12m, exp_alerts: []}
      - alertname: WatchkeepAgentNoHeartbeat
        eval_time: 13m
        exp_alerts:
          - exp_labels: {job: watchkeep-a, severity: critical}
            exp_annotations:
              summary: "The admin cluster gets no heartbeat from this one."
              runbook_url: docs/administrators/alerts.md#watchkeepagentnoheartbeat

  - name: WatchkeepAgentNoHeartbeat stays quiet through a hand-over, and where no agent runs
    interval: 1m
    input_series:
      - series: watchkeep_agent_last_heartbeat_timestamp_seconds{job="watchkeep-a", pod="p"}
        values: 0+60x10 stale
      - series: watchkeep_agent_last_heartbeat_timestamp_seconds{job="watchkeep-a", pod="q"}
        values: 0x12 780+60x10
      - series: up{job="watchkeep-b"}
        values: 1x23
    alert_rule_test:
      - {alertname: WatchkeepAgentNoHeartbeat, eval_time: 10m, exp_alerts: []}
      - {alertname: WatchkeepAgentNoHeartbeat, eval_time: 12m, exp_alerts: []}
      - {alertname: WatchkeepAgentNoHeartbeat, eval_time: 14m, exp_alerts: []}
      - {alertname: WatchkeepAgentNoHeartbeat, eval_time: 20m, exp_alerts: []}

  - name: WatchkeepWatchersInError fires once for both replicas
    interval: 1m
    input_series:
      - series: watchkeep_watchers{job="watchkeep-a", pod="p", state="Error"}
        values: 0 2x20
      - series: watchkeep_watchers{job="watchkeep-a", pod="q", state="Error"}
        values: 0 2x20
    alert_rule_test:
      - alertname: WatchkeepWatchersInError
        eval_time: 17m
        exp_alerts:
          - exp_labels: {job: watchkeep-a, severity: warning}
            exp_annotations:
              summary: "Some Watchers are in Error, so their routes are missing or out of date."
              runbook_url: docs/administrators/alerts.md#watchkeepwatchersinerror

  - name: WatchkeepWatchersInError stays quiet for other states, and an error that passes
    interval: 1m
    input_series:
      - series: watchkeep_watchers{job="watchkeep-a", pod="p", state="Error"}
        values: 0 2x5 0x20
      - series: watchkeep_watchers{job="watchkeep-a", pod="p", state="Ready"}
        values: 9x26
    alert_rule_test:
      - {alertname: WatchkeepWatchersInError, eval_time: 5m, exp_alerts: []}
      - {alertname: WatchkeepWatchersInError, eval_time: 17m, exp_alerts: []}

  - name: WatchkeepOpenStackUpdateStuck fires after two hours at a control plane gate
    interval: 1m
    input_series:
      - series: watchkeep_openstack_update_waiting_seconds{job="watchkeep-a", pod="p", gate="MinorUpdateRabbitMQ"}
        values: 0+60x130
      - series: watchkeep_openstack_update_waiting_seconds{job="watchkeep-a", pod="p", gate="MinorUpdateMariaDB"}
        values: 0x130
    alert_rule_test:
      - alertname: WatchkeepOpenStackUpdateStuck
        eval_time: 127m
        exp_alerts:
          - exp_labels: {job: watchkeep-a, gate: MinorUpdateRabbitMQ, severity: warning}
            exp_annotations:
              summary: "An OpenStack update is stuck at MinorUpdateRabbitMQ."
              runbook_url: docs/administrators/alerts.md#watchkeepopenstackupdatestuck

  - name: WatchkeepOpenStackUpdateStuck fires after a day at a data plane gate
    interval: 1m
    input_series:
      - series: watchkeep_openstack_update_waiting_seconds{job="watchkeep-a", pod="p", gate="MinorUpdateOVNDataplane"}
        values: 86400+60x10
    alert_rule_test:
      - alertname: WatchkeepOpenStackUpdateStuck
        eval_time: 7m
        exp_alerts:
          - exp_labels: {job: watchkeep-a, gate: MinorUpdateOVNDataplane, severity: warning}
            exp_annotations:
              summary: "An OpenStack update is stuck at MinorUpdateOVNDataplane."
              runbook_url: docs/administrators/alerts.md#watchkeepopenstackupdatestuck

  - name: WatchkeepOpenStackUpdateStuck stays quiet while the gates pass, and through a long rollout
    interval: 1m
    input_series:
      - series: watchkeep_openstack_update_waiting_seconds{job="watchkeep-a", pod="p", gate="MinorUpdateRabbitMQ"}
        values: 0+60x100 0x100
      - series: watchkeep_openstack_update_waiting_seconds{job="watchkeep-a", pod="p", gate="MinorUpdateDataplane"}
        values: 0+60x200
    alert_rule_test:
      - {alertname: WatchkeepOpenStackUpdateStuck, eval_time: 100m, exp_alerts: []}
      - {alertname: WatchkeepOpenStackUpdateStuck, eval_time: 200m, exp_alerts: []}

  - name: WatchkeepKlusterletUnavailable fires for one that has no status and then a bad one
    interval: 1m
    input_series:
      - series: watchkeep_klusterlets{job="watchkeep-a", pod="p", available="Unknown"}
        values: 1x8 0x12
      - series: watchkeep_klusterlets{job="watchkeep-a", pod="p", available="False"}
        values: 0x8 1x12
    alert_rule_test:
      - alertname: WatchkeepKlusterletUnavailable
        eval_time: 16m
        exp_alerts:
          - exp_labels: {job: watchkeep-a, severity: warning}
            exp_annotations:
              summary: "Some Klusterlets are not known to be available."
              runbook_url: docs/administrators/alerts.md#watchkeepklusterletunavailable

  - name: WatchkeepKlusterletUnavailable stays quiet while a new one starts, and for an unknown mode
    interval: 1m
    input_series:
      - series: watchkeep_klusterlets{job="watchkeep-a", pod="p", available="False"}
        values: 1x4 0x20
      - series: watchkeep_klusterlets{job="watchkeep-a", pod="p", available="True"}
        values: 0x4 1x20
      - series: watchkeep_klusterlets{job="watchkeep-a", pod="p", available="Unsupported"}
        values: 1x25
    alert_rule_test:
      - {alertname: WatchkeepKlusterletUnavailable, eval_time: 4m, exp_alerts: []}
      - {alertname: WatchkeepKlusterletUnavailable, eval_time: 20m, exp_alerts: []}

  - name: WatchkeepKlusterletModeUnsupported fires for an unknown mode
    interval: 1m
    input_series:
      - series: watchkeep_klusterlets{job="watchkeep-a", pod="p", available="Unsupported"}
        values: 1x20
    alert_rule_test:
      - alertname: WatchkeepKlusterletModeUnsupported
        eval_time: 16m
        exp_alerts:
          - exp_labels: {job: watchkeep-a, severity: warning}
            exp_annotations:
              summary: "Some Klusterlets have an unknown mode, so their status is not kept current."
              runbook_url: docs/administrators/alerts.md#watchkeepklusterletmodeunsupported

  - name: WatchkeepKlusterletModeUnsupported stays quiet for the known modes
    interval: 1m
    input_series:
      - series: watchkeep_klusterlets{job="watchkeep-a", pod="p", available="Unsupported"}
        values: 0x20
      - series: watchkeep_klusterlets{job="watchkeep-a", pod="p", available="False"}
        values: 1x20
    alert_rule_test:
      - {alertname: WatchkeepKlusterletModeUnsupported, eval_time: 16m, exp_alerts: []}

  - name: WatchkeepVersionRefused fires while the file stays unusable
    interval: 1m
    input_series:
      - series: watchkeep_cluster_operator_version_refused{job="watchkeep-a", pod="p"}
        values: 0 1x10
      - series: watchkeep_cluster_operator_version_refused{job="watchkeep-a", pod="q"}
        values: 0 1x10
    alert_rule_test:
      - alertname: WatchkeepVersionRefused
        eval_time: 7m
        exp_alerts:
          - exp_labels: {job: watchkeep-a, severity: warning}
            exp_annotations:
              summary: "The version file is unusable, so the ClusterOperator keeps its last good version."
              runbook_url: docs/administrators/alerts.md#watchkeepversionrefused

  - name: WatchkeepVersionRefused stays quiet when it is soon mended
    interval: 1m
    input_series:
      - series: watchkeep_cluster_operator_version_refused{job="watchkeep-a", pod="p"}
        values: 0 1 1 0x10
    alert_rule_test:
      - {alertname: WatchkeepVersionRefused, eval_time: 2m, exp_alerts: []}
      - {alertname: WatchkeepVersionRefused, eval_time: 7m, exp_alerts: []}

  - name: WatchkeepInformerFailing fires when Thanos has overwritten our cluster label, and nothing kept a copy
    interval: 1m
    input_series:
      - series: up{job="watchkeep-a", pod="p", cluster="east"}
        values: 1x20
      - series: up{job="watchkeep-a", pod="p", cluster="west"}
        values: 1x20
      - series: watchkeep_informer_failing_watches{job="watchkeep-a", pod="p", cluster="east", resource="pods"}
        values: 0x20
      - series: watchkeep_informer_failing_watches{job="watchkeep-a", pod="p", cluster="west", resource="pods"}
        values: 1x20
    alert_rule_test:
      - alertname: WatchkeepInformerFailing
        eval_time: 12m
        exp_alerts:
          - exp_labels: {cluster: west, job: watchkeep-a, pod: p, resource: pods, severity: warning}
            exp_annotations:
              summary: "Listing or watching pods fails."
              runbook_url: docs/administrators/alerts.md#watchkeepinformerfailing

  - name: WatchkeepInformerFailing fires for one of two clusters whose informer series cannot be told apart
    interval: 1m
    input_series:
      - series: up{job="watchkeep-a", pod="p", cluster="east"}
        values: 1x20
      - series: up{job="watchkeep-a", pod="p", cluster="west"}
        values: 1x20
      - series: watchkeep_informer_failing_watches{job="watchkeep-a", pod="p", cluster="local", resource="pods"}
        values: 1x20
    promql_expr_test:
      - expr: count(ALERTS{alertname="WatchkeepInformerFailing", cluster=~"east|west"})
        eval_time: 12m
        exp_samples: [{labels: "{}", value: 1}]
