# Written by deploy/update-roles.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  labels:
    app.kubernetes.io/name: watchkeep
  name: watchkeep
  namespace: watchkeep
spec:
  groups:
  - name: watchkeep
    rules:
    - alert: WatchkeepKeyDropped
      annotations:
        runbook_url: docs/administrators/alerts.md#watchkeepkeydropped
        summary: "{{ $labels.controller }} gave up on a key after its last retry."
      expr: |
        sum by (cluster, namespace, job, pod, controller) (increase(workqueue_drops_total{job=~"watchkeep.*"}[1h])) > 0
      labels:
        severity: critical
    - alert: WatchkeepQueueGrowing
      annotations:
        runbook_url: docs/administrators/alerts.md#watchkeepqueuegrowing
        summary: "{{ $labels.controller }} gets work faster than it finishes it."
      expr: |
        sum by (cluster, namespace, job, pod, controller) (workqueue_depth{job=~"watchkeep.*"}) > 50
        and
        sum by (cluster, namespace, job, pod, controller) (delta(workqueue_depth{job=~"watchkeep.*"}[10m])) > 0
      for: 15m
      labels:
        severity: warning
    - alert: WatchkeepRetriesSustained
      annotations:
        runbook_url: docs/administrators/alerts.md#watchkeepretriessustained
        summary: "{{ $labels.controller }} has been failing and retrying for half an hour."
      expr: |
        sum by (cluster, namespace, job, pod, controller) (rate(controller_runtime_reconcile_errors_total{job=~"watchkeep.*"}[20m]))
          / sum by (cluster, namespace, job, pod, controller) (rate(controller_runtime_reconcile_total{job=~"watchkeep.*"}[20m])) > 0.5
        or
        sum by (cluster, namespace, job, pod, controller) (rate(controller_runtime_reconcile_errors_total{job=~"watchkeep.*"}[5m])) > 0.1
      for: 30m
      labels:
        severity: warning
    - alert: WatchkeepWorkerStuck
      annotations:
        runbook_url: docs/administrators/alerts.md#watchkeepworkerstuck
        summary: "{{ $labels.controller }} has syncs that do not finish."
      expr: |
        max by (cluster, namespace, job, pod, controller) (workqueue_longest_running_processor_seconds{job=~"watchkeep.*"}) > 300
        or
        sum by (cluster, namespace, job, pod, controller) (increase(controller_runtime_reconcile_timeouts_total{job=~"watchkeep.*"}[15m])) > 2
      for: 1m
      labels:
        severity: warning
    - alert: WatchkeepInformerFailing
      annotations:
        runbook_url: docs/administrators/alerts.md#watchkeepinformerfailing
        summary: Listing or watching {{ $labels.resource }} fails.
      expr: |
        max by (cluster, exported_cluster, namespace, job, pod, resource) (
          watchkeep_informer_failing_watches{job=~"watchkeep.*"} and on (cluster, pod, instance) up{job=~"watchkeep.*"}
          or
          label_replace(
            watchkeep_informer_failing_watches{job=~"watchkeep.*"} unless on (cluster, pod, instance) up{job=~"watchkeep.*"},
            "exported_cluster", "$1", "cluster", "(.*)"
          ) * on (pod, instance) group_left (cluster) topk by (pod, instance) (1, up{job=~"watchkeep.*"})
        ) > 0
      for: 10m
      labels:
        severity: warning
    - alert: WatchkeepInformerStale
      annotations:
        runbook_url: docs/administrators/alerts.md#watchkeepinformerstale
        summary: The cache of {{ $labels.resource }} may be out of date.
      expr: |
        max by (cluster, exported_cluster, namespace, job, pod, resource) (
          (watchkeep_informer_seconds_since_last_contact{job=~"watchkeep.*"} unless watchkeep_informer_failing_watches > 0)
            and on (cluster, pod, instance) up{job=~"watchkeep.*"}
          or
          label_replace(
            (watchkeep_informer_seconds_since_last_contact{job=~"watchkeep.*"} unless watchkeep_informer_failing_watches > 0)
              unless on (cluster, pod, instance) up{job=~"watchkeep.*"},
            "exported_cluster", "$1", "cluster", "(.*)"
          ) * on (pod, instance) group_left (cluster) topk by (pod, instance) (1, up{job=~"watchkeep.*"})
        ) > 900
      for: 5m
      labels:
        severity: warning
    - alert: WatchkeepUndecodableObjects
      annotations:
        runbook_url: docs/administrators/alerts.md#watchkeepundecodableobjects
        summary: Some {{ $labels.resource }} cannot be read, and are not being served.
      expr: |
        max by (cluster, exported_cluster, namespace, job, resource) (
          watchkeep_informer_undecodable_objects{job=~"watchkeep.*"} and on (cluster, pod, instance) up{job=~"watchkeep.*"}
          or
          label_replace(
            watchkeep_informer_undecodable_objects{job=~"watchkeep.*"} unless on (cluster, pod, instance) up{job=~"watchkeep.*"},
            "exported_cluster", "$1", "cluster", "(.*)"
          ) * on (pod, instance) group_left (cluster) topk by (pod, instance) (1, up{job=~"watchkeep.*"})
        ) > 0
      for: 5m
      labels:
        severity: warning
    - alert: WatchkeepNoLeader
      annotations:
        runbook_url: docs/administrators/alerts.md#watchkeepnoleader
        summary: No replica is known to lead, so nothing is being synced.
      expr: |
        max by (cluster, namespace, job) (leader_election_master_status{job=~"watchkeep.*"}) == 0
        or
        (
          max by (cluster, namespace, job) (last_over_time(up{job=~"watchkeep.*"}[1h]))
          unless
          max by (cluster, namespace, job) (up{job=~"watchkeep.*"}) == 1
        )
        or
        (absent(up{job=~"watchkeep.*"}) and absent_over_time(up{job=~"watchkeep.*"}[50m]))
      for: 3m
      labels:
        severity: critical
    - alert: WatchkeepPartitionsUnserved
      annotations:
        runbook_url: docs/administrators/alerts.md#watchkeeppartitionsunserved
        summary: Some partitions have no replica, so their keys are not synced.
      expr: |
        max by (cluster, namespace, job) (watchkeep_partitions_unserved{job=~"watchkeep.*"}) > 0
      for: 3m
      labels:
        severity: critical
    - alert: WatchkeepPartitionsDisagreement
      annotations:
        runbook_url: docs/administrators/alerts.md#watchkeeppartitionsdisagreement
        summary: A replica's settings differ from the leader's, so it serves nothing.
      expr: |
        max by (cluster, namespace, job) (watchkeep_partitions_disagreement{job=~"watchkeep.*"}) > 0
      for: 30m
      labels:
        severity: warning
    - alert: WatchkeepScopeFailed
      annotations:
        runbook_url: docs/administrators/alerts.md#watchkeepscopefailed
        summary: Some scopes of {{ $labels.set }} cannot start, so their items are not served.
      expr: |
        max by (cluster, namespace, job, set) (watchkeep_scopes{job=~"watchkeep.*", state="failed"}) > 0
      for: 15m
      labels:
        severity: warning
    - alert: WatchkeepInformerPanicked
      annotations:
        runbook_url: docs/administrators/alerts.md#watchkeepinformerpanicked
        summary: Code that handles {{ $labels.resource }} panicked, so a change may have been missed.
      expr: |
        sum by (cluster, exported_cluster, namespace, job, pod, resource) (
          increase(watchkeep_informer_panics_total{job=~"watchkeep.*"}[1h])
            and on (cluster, pod, instance) present_over_time(up{job=~"watchkeep.*"}[1h])
          or
          label_replace(
            increase(watchkeep_informer_panics_total{job=~"watchkeep.*"}[1h])
              unless on (cluster, pod, instance) present_over_time(up{job=~"watchkeep.*"}[1h]),
            "exported_cluster", "$1", "cluster", "(.*)"
          ) * on (pod, instance) group_left (cluster) topk by (pod, instance) (1, present_over_time(up{job=~"watchkeep.*"}[1h]))
        ) > 0
      labels:
        severity: warning
    - alert: WatchkeepObjectsStalled
      annotations:
        runbook_url: docs/administrators/alerts.md#watchkeepobjectsstalled
        summary: Some {{ $labels.kind }} will not become ready unless somebody acts.
      expr: |
        max by (cluster, namespace, job, controller, kind) (watchkeep_objects{job=~"watchkeep.*", condition="Stalled"}) > 0
      for: 15m
      labels:
        severity: warning
    - alert: WatchkeepFieldFight
      annotations:
        runbook_url: docs/administrators/alerts.md#watchkeepfieldfight
        summary: "{{ $labels.controller }} and {{ $labels.manager }} keep undoing each other's {{ $labels.field }}."
      expr: |
        sum by (cluster, namespace, job, pod, controller, kind, field, manager) (rate(watchkeep_fight_repairs_total{job=~"watchkeep.*"}[5m])) > 0
      for: 10m
      labels:
        severity: warning
    - alert: WatchkeepKeyTriggersItself
      annotations:
        runbook_url: docs/administrators/alerts.md#watchkeepkeytriggersitself
        summary: "{{ $labels.controller }} keeps writing an object that never comes out right."
      expr: |
        sum by (cluster, namespace, job, pod, controller) (rate(watchkeep_self_triggered_syncs_total{job=~"watchkeep.*"}[5m])) > 0
      for: 15m
      labels:
        severity: warning
    - alert: WatchkeepReadyOnlyForWebhooks
      annotations:
        runbook_url: docs/administrators/alerts.md#watchkeepreadyonlyforwebhooks
        summary: A replica serves its webhooks, but its controllers may not work.
      expr: |
        max by (cluster, namespace, job, pod) (watchkeep_webhook_replica_degraded{job=~"watchkeep.*"}) > 0
      for: 10m
      labels:
        severity: warning
    - alert: WatchkeepLogLinesDropped
      annotations:
        runbook_url: docs/administrators/alerts.md#watchkeeploglinesdropped
        summary: Log lines are being lost.
      expr: |
        sum by (cluster, namespace, job, pod) (increase(watchkeep_log_lines_dropped_total{job=~"watchkeep.*"}[15m])) > 0
      labels:
        severity: warning
    - alert: WatchkeepStorageMigrationBlocked
      annotations:
        runbook_url: docs/administrators/alerts.md#watchkeepstoragemigrationblocked
        summary: An old version of {{ $labels.crd }} cannot be retired.
      expr: |
        max by (cluster, namespace, job, crd) (watchkeep_storage_migration_blocked{job=~"watchkeep.*"}) > 0
      for: 15m
      labels:
        severity: warning
    - alert: WatchkeepAgentNoHeartbeat
      annotations:
        runbook_url: docs/administrators/alerts.md#watchkeepagentnoheartbeat
        summary: The admin cluster gets no heartbeat from this one.
      expr: |
        time() - max by (cluster, namespace, job) (watchkeep_agent_last_heartbeat_timestamp_seconds{job=~"watchkeep.*"}) > 120
      for: 3m
      labels:
        severity: critical
    - alert: WatchkeepWatchersInError
      annotations:
        runbook_url: docs/administrators/alerts.md#watchkeepwatchersinerror
        summary: Some Watchers are in Error, so their routes are missing or out of date.
      expr: |
        max by (cluster, namespace, job) (watchkeep_watchers{job=~"watchkeep.*", state="Error"}) > 0
      for: 15m
      labels:
        severity: warning
    - alert: WatchkeepOpenStackUpdateStuck
      annotations:
        runbook_url: docs/administrators/alerts.md#watchkeepopenstackupdatestuck
        summary: An OpenStack update is stuck at {{ $labels.gate }}.
      expr: |
        max by (cluster, namespace, job, gate) (watchkeep_openstack_update_waiting_seconds{job=~"watchkeep.*", gate!~".*Dataplane"}) > 2 * 3600
        or
        max by (cluster, namespace, job, gate) (watchkeep_openstack_update_waiting_seconds{job=~"watchkeep.*", gate=~".*Dataplane"}) > 24 * 3600
      for: 5m
      labels:
        severity: warning
    - alert: WatchkeepKlusterletUnavailable
      annotations:
        runbook_url: docs/administrators/alerts.md#watchkeepklusterletunavailable
        summary: Some Klusterlets are not known to be available.
      expr: |
        max by (cluster, namespace, job) (watchkeep_klusterlets{job=~"watchkeep.*", available=~"False|Unknown"}) > 0
      for: 15m
      labels:
        severity: warning
    - alert: WatchkeepKlusterletModeUnsupported
      annotations:
        runbook_url: docs/administrators/alerts.md#watchkeepklusterletmodeunsupported
        summary: Some Klusterlets have an unknown mode, so their status is not kept current.
      expr: |
        max by (cluster, namespace, job) (watchkeep_klusterlets{job=~"watchkeep.*", available="Unsupported"}) > 0
      for: 15m
      labels:
        severity: warning
    - alert: WatchkeepVersionRefused
      annotations:
        runbook_url: docs/administrators/alerts.md#watchkeepversionrefused
        summary: The version file is unusable, so the ClusterOperator keeps its last good version.
      expr: |
        max by (cluster, namespace, job) (watchkeep_cluster_operator_version_refused{job=~"watchkeep.*"}) > 0
      for: 5m
      labels:
        severity: warning
