# The alerts of every program. After a change, run deploy/update-roles and deploy/monitoring/test-alerts.
# Kubernetes' own components use the same metric names, hence the job in every selector.
# Every rule groups by `cluster`, so that clusters which share a metrics store do not hide each other's faults.

- alert: WatchkeepKeyDropped
  expr: |
    sum by (cluster, namespace, job, pod, controller) (increase(workqueue_drops_total{job=~"JOB"}[1h])) > 0
  labels:
    severity: critical
  annotations:
    summary: "{{ $labels.controller }} gave up on a key after its last retry."
    runbook_url: docs/administrators/alerts.md#watchkeepkeydropped

- alert: WatchkeepQueueGrowing
  expr: |
    sum by (cluster, namespace, job, pod, controller) (workqueue_depth{job=~"JOB"}) > 50
    and
    sum by (cluster, namespace, job, pod, controller) (delta(workqueue_depth{job=~"JOB"}[10m])) > 0
  for: 15m
  labels:
    severity: warning
  annotations:
    summary: "{{ $labels.controller }} gets work faster than it finishes it."
    runbook_url: docs/administrators/alerts.md#watchkeepqueuegrowing

# Failures, because workqueue_retries_total also counts a healthy controller's timed checks.
# The window outlasts the longest default backoff, 1000 s. The second half sees one key
# that fails quickly among many that succeed.
- alert: WatchkeepRetriesSustained
  expr: |
    sum by (cluster, namespace, job, pod, controller) (rate(controller_runtime_reconcile_errors_total{job=~"JOB"}[20m]))
      / sum by (cluster, namespace, job, pod, controller) (rate(controller_runtime_reconcile_total{job=~"JOB"}[20m])) > 0.5
    or
    sum by (cluster, namespace, job, pod, controller) (rate(controller_runtime_reconcile_errors_total{job=~"JOB"}[5m])) > 0.1
  for: 30m
  labels:
    severity: warning
  annotations:
    summary: "{{ $labels.controller }} has been failing and retrying for half an hour."
    runbook_url: docs/administrators/alerts.md#watchkeepretriessustained

# --sync-timeout cancels a sync that waits, so only one that blocks its thread grows old.
- alert: WatchkeepWorkerStuck
  expr: |
    max by (cluster, namespace, job, pod, controller) (workqueue_longest_running_processor_seconds{job=~"JOB"}) > 300
    or
    sum by (cluster, namespace, job, pod, controller) (increase(controller_runtime_reconcile_timeouts_total{job=~"JOB"}[15m])) > 2
  for: 1m
  labels:
    severity: warning
  annotations:
    summary: "{{ $labels.controller }} has syncs that do not finish."
    runbook_url: docs/administrators/alerts.md#watchkeepworkerstuck

# Informer metrics have a `cluster` label of their own, which names the cluster being watched. In each informer
# alert, the first half takes the series on which the monitoring set-up has replaced that label. The second half
# takes the rest, moves our value to `exported_cluster`, and copies `cluster` (if any) from the Pod's `up`.
# `topk` keeps the rule from failing if two clusters have a Pod with the same name and address.
- alert: WatchkeepInformerFailing
  expr: |
    max by (cluster, exported_cluster, namespace, job, pod, resource) (
      watchkeep_informer_failing_watches{job=~"JOB"} and on (cluster, pod, instance) up{job=~"JOB"}
      or
      label_replace(
        watchkeep_informer_failing_watches{job=~"JOB"} unless on (cluster, pod, instance) up{job=~"JOB"},
        "exported_cluster", "$1", "cluster", "(.*)"
      ) * on (pod, instance) group_left (cluster) topk by (pod, instance) (1, up{job=~"JOB"})
    ) > 0
  for: 10m
  labels:
    severity: warning
  annotations:
    summary: "Listing or watching {{ $labels.resource }} fails."
    runbook_url: docs/administrators/alerts.md#watchkeepinformerfailing

# A healthy watch on a quiet kind hears nothing until it is renewed, after 10 minutes at most.
- alert: WatchkeepInformerStale
  expr: |
    max by (cluster, exported_cluster, namespace, job, pod, resource) (
      (watchkeep_informer_seconds_since_last_contact{job=~"JOB"} unless watchkeep_informer_failing_watches > 0)
        and on (cluster, pod, instance) up{job=~"JOB"}
      or
      label_replace(
        (watchkeep_informer_seconds_since_last_contact{job=~"JOB"} unless watchkeep_informer_failing_watches > 0)
          unless on (cluster, pod, instance) up{job=~"JOB"},
        "exported_cluster", "$1", "cluster", "(.*)"
      ) * on (pod, instance) group_left (cluster) topk by (pod, instance) (1, up{job=~"JOB"})
    ) > 900
  for: 5m
  labels:
    severity: warning
  annotations:
    summary: "The cache of {{ $labels.resource }} may be out of date."
    runbook_url: docs/administrators/alerts.md#watchkeepinformerstale

# Every replica sees the same objects, so this one is not per Pod.
- alert: WatchkeepUndecodableObjects
  expr: |
    max by (cluster, exported_cluster, namespace, job, resource) (
      watchkeep_informer_undecodable_objects{job=~"JOB"} and on (cluster, pod, instance) up{job=~"JOB"}
      or
      label_replace(
        watchkeep_informer_undecodable_objects{job=~"JOB"} unless on (cluster, pod, instance) up{job=~"JOB"},
        "exported_cluster", "$1", "cluster", "(.*)"
      ) * on (pod, instance) group_left (cluster) topk by (pod, instance) (1, up{job=~"JOB"})
    ) > 0
  for: 5m
  labels:
    severity: warning
  annotations:
    summary: "Some {{ $labels.resource }} cannot be read, and are not being served."
    runbook_url: docs/administrators/alerts.md#watchkeepundecodableobjects

# Three cases: every replica is a standby; no replica can be scraped any more; Prometheus has no target at all.
- alert: WatchkeepNoLeader
  expr: |
    max by (cluster, namespace, job) (leader_election_master_status{job=~"JOB"}) == 0
    or
    (
      max by (cluster, namespace, job) (last_over_time(up{job=~"JOB"}[1h]))
      unless
      max by (cluster, namespace, job) (up{job=~"JOB"}) == 1
    )
    or
    (absent(up{job=~"JOB"}) and absent_over_time(up{job=~"JOB"}[50m]))
  for: 3m
  labels:
    severity: critical
  annotations:
    summary: "No replica is known to lead, so nothing is being synced."
    runbook_url: docs/administrators/alerts.md#watchkeepnoleader

- alert: WatchkeepPartitionsUnserved
  expr: |
    max by (cluster, namespace, job) (watchkeep_partitions_unserved{job=~"JOB"}) > 0
  for: 3m
  labels:
    severity: critical
  annotations:
    summary: "Some partitions have no replica, so their keys are not synced."
    runbook_url: docs/administrators/alerts.md#watchkeeppartitionsunserved

- alert: WatchkeepPartitionsDisagreement
  expr: |
    max by (cluster, namespace, job) (watchkeep_partitions_disagreement{job=~"JOB"}) > 0
  for: 30m
  labels:
    severity: warning
  annotations:
    summary: "A replica's settings differ from the leader's, so it serves nothing."
    runbook_url: docs/administrators/alerts.md#watchkeeppartitionsdisagreement

- alert: WatchkeepScopeFailed
  expr: |
    max by (cluster, namespace, job, set) (watchkeep_scopes{job=~"JOB", state="failed"}) > 0
  for: 15m
  labels:
    severity: warning
  annotations:
    summary: "Some scopes of {{ $labels.set }} cannot start, so their items are not served."
    runbook_url: docs/administrators/alerts.md#watchkeepscopefailed

- alert: WatchkeepInformerPanicked
  expr: |
    sum by (cluster, exported_cluster, namespace, job, pod, resource) (
      increase(watchkeep_informer_panics_total{job=~"JOB"}[1h])
        and on (cluster, pod, instance) present_over_time(up{job=~"JOB"}[1h])
      or
      label_replace(
        increase(watchkeep_informer_panics_total{job=~"JOB"}[1h])
          unless on (cluster, pod, instance) present_over_time(up{job=~"JOB"}[1h]),
        "exported_cluster", "$1", "cluster", "(.*)"
      ) * on (pod, instance) group_left (cluster) topk by (pod, instance) (1, present_over_time(up{job=~"JOB"}[1h]))
    ) > 0
  labels:
    severity: warning
  annotations:
    summary: "Code that handles {{ $labels.resource }} panicked, so a change may have been missed."
    runbook_url: docs/administrators/alerts.md#watchkeepinformerpanicked

# Standbys count the objects too, so the Pod is left out.
- alert: WatchkeepObjectsStalled
  expr: |
    max by (cluster, namespace, job, controller, kind) (watchkeep_objects{job=~"JOB", condition="Stalled"}) > 0
  for: 15m
  labels:
    severity: warning
  annotations:
    summary: "Some {{ $labels.kind }} will not become ready unless somebody acts."
    runbook_url: docs/administrators/alerts.md#watchkeepobjectsstalled

- alert: WatchkeepFieldFight
  expr: |
    sum by (cluster, namespace, job, pod, controller, kind, field, manager) (rate(watchkeep_fight_repairs_total{job=~"JOB"}[5m])) > 0
  for: 10m
  labels:
    severity: warning
  annotations:
    summary: "{{ $labels.controller }} and {{ $labels.manager }} keep undoing each other's {{ $labels.field }}."
    runbook_url: docs/administrators/alerts.md#watchkeepfieldfight

- alert: WatchkeepKeyTriggersItself
  expr: |
    sum by (cluster, namespace, job, pod, controller) (rate(watchkeep_self_triggered_syncs_total{job=~"JOB"}[5m])) > 0
  for: 15m
  labels:
    severity: warning
  annotations:
    summary: "{{ $labels.controller }} keeps writing an object that never comes out right."
    runbook_url: docs/administrators/alerts.md#watchkeepkeytriggersitself

# Such a Pod is Ready, so the usual alerts on Pods stay quiet.
- alert: WatchkeepReadyOnlyForWebhooks
  expr: |
    max by (cluster, namespace, job, pod) (watchkeep_webhook_replica_degraded{job=~"JOB"}) > 0
  for: 10m
  labels:
    severity: warning
  annotations:
    summary: "A replica serves its webhooks, but its controllers may not work."
    runbook_url: docs/administrators/alerts.md#watchkeepreadyonlyforwebhooks

- alert: WatchkeepLogLinesDropped
  expr: |
    sum by (cluster, namespace, job, pod) (increase(watchkeep_log_lines_dropped_total{job=~"JOB"}[15m])) > 0
  labels:
    severity: warning
  annotations:
    summary: "Log lines are being lost."
    runbook_url: docs/administrators/alerts.md#watchkeeploglinesdropped

- alert: WatchkeepStorageMigrationBlocked
  expr: |
    max by (cluster, namespace, job, crd) (watchkeep_storage_migration_blocked{job=~"JOB"}) > 0
  for: 15m
  labels:
    severity: warning
  annotations:
    summary: "An old version of {{ $labels.crd }} cannot be retired."
    runbook_url: docs/administrators/alerts.md#watchkeepstoragemigrationblocked
