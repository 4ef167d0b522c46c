import pytest
from pydantic import ValidationError

from freshrec.settings.worker import WorkerSettings

ORDERS = "{user: customer.id, type: 'purchase', id: number, item: lines[].sku}"


def test_an_expression_is_checked_with_the_settings():
    with pytest.raises(ValidationError, match="expression of orders is not JMESPath"):
        WorkerSettings(sources={"orders": "{user: "})


def test_a_message_is_learned_whole_and_once_across_restarts(site):
    for number in range(400):
        lines = [{"sku": f"i{n}"} for n in range(number % 9)]
        order = {"number": number, "customer": {"id": number}, "lines": lines}
        site.broker.put(order, number % 2, "orders")
        site.send({"user": "own", "item": number})
    site.broker.put({"lines": [{"sku": "a"}]}, 0, "orders")
    site.broker.chunk = 20
    for _ in range(6):
        worker = site.start(sources={"orders": ORDERS})
        for _ in range(4):
            site.step()
        site.stop(worker)
    assert 0 < worker.health.events < 1500
    site.start()  # without the source for a while
    site.settle()
    site.stop(site.processes[0])
    worker = site.start(sources={"orders": ORDERS})
    site.settle()
    assert worker.health.events == 400 + sum(number % 9 for number in range(400))
    assert worker.engine.counts["duplicates"] == 0
    assert [each["topic"] for each in site.rejections()] == ["orders"]


def test_json_from_a_schema_registry_producer_is_read(site):
    frame = b"\0\0\0\0{"  # the last byte of schema 123 looks like the start of JSON
    site.broker.put(frame + b'{"buyer": "theirs", "sku": "i1"}', 0, "orders")
    site.send(frame + b'{"user": "ours", "item": "i1"}', {"user": "plain", "item": "i1"})
    site.send(frame + b"\x02\x04avro", frame, b"")
    worker = site.start(sources={"orders": "{user: buyer, item: sku}"})
    site.settle()
    assert set(site.store.user_ids()) == {"theirs", "ours", "plain"}
    assert worker.health.rejections == {"bad_json": 2, "empty": 1}


def test_a_named_mapping_reads_a_trackers_topic(site):
    track = {"type": "track", "anonymousId": "guest", "properties": {"product_id": "p1"}}
    for name in "Product Viewed", "Product Compared", "Cart Viewed":
        site.broker.put(track | {"event": name}, 0, "web")
    site.broker.put({"type": "page", "anonymousId": "other"}, 0, "web")
    worker = site.start(sources={"web": "segment"})
    site.settle()
    assert set(site.store.user_ids()) == {"guest"}
    assert (worker.health.events, worker.health.rejections) == (1, {})
