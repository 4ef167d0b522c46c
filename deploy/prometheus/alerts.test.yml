# Run with `promtool test rules alerts.test.yml`. Samples are a minute apart, and each check names
# every alert that fires at its time.
rule_files: [alerts.yml]
evaluation_interval: 1m
tests:
  - name: A healthy stack under load raises nothing
    interval: 1m
    input_series:
      - {series: 'up{job="freshrec-worker", instance="w1"}', values: 1x240}
      - {series: 'up{job="freshrec-reader", instance="r1"}', values: 1x240}
      - {series: 'freshrec_worker_step_age_seconds{job="freshrec-worker", instance="w1"}', values: 0.05x240}
      - {series: 'freshrec_worker_ready{job="freshrec-worker", instance="w1"}', values: 1x240}
      - {series: 'freshrec_worker_status{job="freshrec-worker", instance="w1", status="ready"}', values: 1x240}
      - {series: 'freshrec_worker_status{job="freshrec-worker", instance="w1", status="log_outage"}', values: 0x240}
      - {series: 'freshrec_worker_lag_seconds{job="freshrec-worker", instance="w1"}', values: 0.2x240}
      - {series: 'freshrec_worker_event_to_list_seconds_bucket{job="freshrec-worker", instance="w1", le="0.1"}', values: 0+6000x240}
      - {series: 'freshrec_worker_event_to_list_seconds_bucket{job="freshrec-worker", instance="w1", le="60.0"}', values: 0+6000x240}
      - {series: 'freshrec_worker_event_to_list_seconds_bucket{job="freshrec-worker", instance="w1", le="+Inf"}', values: 0+6000x240}
      - {series: 'freshrec_worker_oldest_list_age_seconds{job="freshrec-worker", instance="w1"}', values: 600x240}
      - {series: 'freshrec_worker_refresh_period_seconds{job="freshrec-worker", instance="w1"}', values: 900x240}
      - {series: 'freshrec_worker_events_total{job="freshrec-worker", instance="w1"}', values: 0+6000x240}
      - {series: 'freshrec_worker_operations_total{job="freshrec-worker", instance="w1"}', values: 0+10x240}
      - {series: 'freshrec_worker_rejections_total{job="freshrec-worker", instance="w1", reason="bad_json"}', values: 0+6x240}
      - {series: 'freshrec_worker_judged_events_total{job="freshrec-worker", instance="w1"}', values: 0+600x240}
      - {series: 'freshrec_worker_hits_total{job="freshrec-worker", instance="w1", method="blend"}', values: 0+120x240}
      - {series: 'freshrec_worker_ratings_total{job="freshrec-worker", instance="w1"}', values: 0+1000x240}
      - {series: 'freshrec_worker_rating_squared_error_total{job="freshrec-worker", instance="w1"}', values: 0+800x240}
      - {series: 'freshrec_worker_snapshot_failures{job="freshrec-worker", instance="w1"}', values: 0x240}
      - {series: 'freshrec_worker_unsaved_seconds{job="freshrec-worker", instance="w1"}', values: 290x240}
      - {series: 'freshrec_worker_snapshot_period_seconds{job="freshrec-worker", instance="w1"}', values: 300x240}
      - {series: 'freshrec_worker_retrain_failed{job="freshrec-worker", instance="w1"}', values: 0x240}
      - {series: 'freshrec_worker_source_failing{job="freshrec-worker", instance="w1", topic="orders"}', values: 0x240}
      - {series: 'freshrec_worker_erasure_overdue{job="freshrec-worker", instance="w1"}', values: 0x240}
      - {series: 'freshrec_worker_missing_shards{job="freshrec-worker", instance="w1"}', values: 0x240}
      - {series: 'freshrec_worker_merge_wait_seconds{job="freshrec-worker", instance="w1"}', values: 0x240}
      - {series: 'freshrec_worker_memory_available_bytes{job="freshrec-worker", instance="w1"}', values: 3000000000x240}
      - {series: 'freshrec_worker_memory_limit_bytes{job="freshrec-worker", instance="w1"}', values: 4000000000x240}
      - {series: 'freshrec_worker_redis_memory_bytes{job="freshrec-worker", instance="w1"}', values: 1000000000x240}
      - {series: 'freshrec_worker_redis_memory_limit_bytes{job="freshrec-worker", instance="w1"}', values: 4000000000x240}
      - {series: 'freshrec_reader_store_up{job="freshrec-reader", instance="r1"}', values: 1x240}
      - {series: 'freshrec_reader_published_timestamp_seconds{job="freshrec-reader", instance="r1"}', values: 1+60x240}
      - {series: 'freshrec_reader_requests_total{job="freshrec-reader", instance="r1", route="/v1/recommendations", status="200"}', values: 0+9000x240}
      - {series: 'freshrec_reader_requests_total{job="freshrec-reader", instance="r1", route="/v1/recommendations", status="503"}', values: 0+1x240}
      - {series: 'freshrec_reader_accepted_events_total{job="freshrec-reader", instance="r1"}', values: 0+6000x240}
      - {series: 'freshrec_reader_refused_events_total{job="freshrec-reader", instance="r1", reason="bad_id"}', values: 0+6x240}
    promql_expr_test:
      - {eval_time: 30m, exp_samples: [], expr: &firing 'count by (alertname) (ALERTS{alertstate="firing"})'}
      - {eval_time: 3h, exp_samples: [], expr: *firing }

  - name: An idle stack raises nothing
    interval: 1m
    input_series:
      - {series: 'up{job="freshrec-worker", instance="w1"}', values: 1x240}
      - {series: 'up{job="freshrec-reader", instance="r1"}', values: 1x240}
      - {series: 'freshrec_worker_step_age_seconds{job="freshrec-worker", instance="w1"}', values: 0.05x240}
      - {series: 'freshrec_worker_ready{job="freshrec-worker", instance="w1"}', values: 1x240}
      - {series: 'freshrec_worker_status{job="freshrec-worker", instance="w1", status="ready"}', values: 1x240}
      - {series: 'freshrec_worker_status{job="freshrec-worker", instance="w1", status="log_outage"}', values: 0x240}
      - {series: 'freshrec_worker_lag_seconds{job="freshrec-worker", instance="w1"}', values: 0x240}
      - {series: 'freshrec_worker_event_to_list_seconds_bucket{job="freshrec-worker", instance="w1", le="0.1"}', values: 6000x240}
      - {series: 'freshrec_worker_event_to_list_seconds_bucket{job="freshrec-worker", instance="w1", le="60.0"}', values: 6000x240}
      - {series: 'freshrec_worker_event_to_list_seconds_bucket{job="freshrec-worker", instance="w1", le="+Inf"}', values: 6000x240}
      - {series: 'freshrec_worker_oldest_list_age_seconds{job="freshrec-worker", instance="w1"}', values: 0x240}
      - {series: 'freshrec_worker_refresh_period_seconds{job="freshrec-worker", instance="w1"}', values: 900x240}
      - {series: 'freshrec_worker_events_total{job="freshrec-worker", instance="w1"}', values: 6000x240}
      - {series: 'freshrec_worker_operations_total{job="freshrec-worker", instance="w1"}', values: 10x240}
      - {series: 'freshrec_worker_rejections_total{job="freshrec-worker", instance="w1", reason="bad_json"}', values: 6x240}
      - {series: 'freshrec_worker_judged_events_total{job="freshrec-worker", instance="w1"}', values: 600x240}
      - {series: 'freshrec_worker_hits_total{job="freshrec-worker", instance="w1", method="blend"}', values: 120x240}
      - {series: 'freshrec_worker_ratings_total{job="freshrec-worker", instance="w1"}', values: 1000x240}
      - {series: 'freshrec_worker_rating_squared_error_total{job="freshrec-worker", instance="w1"}', values: 800x240}
      - {series: 'freshrec_worker_snapshot_failures{job="freshrec-worker", instance="w1"}', values: 0x240}
      - {series: 'freshrec_worker_unsaved_seconds{job="freshrec-worker", instance="w1"}', values: 0x240}
      - {series: 'freshrec_worker_snapshot_period_seconds{job="freshrec-worker", instance="w1"}', values: 300x240}
      - {series: 'freshrec_worker_retrain_failed{job="freshrec-worker", instance="w1"}', values: 0x240}
      - {series: 'freshrec_worker_source_failing{job="freshrec-worker", instance="w1", topic="orders"}', values: 0x240}
      - {series: 'freshrec_worker_erasure_overdue{job="freshrec-worker", instance="w1"}', values: 0x240}
      - {series: 'freshrec_worker_missing_shards{job="freshrec-worker", instance="w1"}', values: 0x240}
      - {series: 'freshrec_worker_merge_wait_seconds{job="freshrec-worker", instance="w1"}', values: 0x240}
      - {series: 'freshrec_worker_memory_available_bytes{job="freshrec-worker", instance="w1"}', values: 3000000000x240}
      - {series: 'freshrec_worker_memory_limit_bytes{job="freshrec-worker", instance="w1"}', values: 4000000000x240}
      - {series: 'freshrec_worker_redis_memory_bytes{job="freshrec-worker", instance="w1"}', values: 1000000000x240}
      - {series: 'freshrec_worker_redis_memory_limit_bytes{job="freshrec-worker", instance="w1"}', values: 4000000000x240}
      - {series: 'freshrec_reader_store_up{job="freshrec-reader", instance="r1"}', values: 1x240}
      - {series: 'freshrec_reader_published_timestamp_seconds{job="freshrec-reader", instance="r1"}', values: 1+60x240}
      - {series: 'freshrec_reader_requests_total{job="freshrec-reader", instance="r1", route="/v1/recommendations", status="200"}', values: 9000x240}
      - {series: 'freshrec_reader_requests_total{job="freshrec-reader", instance="r1", route="/v1/recommendations", status="503"}', values: 1x240}
      - {series: 'freshrec_reader_accepted_events_total{job="freshrec-reader", instance="r1"}', values: 6000x240}
      - {series: 'freshrec_reader_refused_events_total{job="freshrec-reader", instance="r1", reason="bad_id"}', values: 6x240}
    promql_expr_test:
      - {eval_time: 30m, exp_samples: [], expr: *firing }
      - {eval_time: 3h, exp_samples: [], expr: *firing }

  - name: One of two workers stops
    interval: 1m
    input_series:
      - {series: 'up{job="freshrec-worker", instance="w1"}', values: 1x240}
      - {series: 'up{job="freshrec-worker", instance="w2"}', values: 1x9 0x10}
    promql_expr_test:
      - {eval_time: 9m, exp_samples: [], expr: *firing }
      - {eval_time: 12m, exp_samples: [{labels: '{alertname="FreshrecWorkerDown"}', value: 1}], expr: *firing }

  - name: The last worker leaves service discovery
    interval: 1m
    input_series:
      - {series: 'up{job="freshrec-worker", instance="w1"}', values: 1x9 stale}
    promql_expr_test:
      - {eval_time: 9m, exp_samples: [], expr: *firing }
      - {eval_time: 12m, exp_samples: [{labels: '{alertname="FreshrecWorkerDown"}', value: 1}], expr: *firing }

  - name: "`freshrec up` stops"
    interval: 1m
    input_series:
      - {series: 'up{job="freshrec", instance="a"}', values: 1x9 0x10}
    promql_expr_test:
      - {eval_time: 9m, exp_samples: [], expr: *firing }
      - {eval_time: 12m, exp_samples: [{labels: '{alertname="FreshrecWorkerDown"}', value: 1}], expr: *firing }

  - name: The loop hangs
    interval: 1m
    input_series:
      - {series: 'up{job="freshrec-worker", instance="w1"}', values: 1x240}
      - {series: 'freshrec_worker_step_age_seconds{job="freshrec-worker", instance="w1"}', values: 0x9 30+60x10}
    promql_expr_test:
      - {eval_time: 10m, exp_samples: [], expr: *firing }
      - {eval_time: 13m, exp_samples: [{labels: '{alertname="FreshrecWorkerStalled"}', value: 1}], expr: *firing }

  - name: A short outage passes and a long one fires
    interval: 1m
    input_series:
      - {series: 'up{job="freshrec-worker", instance="w1"}', values: 1x240}
      - {series: 'freshrec_worker_status{job="freshrec-worker", instance="w1", status="store_outage"}', values: 0 1 0x7 1x10}
    promql_expr_test:
      - {eval_time: 2m, exp_samples: [], expr: *firing }
      - {eval_time: 13m, exp_samples: [{labels: '{alertname="FreshrecWorkerBlocked"}', value: 1}], expr: *firing }

  - name: A slow start passes and an endless one fires
    interval: 1m
    input_series:
      - {series: 'up{job="freshrec-worker", instance="w1"}', values: 1x240}
      - {series: 'freshrec_worker_ready{job="freshrec-worker", instance="w1"}', values: 0x30}
    promql_expr_test:
      - {eval_time: 15m, exp_samples: [], expr: *firing }
      - {eval_time: 21m, exp_samples: [{labels: '{alertname="FreshrecWorkerNotReady"}', value: 1}], expr: *firing }

  - name: A reader stops
    interval: 1m
    input_series:
      - {series: 'up{job="freshrec-worker", instance="w1"}', values: 1x240}
      - {series: 'up{job="freshrec-reader", instance="r1"}', values: 1x9 0x10}
    promql_expr_test:
      - {eval_time: 9m, exp_samples: [], expr: *firing }
      - {eval_time: 12m, exp_samples: [{labels: '{alertname="FreshrecReaderDown"}', value: 1}], expr: *firing }

  - name: A reader loses Redis
    interval: 1m
    input_series:
      - {series: 'up{job="freshrec-worker", instance="w1"}', values: 1x240}
      - {series: 'freshrec_reader_store_up{job="freshrec-reader", instance="r1"}', values: 1x9 0x10}
    promql_expr_test:
      - {eval_time: 9m, exp_samples: [], expr: *firing }
      - {eval_time: 12m, exp_samples: [{labels: '{alertname="FreshrecReaderDown"}', value: 1}], expr: *firing }

  - name: One route fails while a busier one works
    interval: 1m
    input_series:
      - {series: 'up{job="freshrec-worker", instance="w1"}', values: 1x240}
      - {series: 'freshrec_reader_requests_total{job="freshrec-reader", instance="r1", route="/v1/recommendations", status="200"}', values: 0+100000x30}
      - {series: 'freshrec_reader_requests_total{job="freshrec-reader", instance="r1", route="/v1/events", status="200"}', values: 0+90x30}
      - {series: 'freshrec_reader_requests_total{job="freshrec-reader", instance="r1", route="/v1/events", status="503"}', values: 0x9 0+10x20}
    promql_expr_test:
      - {eval_time: 9m, exp_samples: [], expr: *firing }
      - {eval_time: 25m, exp_samples: [{labels: '{alertname="FreshrecReaderErrors"}', value: 1}], expr: *firing }

  - name: Publishing stops
    interval: 1m
    input_series:
      - {series: 'up{job="freshrec-worker", instance="w1"}', values: 1x240}
      - {series: 'freshrec_reader_published_timestamp_seconds{job="freshrec-reader", instance="r1"}', values: 1+60x10 601x10}
    promql_expr_test:
      - {eval_time: 11m, exp_samples: [], expr: *firing }
      - {eval_time: 15m, exp_samples: [{labels: '{alertname="FreshrecNothingPublished"}', value: 1}], expr: *firing }

  - name: A reader that has seen no list yet says nothing about their age
    interval: 1m
    input_series:
      - {series: 'up{job="freshrec-worker", instance="w1"}', values: 1x240}
      - {series: 'freshrec_reader_published_timestamp_seconds{job="freshrec-reader", instance="r1"}', values: 0x20}
    promql_expr_test:
      - {eval_time: 15m, exp_samples: [], expr: *firing }

  - name: A burst passes and lasting lag fires
    interval: 1m
    input_series:
      - {series: 'up{job="freshrec-worker", instance="w1"}', values: 1x240}
      - {series: 'freshrec_worker_lag_seconds{job="freshrec-worker", instance="w1"}', values: 0 90 90 0x6 40+20x10}
    promql_expr_test:
      - {eval_time: 3m, exp_samples: [], expr: *firing }
      - {eval_time: 16m, exp_samples: [{labels: '{alertname="FreshrecLagging"}', value: 1}], expr: *firing }

  - name: Lists are late for a tenth of events
    interval: 1m
    input_series:
      - {series: 'up{job="freshrec-worker", instance="w1"}', values: 1x240}
      - {series: 'freshrec_worker_event_to_list_seconds_bucket{job="freshrec-worker", instance="w1", le="10.0"}', values: 0+100x10 1090+90x20}
      - {series: 'freshrec_worker_event_to_list_seconds_bucket{job="freshrec-worker", instance="w1", le="60.0"}', values: 0+100x31}
      - {series: 'freshrec_worker_event_to_list_seconds_bucket{job="freshrec-worker", instance="w1", le="+Inf"}', values: 0+100x31}
    promql_expr_test:
      - {eval_time: 10m, exp_samples: [], expr: *firing }
      - {eval_time: 25m, exp_samples: [{labels: '{alertname="FreshrecSlowLists"}', value: 1}], expr: *firing }

  - name: Lists outlive the refresh period, whatever it is
    interval: 1m
    input_series:
      - {series: 'up{job="freshrec-worker", instance="w1"}', values: 1x240}
      - {series: 'freshrec_worker_oldest_list_age_seconds{job="freshrec-worker", instance="w1"}', values: 0+60x60}
      - {series: 'freshrec_worker_refresh_period_seconds{job="freshrec-worker", instance="w1"}', values: 1800x60}
    promql_expr_test:
      - {eval_time: 29m, exp_samples: [], expr: *firing }
      - {eval_time: 37m, exp_samples: [{labels: '{alertname="FreshrecStaleLists"}', value: 1}], expr: *firing }

  - name: Rejections rise
    interval: 1m
    input_series:
      - {series: 'up{job="freshrec-worker", instance="w1"}', values: 1x240}
      - {series: 'freshrec_worker_events_total{job="freshrec-worker", instance="w1"}', values: 0+1000x240}
      - {series: 'freshrec_worker_operations_total{job="freshrec-worker", instance="w1"}', values: 0x240}
      - {series: 'freshrec_worker_rejections_total{job="freshrec-worker", instance="w1", reason="bad_json"}', values: 0+20x120 2500+100x60}
    promql_expr_test:
      - {eval_time: 2h, exp_samples: [], expr: *firing }
      - {eval_time: 140m, exp_samples: [{labels: '{alertname="FreshrecRisingRejections"}', value: 1}], expr: *firing }

  - name: Every message is rejected from the start
    interval: 1m
    input_series:
      - {series: 'up{job="freshrec-worker", instance="w1"}', values: 1x240}
      - {series: 'freshrec_worker_events_total{job="freshrec-worker", instance="w1"}', values: 0x60}
      - {series: 'freshrec_worker_operations_total{job="freshrec-worker", instance="w1"}', values: 0x240}
      - {series: 'freshrec_worker_rejections_total{job="freshrec-worker", instance="w1", reason="bad_json"}', values: 0+50x60}
    promql_expr_test:
      - {eval_time: 20m, exp_samples: [{labels: '{alertname="FreshrecRisingRejections"}', value: 1}], expr: *firing }

  - name: A trickle of rejections on a quiet site passes
    interval: 1m
    input_series:
      - {series: 'up{job="freshrec-worker", instance="w1"}', values: 1x240}
      - {series: 'freshrec_worker_events_total{job="freshrec-worker", instance="w1"}', values: 0+2x60}
      - {series: 'freshrec_worker_operations_total{job="freshrec-worker", instance="w1"}', values: 0x240}
      - {series: 'freshrec_worker_rejections_total{job="freshrec-worker", instance="w1", reason="bad_json"}', values: 0+0.5x60}
    promql_expr_test:
      - {eval_time: 30m, exp_samples: [], expr: *firing }

  - name: One source is rejected, and then recovers
    interval: 1m
    input_series:
      - {series: 'up{job="freshrec-worker", instance="w1"}', values: 1x240}
      - {series: 'freshrec_worker_source_failing{job="freshrec-worker", instance="w1", topic="orders"}', values: 1x10 0x10}
    promql_expr_test:
      - {eval_time: 6m, exp_samples: [{labels: '{alertname="FreshrecSourceRejected"}', value: 1}], expr: *firing }
      - {eval_time: 12m, exp_samples: [], expr: *firing }

  - name: An app starts sending invalid events
    interval: 1m
    input_series:
      - {series: 'up{job="freshrec-worker", instance="w1"}', values: 1x240}
      - {series: 'freshrec_reader_accepted_events_total{job="freshrec-reader", instance="r1"}', values: 0+100x40}
      - {series: 'freshrec_reader_refused_events_total{job="freshrec-reader", instance="r1", reason="bad_id"}', values: 0x9 0+10x30}
    promql_expr_test:
      - {eval_time: 9m, exp_samples: [], expr: *firing }
      - {eval_time: 25m, exp_samples: [{labels: '{alertname="FreshrecRefusedEvents"}', value: 1}], expr: *firing }

  - name: The hit rate falls by three quarters
    interval: 1m
    input_series:
      - {series: 'up{job="freshrec-worker", instance="w1"}', values: 1x240}
      - {series: 'freshrec_worker_judged_events_total{job="freshrec-worker", instance="w1"}', values: 0+100x240}
      - {series: 'freshrec_worker_hits_total{job="freshrec-worker", instance="w1", method="blend"}', values: 0+20x150 3005+5x89}
    promql_expr_test:
      - {eval_time: 150m, exp_samples: [], expr: *firing }
      - {eval_time: 210m, exp_samples: [{labels: '{alertname="FreshrecFallingHitRate"}', value: 1}], expr: *firing }

  - name: Traffic falls and the hit rate does not
    interval: 1m
    input_series:
      - {series: 'up{job="freshrec-worker", instance="w1"}', values: 1x240}
      - {series: 'freshrec_worker_judged_events_total{job="freshrec-worker", instance="w1"}', values: 0+100x150 15025+25x89}
      - {series: 'freshrec_worker_hits_total{job="freshrec-worker", instance="w1", method="blend"}', values: 0+20x150 3005+5x89}
    promql_expr_test:
      - {eval_time: 210m, exp_samples: [], expr: *firing }

  - name: Too few events are judged to tell
    interval: 1m
    input_series:
      - {series: 'up{job="freshrec-worker", instance="w1"}', values: 1x240}
      - {series: 'freshrec_worker_judged_events_total{job="freshrec-worker", instance="w1"}', values: 0+2x240}
      - {series: 'freshrec_worker_hits_total{job="freshrec-worker", instance="w1", method="blend"}', values: 0+0.4x150 60x89}
    promql_expr_test:
      - {eval_time: 210m, exp_samples: [], expr: *firing }

  - name: The rating error doubles
    interval: 1m
    input_series:
      - {series: 'up{job="freshrec-worker", instance="w1"}', values: 1x240}
      - {series: 'freshrec_worker_ratings_total{job="freshrec-worker", instance="w1"}', values: 0+100x240}
      - {series: 'freshrec_worker_rating_squared_error_total{job="freshrec-worker", instance="w1"}', values: 0+80x150 12320+320x89}
    promql_expr_test:
      - {eval_time: 150m, exp_samples: [], expr: *firing }
      - {eval_time: 200m, exp_samples: [{labels: '{alertname="FreshrecRisingRatingError"}', value: 1}], expr: *firing }

  - name: Too few ratings arrive to tell
    interval: 1m
    input_series:
      - {series: 'up{job="freshrec-worker", instance="w1"}', values: 1x240}
      - {series: 'freshrec_worker_ratings_total{job="freshrec-worker", instance="w1"}', values: 0+1x240}
      - {series: 'freshrec_worker_rating_squared_error_total{job="freshrec-worker", instance="w1"}', values: 0+1x150 154+4x89}
    promql_expr_test:
      - {eval_time: 200m, exp_samples: [], expr: *firing }

  - name: One failed snapshot passes and lasting failure fires
    interval: 1m
    input_series:
      - {series: 'up{job="freshrec-worker", instance="w1"}', values: 1x240}
      - {series: 'freshrec_worker_snapshot_failures{job="freshrec-worker", instance="w1"}', values: 0 1 1 0x6 1+1x20}
    promql_expr_test:
      - {eval_time: 3m, exp_samples: [], expr: *firing }
      - {eval_time: 21m, exp_samples: [{labels: '{alertname="FreshrecSnapshotsFailing"}', value: 1}], expr: *firing }

  - name: A snapshot hangs
    interval: 1m
    input_series:
      - {series: 'up{job="freshrec-worker", instance="w1"}', values: 1x240}
      - {series: 'freshrec_worker_unsaved_seconds{job="freshrec-worker", instance="w1"}', values: 0+60x40}
      - {series: 'freshrec_worker_snapshot_period_seconds{job="freshrec-worker", instance="w1"}', values: 300x40}
    promql_expr_test:
      - {eval_time: 15m, exp_samples: [], expr: *firing }
      - {eval_time: 27m, exp_samples: [{labels: '{alertname="FreshrecSnapshotsFailing"}', value: 1}], expr: *firing }

  - name: A retrain fails, and the next one works
    interval: 1m
    input_series:
      - {series: 'up{job="freshrec-worker", instance="w1"}', values: 1x240}
      - {series: 'freshrec_worker_retrain_failed{job="freshrec-worker", instance="w1"}', values: 0x9 1x9 0x9}
    promql_expr_test:
      - {eval_time: 9m, exp_samples: [], expr: *firing }
      - {eval_time: 16m, exp_samples: [{labels: '{alertname="FreshrecRetrainFailed"}', value: 1}], expr: *firing }
      - {eval_time: 21m, exp_samples: [], expr: *firing }

  - name: A shard is missing, and merges wait for it
    interval: 1m
    input_series:
      - {series: 'up{job="freshrec-worker", instance="w1"}', values: 1x240}
      - {series: 'freshrec_worker_missing_shards{job="freshrec-worker", instance="w1"}', values: 0 1 0x7 1x20}
      - {series: 'freshrec_worker_merge_wait_seconds{job="freshrec-worker", instance="w1"}', values: 0x9 0+60x20}
    promql_expr_test:
      - {eval_time: 2m, exp_samples: [], expr: *firing }
      - {eval_time: 13m, exp_samples: [{labels: '{alertname="FreshrecShardMissing"}', value: 1}], expr: *firing }
      - eval_time: 25m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="FreshrecShardMissing"}', value: 1}
          - {labels: '{alertname="FreshrecMergesStuck"}', value: 1}

  - name: An erasure is overdue
    interval: 1m
    input_series:
      - {series: 'up{job="freshrec-worker", instance="w1"}', values: 1x240}
      - {series: 'freshrec_worker_erasure_overdue{job="freshrec-worker", instance="w1"}', values: 0x9 1x9}
    promql_expr_test:
      - {eval_time: 9m, exp_samples: [], expr: *firing }
      - {eval_time: 16m, exp_samples: [{labels: '{alertname="FreshrecErasureOverdue"}', value: 1}], expr: *firing }

  - name: A worker is short of memory, and then Redis; a brief peak is no matter
    interval: 1m
    input_series:
      - {series: 'up{job="freshrec-worker", instance="w1"}', values: 1x600}
      - {series: 'freshrec_worker_ready{job="freshrec-worker", instance="w1"}', values: 1x600}
      - {series: 'freshrec_worker_memory_available_bytes{job="freshrec-worker", instance="w1"}', values: 6000x9 1000x2 6000x9 1500x19 6000x30}
      - {series: 'freshrec_worker_memory_limit_bytes{job="freshrec-worker", instance="w1"}', values: 10000x600}
      - {series: 'freshrec_worker_redis_memory_bytes{job="freshrec-worker", instance="w1"}', values: 4000x49 8500x19}
      - {series: 'freshrec_worker_redis_memory_limit_bytes{job="freshrec-worker", instance="w1"}', values: 10000x600}
    promql_expr_test:
      - {eval_time: 14m, exp_samples: [], expr: *firing }
      - {eval_time: 32m, exp_samples: [{labels: '{alertname="FreshrecWorkerMemoryLow"}', value: 1}], expr: *firing }
      - {eval_time: 48m, exp_samples: [], expr: *firing }
      - {eval_time: 58m, exp_samples: [{labels: '{alertname="FreshrecRedisMemoryLow"}', value: 1}], expr: *firing }

  - name: Memory that would run out within a day is reported early
    interval: 1m
    input_series:
      - {series: 'up{job="freshrec-worker", instance="w1"}', values: 1x600}
      - {series: 'freshrec_worker_ready{job="freshrec-worker", instance="w1"}', values: 1x600}
      - {series: 'freshrec_worker_memory_available_bytes{job="freshrec-worker", instance="w1"}', values: 7000-5x600}
      - {series: 'freshrec_worker_memory_limit_bytes{job="freshrec-worker", instance="w1"}', values: 10000x600}
      - {series: 'freshrec_worker_redis_memory_bytes{job="freshrec-worker", instance="w1"}', values: 3000+5x600}
      - {series: 'freshrec_worker_redis_memory_limit_bytes{job="freshrec-worker", instance="w1"}', values: 10000x600}
    promql_expr_test:
      - {eval_time: 6h, exp_samples: [], expr: *firing }
      - {eval_time: 7h, exp_samples: [{labels: '{alertname="FreshrecWorkerMemoryLow"}', value: 1}, {labels: '{alertname="FreshrecRedisMemoryLow"}', value: 1}], expr: *firing }

  - name: Memory that has filled after a start, and then stays level, raises nothing
    interval: 1m
    input_series:
      - {series: 'up{job="freshrec-worker", instance="w1"}', values: 1x600}
      - {series: 'freshrec_worker_ready{job="freshrec-worker", instance="w1"}', values: 1x600}
      - {series: 'freshrec_worker_memory_available_bytes{job="freshrec-worker", instance="w1"}', values: 9900-100x59 4000x540}
      - {series: 'freshrec_worker_memory_limit_bytes{job="freshrec-worker", instance="w1"}', values: 10000x600}
      - {series: 'freshrec_worker_redis_memory_bytes{job="freshrec-worker", instance="w1"}', values: 100+100x59 6000x540}
      - {series: 'freshrec_worker_redis_memory_limit_bytes{job="freshrec-worker", instance="w1"}', values: 10000x600}
    promql_expr_test:
      - {eval_time: 70m, exp_samples: [], expr: *firing }
      - {eval_time: 5h, exp_samples: [], expr: *firing }
      - {eval_time: 390m, exp_samples: [], expr: *firing }
      - {eval_time: 9h, exp_samples: [], expr: *firing }
