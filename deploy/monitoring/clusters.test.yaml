# Two clusters in one metrics store, with the same namespace, job and Pod name. ./test-alerts runs this once for each way
# of attaching `cluster`. It replaces EAST and WEST with a Pod's labels, and EAST_LOCAL, EAST_ADMIN and WEST_LOCAL with
# the labels of that Pod's informers on its own cluster or on the admin cluster.
rule_files: [rules.yaml, panels.yaml]
evaluation_interval: 1m
tests:
  - name: A healthy cluster neither hides the faults of another nor is blamed for them
    interval: 1m
    input_series:
      - series: up{EAST}
        values: 1x40
      - series: up{WEST}
        values: 1x40
      - series: workqueue_drops_total{EAST, controller="c"}
        values: 0 1x40
      - series: workqueue_drops_total{WEST, controller="c"}
        values: 0x40
      - series: workqueue_depth{EAST, controller="c"}
        values: 100+2x40
      - series: workqueue_depth{WEST, controller="c"}
        values: 5000-100x40
      - series: controller_runtime_reconcile_errors_total{EAST, controller="c"}
        values: 0+1x40
      - series: controller_runtime_reconcile_errors_total{WEST, controller="c"}
        values: 0x40
      - series: controller_runtime_reconcile_total{EAST, controller="c"}
        values: 0+1x40
      - series: controller_runtime_reconcile_total{WEST, controller="c"}
        values: 0+100x40
      - series: workqueue_longest_running_processor_seconds{EAST, controller="c"}
        values: 0+60x40
      - series: workqueue_longest_running_processor_seconds{WEST, controller="c"}
        values: 0x40
      - series: leader_election_master_status{EAST}
        values: 0x40
      - series: leader_election_master_status{WEST}
        values: 1x40
      - series: watchkeep_scopes{EAST, set="clusters", state="failed"}
        values: 1x40
      - series: watchkeep_scopes{WEST, set="clusters", state="failed"}
        values: 0x40
      - series: watchkeep_storage_migration_blocked{EAST, crd="sites.example.com"}
        values: 1x40
      - series: watchkeep_storage_migration_blocked{WEST, crd="sites.example.com"}
        values: 0x40
      - series: watchkeep_partitions_disagreement{EAST}
        values: 1x40
      - series: watchkeep_partitions_disagreement{WEST}
        values: 0x40
      - series: watchkeep_partitions_unserved{EAST}
        values: 1x40
      - series: watchkeep_partitions_unserved{WEST}
        values: 0x40
      - series: watchkeep_self_triggered_syncs_total{EAST, controller="c"}
        values: 0+120x40
      - series: watchkeep_self_triggered_syncs_total{WEST, controller="c"}
        values: 0x40
      - series: watchkeep_objects{EAST, controller="c", kind="Site", condition="Stalled"}
        values: 1x40
      - series: watchkeep_objects{WEST, controller="c", kind="Site", condition="Stalled"}
        values: 0x40
      - series: watchkeep_fight_repairs_total{EAST, controller="c", field="spec.replicas", manager="hpa"}
        values: 0+20x40
      - series: watchkeep_fight_repairs_total{WEST, controller="c", field="spec.replicas", manager="hpa"}
        values: 5x40
      - series: watchkeep_webhook_replica_degraded{EAST}
        values: 1x40
      - series: watchkeep_webhook_replica_degraded{WEST}
        values: 0x40
      - series: watchkeep_log_lines_dropped_total{EAST}
        values: 0+1x40
      - series: watchkeep_log_lines_dropped_total{WEST}
        values: 0x40
      - series: watchkeep_agent_last_heartbeat_timestamp_seconds{EAST}
        values: 0x40
      - series: watchkeep_agent_last_heartbeat_timestamp_seconds{WEST}
        values: 0+60x40
      - series: watchkeep_watchers{EAST, state="Error"}
        values: 1x40
      - series: watchkeep_watchers{WEST, state="Error"}
        values: 0x40
      - series: watchkeep_openstack_update_waiting_seconds{EAST, gate="G"}
        values: 7200+60x40
      - series: watchkeep_openstack_update_waiting_seconds{WEST, gate="G"}
        values: 0x40
      - series: watchkeep_klusterlets{EAST, available="False"}
        values: 1x40
      - series: watchkeep_klusterlets{WEST, available="False"}
        values: 0x40
      - series: watchkeep_klusterlets{EAST, available="Unsupported"}
        values: 1x40
      - series: watchkeep_klusterlets{WEST, available="Unsupported"}
        values: 0x40
      - series: watchkeep_cluster_operator_version_refused{EAST}
        values: 1x40
      - series: watchkeep_cluster_operator_version_refused{WEST}
        values: 0x40
    alert_rule_test:
      - alertname: WatchkeepKeyDropped
        eval_time: 35m
        exp_alerts:
          - exp_labels: {cluster: east, namespace: ns, job: watchkeep-a, pod: p, controller: c, severity: critical}
            exp_annotations:
              summary: "c gave up on a key after its last retry."
              runbook_url: docs/administrators/alerts.md#watchkeepkeydropped
      - alertname: WatchkeepQueueGrowing
        eval_time: 35m
        exp_alerts:
          - exp_labels: {cluster: east, namespace: ns, job: watchkeep-a, pod: p, controller: c, severity: warning}
            exp_annotations:
              summary: "c gets work faster than it finishes it."
              runbook_url: docs/administrators/alerts.md#watchkeepqueuegrowing
      - alertname: WatchkeepRetriesSustained
        eval_time: 35m
        exp_alerts:
          - exp_labels: {cluster: east, namespace: ns, job: watchkeep-a, pod: p, controller: c, severity: warning}
            exp_annotations:
              summary: "c has been failing and retrying for half an hour."
              runbook_url: docs/administrators/alerts.md#watchkeepretriessustained
      - alertname: WatchkeepWorkerStuck
        eval_time: 35m
        exp_alerts:
          - exp_labels: {cluster: east, namespace: ns, job: watchkeep-a, pod: p, controller: c, severity: warning}
            exp_annotations:
              summary: "c has syncs that do not finish."
              runbook_url: docs/administrators/alerts.md#watchkeepworkerstuck
      - alertname: WatchkeepNoLeader
        eval_time: 35m
        exp_alerts:
          - exp_labels: {cluster: east, namespace: ns, job: watchkeep-a, severity: critical}
            exp_annotations:
              summary: "No replica is known to lead, so nothing is being synced."
              runbook_url: docs/administrators/alerts.md#watchkeepnoleader
      - alertname: WatchkeepPartitionsUnserved
        eval_time: 35m
        exp_alerts:
          - exp_labels: {cluster: east, namespace: ns, job: watchkeep-a, severity: critical}
            exp_annotations:
              summary: "Some partitions have no replica, so their keys are not synced."
              runbook_url: docs/administrators/alerts.md#watchkeeppartitionsunserved
      - alertname: WatchkeepPartitionsDisagreement
        eval_time: 35m
        exp_alerts:
          - exp_labels: {cluster: east, namespace: ns, job: watchkeep-a, severity: warning}
            exp_annotations:
              summary: "A replica's settings differ from the leader's, so it serves nothing."
              runbook_url: docs/administrators/alerts.md#watchkeeppartitionsdisagreement
      - alertname: WatchkeepScopeFailed
        eval_time: 35m
        exp_alerts:
          - exp_labels: {cluster: east, namespace: ns, job: watchkeep-a, set: clusters, severity: warning}
            exp_annotations:
              summary: "Some scopes of clusters cannot start, so their items are not served."
              runbook_url: docs/administrators/alerts.md#watchkeepscopefailed
      - alertname: WatchkeepStorageMigrationBlocked
        eval_time: 35m
        exp_alerts:
          - exp_labels: {cluster: east, namespace: ns, job: watchkeep-a, crd: sites.example.com, severity: warning}
            exp_annotations:
              summary: "An old version of sites.example.com cannot be retired."
              runbook_url: docs/administrators/alerts.md#watchkeepstoragemigrationblocked
      - alertname: WatchkeepObjectsStalled
        eval_time: 35m
        exp_alerts:
          - exp_labels: {cluster: east, namespace: ns, job: watchkeep-a, controller: c, kind: Site, severity: warning}
            exp_annotations:
              summary: "Some Site will not become ready unless somebody acts."
              runbook_url: docs/administrators/alerts.md#watchkeepobjectsstalled
      - alertname: WatchkeepFieldFight
        eval_time: 35m
        exp_alerts:
          - exp_labels: {cluster: east, namespace: ns, job: watchkeep-a, pod: p, controller: c, field: spec.replicas, manager: hpa, severity: warning}
            exp_annotations:
              summary: "c and hpa keep undoing each other's spec.replicas."
              runbook_url: docs/administrators/alerts.md#watchkeepfieldfight
      - alertname: WatchkeepKeyTriggersItself
        eval_time: 35m
        exp_alerts:
          - exp_labels: {cluster: east, namespace: ns, job: watchkeep-a, pod: p, controller: c, severity: warning}
            exp_annotations:
              summary: "c keeps writing an object that never comes out right."
              runbook_url: docs/administrators/alerts.md#watchkeepkeytriggersitself
      - alertname: WatchkeepReadyOnlyForWebhooks
        eval_time: 35m
        exp_alerts:
          - exp_labels: {cluster: east, namespace: ns, job: watchkeep-a, pod: p, severity: warning}
            exp_annotations:
              summary: "A replica serves its webhooks, but its controllers may not work."
              runbook_url: docs/administrators/alerts.md#watchkeepreadyonlyforwebhooks
      - alertname: WatchkeepLogLinesDropped
        eval_time: 35m
        exp_alerts:
          - exp_labels: {cluster: east, namespace: ns, job: watchkeep-a, pod: p, severity: warning}
            exp_annotations:
              summary: "Log lines are being lost."
              runbook_url: docs/administrators/alerts.md#watchkeeploglinesdropped
      - alertname: WatchkeepAgentNoHeartbeat
        eval_time: 35m
        exp_alerts:
          - exp_labels: {cluster: east, namespace: ns, job: watchkeep-a, severity: critical}
            exp_annotations:
              summary: "The admin cluster gets no heartbeat from this one."
              runbook_url: docs/administrators/alerts.md#watchkeepagentnoheartbeat
      - alertname: WatchkeepWatchersInError
        eval_time: 35m
        exp_alerts:
          - exp_labels: {cluster: east, namespace: ns, job: watchkeep-a, severity: warning}
            exp_annotations:
              summary: "Some Watchers are in Error, so their routes are missing or out of date."
              runbook_url: docs/administrators/alerts.md#watchkeepwatchersinerror
      - alertname: WatchkeepOpenStackUpdateStuck
        eval_time: 35m
        exp_alerts:
          - exp_labels: {cluster: east, namespace: ns, job: watchkeep-a, gate: G, severity: warning}
            exp_annotations:
              summary: "An OpenStack update is stuck at G."
              runbook_url: docs/administrators/alerts.md#watchkeepopenstackupdatestuck
      - alertname: WatchkeepKlusterletUnavailable
        eval_time: 35m
        exp_alerts:
          - exp_labels: {cluster: east, namespace: ns, job: watchkeep-a, severity: warning}
            exp_annotations:
              summary: "Some Klusterlets are not known to be available."
              runbook_url: docs/administrators/alerts.md#watchkeepklusterletunavailable
      - alertname: WatchkeepKlusterletModeUnsupported
        eval_time: 35m
        exp_alerts:
          - exp_labels: {cluster: east, namespace: ns, job: watchkeep-a, severity: warning}
            exp_annotations:
              summary: "Some Klusterlets have an unknown mode, so their status is not kept current."
              runbook_url: docs/administrators/alerts.md#watchkeepklusterletmodeunsupported
      - alertname: WatchkeepVersionRefused
        eval_time: 35m
        exp_alerts:
          - exp_labels: {cluster: east, namespace: ns, job: watchkeep-a, severity: warning}
            exp_annotations:
              summary: "The version file is unusable, so the ClusterOperator keeps its last good version."
              runbook_url: docs/administrators/alerts.md#watchkeepversionrefused

  - name: One cluster loses its Pods while the other has a leader
    interval: 1m
    input_series:
      - series: up{EAST}
        values: 1 stale
      - series: up{WEST}
        values: 1x10
      - series: leader_election_master_status{WEST}
        values: 1x10
    alert_rule_test:
      - alertname: WatchkeepNoLeader
        eval_time: 5m
        exp_alerts:
          - exp_labels: {cluster: east, namespace: ns, job: watchkeep-a, severity: critical}
            exp_annotations:
              summary: "No replica is known to lead, so nothing is being synced."
              runbook_url: docs/administrators/alerts.md#watchkeepnoleader

  - name: An informer alert names the cluster that the Pod runs in, and the one that it watches
    interval: 1m
    input_series:
      - series: up{EAST}
        values: 1x40
      - series: up{WEST}
        values: 1x40
      - series: watchkeep_informer_failing_watches{EAST_LOCAL, resource="pods"}
        values: 0x40
      - series: watchkeep_informer_failing_watches{EAST_ADMIN, resource="pods"}
        values: 1x40
      - series: watchkeep_informer_failing_watches{WEST_LOCAL, resource="pods"}
        values: 1x40
      - series: watchkeep_informer_seconds_since_last_contact{EAST_LOCAL, resource="pods"}
        values: 0+60x40
      - series: watchkeep_informer_seconds_since_last_contact{EAST_ADMIN, resource="pods"}
        values: 0+60x40
      - series: watchkeep_informer_seconds_since_last_contact{WEST_LOCAL, resource="pods"}
        values: 0+60x40
      - series: watchkeep_informer_undecodable_objects{EAST_LOCAL, resource="pods"}
        values: 1x40
      - series: watchkeep_informer_undecodable_objects{EAST_ADMIN, resource="pods"}
        values: 0x40
      - series: watchkeep_informer_undecodable_objects{WEST_LOCAL, resource="pods"}
        values: 1x40
    alert_rule_test:
      - alertname: WatchkeepInformerFailing
        eval_time: 25m
        exp_alerts:
          - exp_labels: {cluster: east, exported_cluster: admin, namespace: ns, job: watchkeep-a, pod: p, resource: pods, severity: warning}
            exp_annotations: &WatchkeepInformerFailing
              summary: "Listing or watching pods fails."
              runbook_url: docs/administrators/alerts.md#watchkeepinformerfailing
          - exp_labels: {cluster: west, exported_cluster: local, namespace: ns, job: watchkeep-a, pod: p, resource: pods, severity: warning}
            exp_annotations: *WatchkeepInformerFailing
      - alertname: WatchkeepInformerStale
        eval_time: 25m
        exp_alerts:
          - exp_labels: {cluster: east, exported_cluster: local, namespace: ns, job: watchkeep-a, pod: p, resource: pods, severity: warning}
            exp_annotations:
              summary: "The cache of pods may be out of date."
              runbook_url: docs/administrators/alerts.md#watchkeepinformerstale
      - alertname: WatchkeepUndecodableObjects
        eval_time: 25m
        exp_alerts:
          - exp_labels: {cluster: east, exported_cluster: local, namespace: ns, job: watchkeep-a, resource: pods, severity: warning}
            exp_annotations: &WatchkeepUndecodableObjects
              summary: "Some pods cannot be read, and are not being served."
              runbook_url: docs/administrators/alerts.md#watchkeepundecodableobjects
          - exp_labels: {cluster: west, exported_cluster: local, namespace: ns, job: watchkeep-a, resource: pods, severity: warning}
            exp_annotations: *WatchkeepUndecodableObjects

  - name: A panic is still reported after its Pod is gone
    interval: 1m
    input_series:
      - series: up{EAST}
        values: 1x5 stale
      - series: up{WEST}
        values: 1x40
      - series: watchkeep_informer_panics_total{EAST_LOCAL, resource="pods"}
        values: 0 1x4 stale
      - series: watchkeep_informer_panics_total{WEST_LOCAL, resource="pods"}
        values: 0x40
    alert_rule_test:
      - alertname: WatchkeepInformerPanicked
        eval_time: 25m
        exp_alerts:
          - exp_labels: {cluster: east, exported_cluster: local, namespace: ns, job: watchkeep-a, pod: p, resource: pods, severity: warning}
            exp_annotations:
              summary: "Code that handles pods panicked, so a change may have been missed."
              runbook_url: docs/administrators/alerts.md#watchkeepinformerpanicked

  # ./test-alerts records each dashboard query as `panel`, and its text as `query`.
  - name: Every dashboard query shows each cluster apart
    interval: 1m
    promql_expr_test:
      - {eval_time: 5m, exp_samples: [], expr: 'query unless on (text) panel{cluster="east"} >= 0'}
      - {eval_time: 5m, exp_samples: [], expr: 'query unless on (text) panel{cluster="west"} >= 0'}
      - {eval_time: 5m, exp_samples: [], expr: 'panel{cluster!~"east|west"}'}
      - {eval_time: 5m, exp_samples: [], expr: 'panel{cluster="west", exported_cluster="admin"}'}
      - eval_time: 5m
        expr: query{text=~".*_informer_.*"} unless on (text) panel{cluster="east", exported_cluster="admin"}
        exp_samples: []
    # ./test-alerts appends the series of each metric that the dashboard uses.
    input_series:
