# Scrape workers as the job "freshrec-worker", readers as "freshrec-reader", and `freshrec up` as
# "freshrec". docs/monitoring.md has a runbook entry for each alert, and alerts.test.yml its tests.
groups:
  - name: freshrec-availability
    rules:
      - alert: FreshrecWorkerDown
        # Service discovery drops a stopped target, which then has no `up` series at all.
        expr: >-
          up{job=~"freshrec|freshrec-worker"} == 0 or absent(up{job=~"freshrec|freshrec-worker"})
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: 'Worker {{ or $labels.instance "(any)" }} cannot be scraped.'
          runbook: docs/monitoring.md#freshrecworkerdown

      - alert: FreshrecWorkerStalled
        expr: freshrec_worker_step_age_seconds > 60
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Worker {{ $labels.instance }} has hung for {{ $value | humanizeDuration }}."
          runbook: docs/monitoring.md#freshrecworkerstalled

      - alert: FreshrecWorkerBlocked
        expr: freshrec_worker_status{status=~"log_outage|store_outage"} == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Worker {{ $labels.instance }} cannot work: {{ $labels.status }}."
          runbook: docs/monitoring.md#freshrecworkerblocked

      - alert: FreshrecWorkerNotReady
        expr: freshrec_worker_ready == 0
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: "Worker {{ $labels.instance }} has not been ready for 20 minutes."
          runbook: docs/monitoring.md#freshrecworkernotready

      - alert: FreshrecShardMissing
        expr: max by (job, namespace) (freshrec_worker_missing_shards) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} of the shards have no worker, so their users' lists stand still."
          runbook: docs/monitoring.md#freshrecshardmissing

      - alert: FreshrecMergesStuck
        expr: freshrec_worker_merge_wait_seconds > 300
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has awaited a merged history for {{ $value | humanizeDuration }}."
          runbook: docs/monitoring.md#freshrecmergesstuck

      - alert: FreshrecReaderDown
        expr: up{job="freshrec-reader"} == 0 or freshrec_reader_store_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Reader {{ $labels.instance }} is down or cannot reach Redis."
          runbook: docs/monitoring.md#freshrecreaderdown

      - alert: FreshrecReaderErrors
        expr: >-
          sum without (status) (rate(freshrec_reader_requests_total{route=~"/v1/.+", status=~"5.."}[5m]))
          / sum without (status) (rate(freshrec_reader_requests_total[5m])) > 0.01
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of {{ $labels.route }} fails on {{ $labels.instance }}."
          runbook: docs/monitoring.md#freshrecreadererrors

  - name: freshrec-freshness
    rules:
      - alert: FreshrecNothingPublished
        expr: time() - max by (job, namespace) (freshrec_reader_published_timestamp_seconds > 0) > 120
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "No worker has published for {{ $value | humanizeDuration }}."
          runbook: docs/monitoring.md#freshrecnothingpublished

      - alert: FreshrecLagging
        expr: freshrec_worker_lag_seconds > 30
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Worker {{ $labels.instance }} is {{ $value | humanizeDuration }} behind the log."
          runbook: docs/monitoring.md#freshreclagging

      - alert: FreshrecSlowLists
        expr: histogram_quantile(0.99, rate(freshrec_worker_event_to_list_seconds_bucket[5m])) > 10
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Events take {{ $value | humanizeDuration }} to show (p99) on {{ $labels.instance }}."
          runbook: docs/monitoring.md#freshrecslowlists

      - alert: FreshrecStaleLists
        expr: freshrec_worker_oldest_list_age_seconds > freshrec_worker_refresh_period_seconds
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Some lists of {{ $labels.instance }} are {{ $value | humanizeDuration }} old."
          runbook: docs/monitoring.md#freshrecstalelists

  # Every worker learns every event, so these take the largest count rather than the sum.
  - name: freshrec-quality
    rules:
      - record: freshrec:rejections:rate5m
        expr: max by (job, namespace) (sum without (reason) (rate(freshrec_worker_rejections_total[5m])))
      - record: freshrec:messages:rate5m
        expr: >-
          freshrec:rejections:rate5m + max by (job, namespace) (
            rate(freshrec_worker_events_total[5m]) + rate(freshrec_worker_operations_total[5m]))
      - record: freshrec:judged_events:rate5m
        expr: max by (job, namespace) (rate(freshrec_worker_judged_events_total[5m]))
      - record: freshrec:blend_hits:rate5m
        expr: max by (job, namespace) (rate(freshrec_worker_hits_total{method="blend"}[5m]))
      - record: freshrec:ratings:rate5m
        expr: max by (job, namespace) (rate(freshrec_worker_ratings_total[5m]))
      - record: freshrec:rating_squared_error:rate5m
        expr: max by (job, namespace) (rate(freshrec_worker_rating_squared_error_total[5m]))

      - alert: FreshrecRisingRejections
        # Over 1% of messages, at least five in five minutes, and twice the usual share.
        expr: >-
          freshrec:rejections:rate5m / freshrec:messages:rate5m > 0.01
          and freshrec:rejections:rate5m * 300 >= 5
          unless freshrec:rejections:rate5m / freshrec:messages:rate5m
            < 2 * avg_over_time(freshrec:rejections:rate5m[1d] offset 1h)
                / avg_over_time(freshrec:messages:rate5m[1d] offset 1h)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Workers set aside {{ $value | humanizePercentage }} of messages."
          runbook: docs/monitoring.md#freshrecrisingrejections

      - alert: FreshrecSourceRejected
        expr: max by (job, namespace, topic) (freshrec_worker_source_failing) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Nearly all messages of the source topic {{ $labels.topic }} are rejected."
          runbook: docs/monitoring.md#freshrecsourcerejected

      - alert: FreshrecRefusedEvents
        expr: >-
          sum by (job, namespace) (increase(freshrec_reader_refused_events_total[5m])) >= 5
          > 0.01 * sum by (job, namespace) (increase(freshrec_reader_accepted_events_total[5m]))
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Readers refused {{ $value | humanize }} invalid events in five minutes."
          runbook: docs/monitoring.md#freshrecrefusedevents

      # The hits a second that the last hour would have had at the hit rate of the day before it.
      - record: freshrec:expected_blend_hits:rate1h
        expr: >-
          avg_over_time(freshrec:judged_events:rate5m[1h])
          * avg_over_time(freshrec:blend_hits:rate5m[1d] offset 1h)
          / avg_over_time(freshrec:judged_events:rate5m[1d] offset 1h)

      - alert: FreshrecFallingHitRate
        # Of 100 expected hits, 30 are three standard deviations.
        expr: >-
          avg_over_time(freshrec:blend_hits:rate5m[1h]) / freshrec:expected_blend_hits:rate1h < 0.7
          and freshrec:expected_blend_hits:rate1h * 3600 >= 100
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The blend's hit rate is {{ $value | humanizePercentage }} of the last day's."
          runbook: docs/monitoring.md#freshrecfallinghitrate

      - alert: FreshrecRisingRatingError
        expr: >-
          sqrt(avg_over_time(freshrec:rating_squared_error:rate5m[1h])
            / avg_over_time(freshrec:ratings:rate5m[1h]))
          / sqrt(avg_over_time(freshrec:rating_squared_error:rate5m[1d] offset 1h)
            / avg_over_time(freshrec:ratings:rate5m[1d] offset 1h)) > 1.2
          and avg_over_time(freshrec:ratings:rate5m[1h]) * 3600 >= 500
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The RMSE is {{ $value | humanizePercentage }} of the last day's."
          runbook: docs/monitoring.md#freshrecrisingratingerror

  - name: freshrec-state
    rules:
      - alert: FreshrecWorkerMemoryLow
        # Under a fifth is left, or under half, and that goes in a day at the last six hours' pace.
        expr: >-
          freshrec_worker_memory_available_bytes / freshrec_worker_memory_limit_bytes < 0.2
          or (freshrec_worker_memory_available_bytes / freshrec_worker_memory_limit_bytes < 0.5
            and predict_linear(freshrec_worker_memory_available_bytes[6h], 86400) < 0
            and freshrec_worker_ready offset 6h == 1)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Worker {{ $labels.instance }} has {{ $value | humanizePercentage }} of its memory left."
          runbook: docs/monitoring.md#freshrecworkermemorylow

      - record: freshrec:redis_memory:ratio
        expr: >-
          max by (job, namespace) (
            freshrec_worker_redis_memory_bytes / freshrec_worker_redis_memory_limit_bytes)

      - alert: FreshrecRedisMemoryLow
        expr: >-
          freshrec:redis_memory:ratio > 0.8
          or (freshrec:redis_memory:ratio > 0.5
            and predict_linear(freshrec:redis_memory:ratio[6h], 86400) > 1
            and freshrec:redis_memory:ratio offset 6h > 0.1)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Redis uses {{ $value | humanizePercentage }} of the memory that it may."
          runbook: docs/monitoring.md#freshrecredismemorylow

      - alert: FreshrecSnapshotsFailing
        # The second part catches a snapshot that hangs and so never fails.
        expr: >-
          freshrec_worker_snapshot_failures > 0
          or freshrec_worker_unsaved_seconds > 3 * freshrec_worker_snapshot_period_seconds
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "Worker {{ $labels.instance }} is not saving snapshots."
          runbook: docs/monitoring.md#freshrecsnapshotsfailing

      - alert: FreshrecRetrainFailed
        expr: freshrec_worker_retrain_failed == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The last retrain of {{ $labels.instance }} failed."
          runbook: docs/monitoring.md#freshrecretrainfailed

      - alert: FreshrecErasureOverdue
        expr: freshrec_worker_erasure_overdue == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} or Redis holds a forgotten user past erasure_period."
          runbook: docs/monitoring.md#freshrecerasureoverdue
