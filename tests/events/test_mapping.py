import orjson
import pytest

from freshrec.events.batch import Rejected
from freshrec.events.mapping import TRACKERS, EventMapping, recognised
from freshrec.settings.events import EventSettings, plain_name

ORDERS = "{user: customer.id, type: 'purchase', id: number, item: lines[].sku}"
ORDER = {"number": 7, "customer": {"id": 42}, "lines": [{"sku": "a", "stars": 4}, {"sku": "b"}]}
BOUGHT = {"user": 42, "type": "purchase", "id": 7}


@pytest.mark.parametrize(
    ("expression", "events"),
    [
        (ORDERS, [BOUGHT | {"item": "a"}, BOUGHT | {"item": "b"}]),
        (
            "{user: customer.id, item: lines[?stars].{item: sku, rating: stars}}",
            [{"user": 42, "item": "a", "rating": 4}],
        ),
        ("lines[].{op: 'item', item: sku}", [{"op": "item", "item": name} for name in "ab"]),
        (f"[@][?cancelled].{ORDERS}", []),
        ("nothing", []),
    ],
)
def test_one_message_maps_to_any_number_of_events(expression, events):
    assert EventMapping(expression).of_json(orjson.dumps(ORDER)) == events


@pytest.mark.parametrize(
    ("expression", "message", "reason"),
    [
        ("@", b"{", "bad_json"),
        ("@", None, "empty"),
        ("abs(name)", b'{"name": "ann"}', "bad_mapping"),
        ("no_such_function(@)", b"{}", "bad_mapping"),
        ("[?a > b]", b'[{"a": "ann", "b": 1}]', "bad_mapping"),
        ("@", orjson.dumps([{}] * 10_001), "too_large"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_message_that_cannot_be_mapped_is_rejected(expression, message, reason):
    (rejected,) = EventMapping(expression).of_json(message)
    assert isinstance(rejected, Rejected) and rejected.reason == reason
    assert "ann" not in rejected.detail


def track(event, user="u1", **properties):
    common = {"type": "track", "messageId": "m1", "timestamp": "2025-03-01T10:00:00.000Z"}
    return common | {"event": event, "userId": user, "anonymousId": "a1", "properties": properties}


def ga4(name, *items, user=None, **others):
    common = {"event_timestamp": "1740823200000000", "user_pseudo_id": "1001.1740"}
    listed = [{"item_id": item} for item in items]
    return common | {"event_name": name, "user_id": user, "items": listed} | others


def mapped(mapping, message, *names):
    return [tuple(map(event.get, names)) for event in mapping.events(message)]


BASKET = [{"product_id": "p1", "sku": "S1"}, {"id": 2}, {"sku": "S3"}, {"name": "A tip"}]


@pytest.mark.parametrize(
    ("message", "events"),
    [
        (track("Product Viewed", product_id="p1", sku="S1"), [("u1", "p1", "view")]),
        (track("product viewed", productId=0), [("u1", 0, "view")]),
        (track("Viewed Product", id="p1", sku="S1"), [("u1", "p1", "view")]),
        (track("Product Added", None, sku="S1"), [("a1", "S1", "add_to_cart")]),
        (track("Product Removed", "undefined", sku="S1"), [("a1", "S1", "remove_from_cart")]),
        (
            track("Order Completed", products=BASKET),
            [("u1", n, "purchase") for n in ("p1", 2, "S3")],
        ),
        (track("Order Refunded", products=BASKET[:1]), [("u1", "p1", "refund")]),
        ({"batch": [track("Product Clicked", sku="S1")] * 2}, [("u1", "S1", "click")] * 2),
        (track("Order Refunded", id="order-1"), []),
        (track("Product List Viewed", products=BASKET), []),
        (track("Products Searched", query="tea"), []),
        (track("Product Viewed", product_id=""), []),
        ({"type": "identify", "userId": "u1", "anonymousId": "a1", "traits": {}}, []),
        ({"type": "page", "anonymousId": "a1", "properties": {"path": "/"}}, []),
    ],
)
def test_segment(message, events):
    assert mapped(EventMapping("segment"), message, "user", "item", "type") == events


def test_only_a_review_has_the_users_rating():
    mapping = EventMapping("segment")
    for name, rating in ("Product Reviewed", "5"), ("Product Viewed", None):
        found = mapped(mapping, track(name, product_id="p1", rating="5"), "rating", "id", "ts")
        assert found == [(rating, "m1", "2025-03-01T10:00:00.000Z")]


@pytest.mark.parametrize(
    ("message", "events"),
    [
        (ga4("view_item", "p1"), [("1001.1740", "p1", "viewitem", None)]),
        (
            ga4("purchase", "p1", "p2", user="u1", ecommerce={"transaction_id": "T1"}),
            [("u1", item, "purchase", "T1") for item in ("p1", "p2")],
        ),
        (
            ga4("refund", "p1", user="u1", ecommerce={"transaction_id": "T1"}),
            [("u1", "p1", "refund", None)],
        ),
        (
            ga4("purchase", "p1", user="u1", ecommerce={"transaction_id": "(not set)"}),
            [("u1", "p1", "purchase", None)],
        ),
        (ga4("select_item", "(not set)", None), []),
        (ga4("view_item_list", "p1", "p2"), []),
        (ga4("page_view"), []),
    ],
)
def test_ga4(message, events):
    assert mapped(EventMapping("ga4"), message, "user", "item", "type", "id") == events


def test_a_weight_lets_in_a_trackers_other_events_and_overrules_its_table():
    messages = [track(name, sku="S1") for name in ("Product Compared", "Product Viewed")]
    mapping = EventMapping("segment")
    assert mapped(mapping, messages, "type") == [("view",)]
    assert mapping.unweighted == {"Product Compared": 1}
    settings = EventSettings(event_weights={"Product Compared": 2, "Product Viewed": 0.5})
    found = mapped(EventMapping("segment", settings), messages, "type")
    assert found == [("productcompared",), ("productviewed",)]


def test_every_name_in_a_table_becomes_a_built_in_type():
    ours = {plain_name(name) for each in TRACKERS.values() for name in each["types"].values()}
    assert ours and ours <= EventSettings().weights.keys()


def test_a_tracker_is_recognised_by_its_messages():
    assert recognised([track("Signed Up")]) == "segment"
    assert recognised([ga4("page_view")]) == "ga4"
    assert recognised([{"user": "u1", "item": "i1", "type": "view"}, 7]) is None
