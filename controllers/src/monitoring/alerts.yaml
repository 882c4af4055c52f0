# The controllers' outcomes, which any replica may report. After a change, run deploy/update-roles and deploy/monitoring/test-alerts.

# A standby reports a heartbeat time of 0. So does a new leader, and `for` gives it time to send its first.
- alert: WatchkeepAgentNoHeartbeat
  expr: |
    time() - max by (cluster, namespace, job) (watchkeep_agent_last_heartbeat_timestamp_seconds{job=~"JOB"}) > 120
  for: 3m
  labels:
    severity: critical
  annotations:
    summary: "The admin cluster gets no heartbeat from this one."
    runbook_url: docs/administrators/alerts.md#watchkeepagentnoheartbeat

- alert: WatchkeepWatchersInError
  expr: |
    max by (cluster, namespace, job) (watchkeep_watchers{job=~"JOB", state="Error"}) > 0
  for: 15m
  labels:
    severity: warning
  annotations:
    summary: "Some Watchers are in Error, so their routes are missing or out of date."
    runbook_url: docs/administrators/alerts.md#watchkeepwatchersinerror

# The data plane gates wait for a rollout that a person starts.
- alert: WatchkeepOpenStackUpdateStuck
  expr: |
    max by (cluster, namespace, job, gate) (watchkeep_openstack_update_waiting_seconds{job=~"JOB", gate!~".*Dataplane"}) > 2 * 3600
    or
    max by (cluster, namespace, job, gate) (watchkeep_openstack_update_waiting_seconds{job=~"JOB", gate=~".*Dataplane"}) > 24 * 3600
  for: 5m
  labels:
    severity: warning
  annotations:
    summary: "An OpenStack update is stuck at {{ $labels.gate }}."
    runbook_url: docs/administrators/alerts.md#watchkeepopenstackupdatestuck

- alert: WatchkeepKlusterletUnavailable
  expr: |
    max by (cluster, namespace, job) (watchkeep_klusterlets{job=~"JOB", available=~"False|Unknown"}) > 0
  for: 15m
  labels:
    severity: warning
  annotations:
    summary: "Some Klusterlets are not known to be available."
    runbook_url: docs/administrators/alerts.md#watchkeepklusterletunavailable

- alert: WatchkeepKlusterletModeUnsupported
  expr: |
    max by (cluster, namespace, job) (watchkeep_klusterlets{job=~"JOB", available="Unsupported"}) > 0
  for: 15m
  labels:
    severity: warning
  annotations:
    summary: "Some Klusterlets have an unknown mode, so their status is not kept current."
    runbook_url: docs/administrators/alerts.md#watchkeepklusterletmodeunsupported

- alert: WatchkeepVersionRefused
  expr: |
    max by (cluster, namespace, job) (watchkeep_cluster_operator_version_refused{job=~"JOB"}) > 0
  for: 5m
  labels:
    severity: warning
  annotations:
    summary: "The version file is unusable, so the ClusterOperator keeps its last good version."
    runbook_url: docs/administrators/alerts.md#watchkeepversionrefused
