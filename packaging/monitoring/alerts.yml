# Alert rules for Prometheus. They expect one job for each cluster, with a name that starts with "millrace".
groups:
  - name: millrace-nodes
    rules:
      - alert: MillraceNodeDown
        expr: up{job=~"millrace.*"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} can't be scraped. Check its service, and the scraper's login."
      - alert: MillraceNodeNotServing
        expr: millrace_node_state{state="serving"} == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has not served for 10 minutes. Its log says what it waits for."
      - alert: MillraceNodeRestarting
        expr: changes(process_start_time_seconds{job=~"millrace.*"}[30m]) >= 3
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps restarting. Read the end of each run's log."
      - alert: MillraceShardStalled
        expr: millrace_shard_stalled_seconds > 30
        labels: {severity: critical}
        annotations:
          summary: "Shard {{ $labels.shard }} of {{ $labels.instance }} does not answer. Check the disks."
      - alert: MillraceShardSaturated
        expr: rate(millrace_shard_busy_seconds_total[5m]) > 0.9
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Shard {{ $labels.shard }} of {{ $labels.instance }} fills its core. Add partitions or cores."
      - alert: MillraceConnectionsNearLimit
        expr: sum without (shard) (millrace_shard_connections) > 0.9 * millrace_connections_limit
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} will soon refuse connections. Raise LimitNOFILE or max.connections."
      - alert: MillraceLoginsFailing
        expr: rate(millrace_failed_logins_total[5m]) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Logins keep failing on {{ $labels.instance }}. Its log has the clients' addresses."

  - name: millrace-replication
    rules:
      - alert: MillraceNoActiveController
        expr: max by (job) (millrace_quorum_has_active_controller) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.job }} can't elect leaders or change topics. Start a majority of its controllers."
      - alert: MillraceControllerUnreachable
        expr: max by (job) (millrace_quorum_voters - millrace_quorum_reachable_voters) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A controller of {{ $labels.job }} does not answer. Start it, or remove its vote."
      - alert: MillracePartitionsOffline
        expr: max by (job) (millrace_cluster_offline_partitions) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} partitions of {{ $labels.job }} have no leader. Start their brokers."
      - alert: MillracePartitionsUnderMinIsr
        expr: sum by (job) (millrace_under_min_isr_partitions) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} partitions of {{ $labels.job }} refuse acks=all. Bring their followers back."
      - alert: MillracePartitionsUnderReplicated
        expr: sum by (job) (millrace_under_replicated_partitions) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} partitions of {{ $labels.job }} have a replica out of sync."
      - alert: MillraceIsrFlapping
        expr: rate(millrace_isr_shrinks_total[5m]) > 0
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: "Followers of {{ $labels.instance }} keep falling behind. Check their disks and network."

  - name: millrace-disks
    rules:
      - alert: MillraceLogDirOffline
        expr: millrace_log_dir_state{state="offline"} == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.path }} on {{ $labels.instance }} has failed. Repair it, and restart the broker."
      - alert: MillraceLogDirFull
        expr: millrace_log_dir_state{state="full"} == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.path }} on {{ $labels.instance }} refuses writes. Lower retention, or add space."
      - alert: MillraceLogDirFilling
        expr: >-
          millrace_log_dir_free_bytes < 0.1 * millrace_log_dir_capacity_bytes
          or (
            millrace_log_dir_free_bytes < 0.4 * millrace_log_dir_capacity_bytes
            and predict_linear(millrace_log_dir_free_bytes[1h], 6 * 3600) < 0
          )
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.path }} on {{ $labels.instance }} is nearly full, or will be within 6 hours."

  - name: millrace-clients
    rules:
      - alert: MillraceProduceSlow
        expr: >-
          histogram_quantile(0.99, rate(millrace_request_duration_seconds_bucket{api="Produce"}[5m])) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "One in a hundred produces on {{ $labels.instance }} takes over 0.5 s."
      - alert: MillraceGroupLagging
        # Without the instance, since a group's coordinator may move.
        expr: >-
          max by (job, group, topic) (millrace_group_lag_seconds) > 300
          and on (job, group) millrace_group_members > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Group {{ $labels.group }} is over 5 minutes behind on {{ $labels.topic }}."
      - alert: MillraceGroupStopped
        # One that has been gone for over a day counts as retired.
        expr: >-
          max by (job, group, topic) (millrace_group_lag_seconds) > 300
          unless on (job, group) millrace_group_members > 0
          and on (job, group) max_over_time(millrace_group_members[1d]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Group {{ $labels.group }} has lost its members, and records wait in {{ $labels.topic }}."
