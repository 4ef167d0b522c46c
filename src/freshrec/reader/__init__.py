"""The HTTP API: lists from the store, and events into the log. It never loads numba.

`freshrec reader`, in `settings.processes` processes, until SIGINT or SIGTERM:

    from freshrec.reader.serving import serve
    serve(reader_settings, redis_settings, kafka_settings, event_settings)

`freshrec up`, on a thread beside the worker:

    from freshrec.reader.serving import serving
    with serving(reader_settings, store, log, event_settings, registry=..., unready=...) as url:
        ...  # it is listening; leaving the block stops it

- `store` is a `freshrec.store.Store`, and `log` a `freshrec.log.Log` or None.
- `registry` is a Prometheus registry, such as the worker's, to show at `/metrics` as well.
- `unready()` gives a sentence while `/readyz` should answer 503, or else None.
- Both raise `OSError`, with a message for the user, if the address cannot be listened on.
- Events are checked by the event types and rating scale that the workers record in the store;
  `event_settings` apply until one has.

For `freshrec status`, `import --url` and the console (send a key as `Authorization: Bearer KEY`):

    GET  /v1/status      {"wall_time", "as_of", "published_at", "items", "accepts_events",
                          "workers": [{"id", "wall_time", **Heartbeat.health}]}   (live ones)
    GET  /v1/rejections  {"rejections": [{"time", "reason", "detail", "topic", "partition",
                                          "offset", "message"}]}                  (newest first)
    POST /v1/events      application/json: one event, or an array of up to `limits.MAX_EVENTS`
                         (10,000) in `limits.MAX_BODY_BYTES` (8 MiB). All are taken or none:
                         200 {"accepted", "position"}
                         422 {"error", "rejected": [{"index", "reason", "detail"}]}

Every other failure is {"error": sentence}. The files of `console/` are served at `/` and
`/console/NAME`, under a content security policy that allows no inline script and no other host.
"""
