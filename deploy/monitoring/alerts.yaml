# Each runbook_url is a path in the repository; docs/administrators/alerts.md says how to make it a URL of yours.
# After a change, run ./test-alerts.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: watchkeep
spec:
  groups:
    - name: watchkeep
      # Kubernetes' own components use the same metric names, hence the job in every selector.
      # Every rule groups by `cluster`, so that clusters which share a metrics store do not hide each other's faults.
      rules:
        - alert: WatchkeepKeyDropped
          expr: |
            sum by (cluster, namespace, job, pod, controller) (increase(workqueue_drops_total{job=~"watchkeep.*"}[1h])) > 0
          labels:
            severity: critical
          annotations:
            summary: "{{ $labels.controller }} gave up on a key after its last retry."
            runbook_url: docs/administrators/alerts.md#watchkeepkeydropped

        - alert: WatchkeepQueueGrowing
          expr: |
            sum by (cluster, namespace, job, pod, controller) (workqueue_depth{job=~"watchkeep.*"}) > 50
            and
            sum by (cluster, namespace, job, pod, controller) (delta(workqueue_depth{job=~"watchkeep.*"}[10m])) > 0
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
            sum by (cluster, namespace, job, pod, controller) (rate(controller_runtime_reconcile_errors_total{job=~"watchkeep.*"}[20m]))
              / sum by (cluster, namespace, job, pod, controller) (rate(controller_runtime_reconcile_total{job=~"watchkeep.*"}[20m])) > 0.5
            or
            sum by (cluster, namespace, job, pod, controller) (rate(controller_runtime_reconcile_errors_total{job=~"watchkeep.*"}[5m])) > 0.1
          for: 30m
          labels:
            severity: warning
          annotations:
            summary: "{{ $labels.controller }} has been failing and retrying for half an hour."
            runbook_url: docs/administrators/alerts.md#watchkeepretriessustained

        # --sync-timeout cancels a sync that waits, so only one that blocks its thread grows old.
        - alert: WatchkeepWorkerStuck
          expr: |
            max by (cluster, namespace, job, pod, controller) (workqueue_longest_running_processor_seconds{job=~"watchkeep.*"}) > 300
            or
            sum by (cluster, namespace, job, pod, controller) (increase(controller_runtime_reconcile_timeouts_total{job=~"watchkeep.*"}[15m])) > 2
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
          annotations:
            summary: "Listing or watching {{ $labels.resource }} fails."
            runbook_url: docs/administrators/alerts.md#watchkeepinformerfailing

        # A healthy watch on a quiet kind hears nothing until it is renewed, after 10 minutes at most.
        - alert: WatchkeepInformerStale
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
          annotations:
            summary: "The cache of {{ $labels.resource }} may be out of date."
            runbook_url: docs/administrators/alerts.md#watchkeepinformerstale

        # Every replica sees the same objects, so this one is not per Pod.
        - alert: WatchkeepUndecodableObjects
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
          annotations:
            summary: "Some {{ $labels.resource }} cannot be read, and are not being served."
            runbook_url: docs/administrators/alerts.md#watchkeepundecodableobjects

        # Three cases: every replica is a standby; no replica can be scraped any more; Prometheus has no target at all.
        - alert: WatchkeepNoLeader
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
          annotations:
            summary: "No replica is known to lead, so nothing is being synced."
            runbook_url: docs/administrators/alerts.md#watchkeepnoleader

        - alert: WatchkeepPartitionsUnserved
          expr: |
            max by (cluster, namespace, job) (watchkeep_partitions_unserved{job=~"watchkeep.*"}) > 0
          for: 3m
          labels:
            severity: critical
          annotations:
            summary: "Some partitions have no replica, so their keys are not synced."
            runbook_url: docs/administrators/alerts.md#watchkeeppartitionsunserved

        - alert: WatchkeepPartitionsDisagreement
          expr: |
            max by (cluster, namespace, job) (watchkeep_partitions_disagreement{job=~"watchkeep.*"}) > 0
          for: 30m
          labels:
            severity: warning
          annotations:
            summary: "A replica's settings differ from the leader's, so it serves nothing."
            runbook_url: docs/administrators/alerts.md#watchkeeppartitionsdisagreement

        - alert: WatchkeepInformerPanicked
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
          annotations:
            summary: "Code that handles {{ $labels.resource }} panicked, so a change may have been missed."
            runbook_url: docs/administrators/alerts.md#watchkeepinformerpanicked

        - alert: WatchkeepKeyTriggersItself
          expr: |
            sum by (cluster, namespace, job, pod, controller) (rate(watchkeep_self_triggered_syncs_total{job=~"watchkeep.*"}[5m])) > 0
          for: 15m
          labels:
            severity: warning
          annotations:
            summary: "{{ $labels.controller }} keeps writing an object that never comes out right."
            runbook_url: docs/administrators/alerts.md#watchkeepkeytriggersitself

        # Such a Pod is Ready, so the usual alerts on Pods stay quiet.
        - alert: WatchkeepReadyOnlyForWebhooks
          expr: |
            max by (cluster, namespace, job, pod) (watchkeep_webhook_replica_degraded{job=~"watchkeep.*"}) > 0
          for: 10m
          labels:
            severity: warning
          annotations:
            summary: "A replica serves its webhooks, but its controllers may not work."
            runbook_url: docs/administrators/alerts.md#watchkeepreadyonlyforwebhooks

        - alert: WatchkeepLogLinesDropped
          expr: |
            sum by (cluster, namespace, job, pod) (increase(watchkeep_log_lines_dropped_total{job=~"watchkeep.*"}[15m])) > 0
          labels:
            severity: warning
          annotations:
            summary: "Log lines are being lost."
            runbook_url: docs/administrators/alerts.md#watchkeeploglinesdropped

        # The remaining alerts are about outcomes, which any replica may report.
        # A standby reports a heartbeat time of 0. So does a new leader, and `for` gives it time to send its first.
        - alert: WatchkeepAgentNoHeartbeat
          expr: |
            time() - max by (cluster, namespace, job) (watchkeep_agent_last_heartbeat_timestamp_seconds{job=~"watchkeep.*"}) > 120
          for: 3m
          labels:
            severity: critical
          annotations:
            summary: "The admin cluster gets no heartbeat from this one."
            runbook_url: docs/administrators/alerts.md#watchkeepagentnoheartbeat

        - alert: WatchkeepWatchersInError
          expr: |
            max by (cluster, namespace, job) (watchkeep_watchers{job=~"watchkeep.*", state="Error"}) > 0
          for: 15m
          labels:
            severity: warning
          annotations:
            summary: "Some Watchers are in Error, so their routes are missing or out of date."
            runbook_url: docs/administrators/alerts.md#watchkeepwatchersinerror

        # The data plane gates wait for a rollout that a person starts.
        - alert: WatchkeepOpenStackUpdateStuck
          expr: |
            max by (cluster, namespace, job, gate) (watchkeep_openstack_update_waiting_seconds{job=~"watchkeep.*", gate!~".*Dataplane"}) > 2 * 3600
            or
            max by (cluster, namespace, job, gate) (watchkeep_openstack_update_waiting_seconds{job=~"watchkeep.*", gate=~".*Dataplane"}) > 24 * 3600
          for: 5m
          labels:
            severity: warning
          annotations:
            summary: "An OpenStack update is stuck at {{ $labels.gate }}."
            runbook_url: docs/administrators/alerts.md#watchkeepopenstackupdatestuck

        - alert: WatchkeepKlusterletUnavailable
          expr: |
            max by (cluster, namespace, job) (watchkeep_klusterlets{job=~"watchkeep.*", available=~"False|Unknown"}) > 0
          for: 15m
          labels:
            severity: warning
          annotations:
            summary: "Some Klusterlets are not known to be available."
            runbook_url: docs/administrators/alerts.md#watchkeepklusterletunavailable

        - alert: WatchkeepKlusterletModeUnsupported
          expr: |
            max by (cluster, namespace, job) (watchkeep_klusterlets{job=~"watchkeep.*", available="Unsupported"}) > 0
          for: 15m
          labels:
            severity: warning
          annotations:
            summary: "Some Klusterlets have an unknown mode, so their status is not kept current."
            runbook_url: docs/administrators/alerts.md#watchkeepklusterletmodeunsupported

        - alert: WatchkeepVersionRefused
          expr: |
            max by (cluster, namespace, job) (watchkeep_cluster_operator_version_refused{job=~"watchkeep.*"}) > 0
          for: 5m
          labels:
            severity: warning
          annotations:
            summary: "The version file is unusable, so the ClusterOperator keeps its last good version."
            runbook_url: docs/administrators/alerts.md#watchkeepversionrefused
