# docs/operating.md says what to do about each. After a change, run ./test-alerts.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: watchkeep
spec:
  groups:
    - name: watchkeep
      # Kubernetes' own components use the same metric names, hence the job in every selector.
      rules:
        - alert: WatchkeepKeyDropped
          expr: |
            sum by (namespace, job, pod, controller) (increase(workqueue_drops_total{job=~"watchkeep.*"}[1h])) > 0
          labels:
            severity: critical
          annotations:
            summary: "{{ $labels.controller }} gave up on a key after its last retry."

        - alert: WatchkeepQueueGrowing
          expr: |
            sum by (namespace, job, pod, controller) (workqueue_depth{job=~"watchkeep.*"}) > 50
            and
            sum by (namespace, job, pod, controller) (delta(workqueue_depth{job=~"watchkeep.*"}[10m])) > 0
          for: 15m
          labels:
            severity: warning
          annotations:
            summary: "{{ $labels.controller }} gets work faster than it finishes it."

        # Failures, because workqueue_retries_total also counts a healthy controller's timed checks.
        # The window outlasts the longest default backoff, 1000 s. The second half sees one key
        # that fails quickly among many that succeed.
        - alert: WatchkeepRetriesSustained
          expr: |
            sum by (namespace, job, pod, controller) (rate(controller_runtime_reconcile_errors_total{job=~"watchkeep.*"}[20m]))
              / sum by (namespace, job, pod, controller) (rate(controller_runtime_reconcile_total{job=~"watchkeep.*"}[20m])) > 0.5
            or
            sum by (namespace, job, pod, controller) (rate(controller_runtime_reconcile_errors_total{job=~"watchkeep.*"}[5m])) > 0.1
          for: 30m
          labels:
            severity: warning
          annotations:
            summary: "{{ $labels.controller }} has been failing and retrying for half an hour."

        # --sync-timeout cancels a sync that waits, so only one that blocks its thread grows old.
        - alert: WatchkeepWorkerStuck
          expr: |
            max by (namespace, job, pod, controller) (workqueue_longest_running_processor_seconds{job=~"watchkeep.*"}) > 300
            or
            sum by (namespace, job, pod, controller) (increase(controller_runtime_reconcile_timeouts_total{job=~"watchkeep.*"}[15m])) > 2
          for: 1m
          labels:
            severity: warning
          annotations:
            summary: "{{ $labels.controller }} has syncs that do not finish."

        - alert: WatchkeepInformerFailing
          expr: |
            max by (namespace, job, pod, cluster, resource) (watchkeep_informer_failing_watches{job=~"watchkeep.*"}) > 0
          for: 10m
          labels:
            severity: warning
          annotations:
            summary: "Listing or watching {{ $labels.resource }} fails."

        # A healthy watch on a quiet kind hears nothing until it is renewed, after 10 minutes at most.
        - alert: WatchkeepInformerStale
          expr: |
            max by (namespace, job, pod, cluster, resource) (watchkeep_informer_seconds_since_last_contact{job=~"watchkeep.*"}) > 900
            unless
            max by (namespace, job, pod, cluster, resource) (watchkeep_informer_failing_watches{job=~"watchkeep.*"}) > 0
          for: 5m
          labels:
            severity: warning
          annotations:
            summary: "The cache of {{ $labels.resource }} may be out of date."

        # Every replica sees the same objects, so this one is not per Pod.
        - alert: WatchkeepUndecodableObjects
          expr: |
            max by (namespace, job, cluster, resource) (watchkeep_informer_undecodable_objects{job=~"watchkeep.*"}) > 0
          for: 5m
          labels:
            severity: warning
          annotations:
            summary: "Some {{ $labels.resource }} cannot be read, and are not being served."

        # All stand by; or none answers, or is left; or Prometheus finds no target at all.
        - alert: WatchkeepNoLeader
          expr: |
            max by (namespace, job) (leader_election_master_status{job=~"watchkeep.*"}) == 0
            or
            (
              max by (namespace, job) (last_over_time(up{job=~"watchkeep.*"}[1h]))
              unless
              max by (namespace, job) (up{job=~"watchkeep.*"}) == 1
            )
            or
            (absent(up{job=~"watchkeep.*"}) and absent_over_time(up{job=~"watchkeep.*"}[50m]))
          for: 3m
          labels:
            severity: critical
          annotations:
            summary: "No replica is known to lead, so nothing is being synced."
