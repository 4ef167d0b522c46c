"""What a message means, and that a bad one is set aside without harming its neighbours."""

import json
import math
import random

import numpy as np
import orjson
import pytest

from freshrec.events import fields, schema
from freshrec.events.batch import (
    Batch,
    Forget,
    ItemUpdate,
    Merge,
    Rebuild,
    Rejected,
    Retrain,
    Unrate,
)
from freshrec.events.columns import Columns
from freshrec.events.decoder import Decoder
from freshrec.events.encoder import encode
from freshrec.settings.events import EventSettings

ARRIVAL = 1_767_225_600.0  # 2026-01-01
GOOD = b'{"user": "u", "item": "i", "rating": 4}'
DEEP = b"[" * 1020 + b"]" * 1020
ODD = [None, True, 0, -1, 4.5, 1e308, 2**64 - 1, "", " ", "x", "1e999", "²", "9999-12-31", []]
ODD += [[None], {"a": 1}, "item", "merge", "unrate", "forget", "0001-01-01T00:00+23:00"]


def decode(*messages, **settings):
    raw = [json.dumps(m).encode() if isinstance(m, dict) else m for m in messages]
    return Decoder(EventSettings(**settings)).messages(raw, [ARRIVAL] * len(raw))


def plain(**more):
    return {"user": "u", "item": "i", **more}


@pytest.mark.parametrize(
    ("message", "reason"),
    [
        (None, "empty"),
        (b"", "empty"),
        (plain(note="x" * fields.MAX_MESSAGE_BYTES), "too_large"),
        (plain(rating=math.nan), "bad_json"),
        (GOOD[:-3], "bad_json"),
        (b'{"user": "\xff\xfe", "item": "i"}', "bad_json"),
        (plain(user="\ud800"), "bad_json"),
        (b"[" * 30_000 + b"]" * 30_000, "bad_json"),
        (b"[" + GOOD + b"]", "not_an_object"),
        (b"null", "not_an_object"),
        *((plain(rating=bad), "bad_rating") for bad in ("inf", "NaN", 1e308, True, [4], "four")),
        *((plain(user=bad), "bad_id") for bad in (1.5, True, ["u"], "u" * 513, 2**70)),
        (plain(id={}), "bad_id"),
        (plain(user=""), "missing_field"),
        ({"user": "u"}, "missing_field"),
        ({"op": "merge", "user": "u"}, "missing_field"),
        *((plain(ts=bad), "bad_time") for bad in (-1, "1969-12-31", "soon", True, 1e30, [1])),
        *(
            (plain(ts=bad), "bad_time")
            for bad in ("02012025", 20251340, "250102", "202501", "2025")
        ),
        *((plain(user=bad), "bad_id") for bad in ("null", "undefined", "None", " NaN ", "NA", " ")),
        ({"op": "merge", "user": "NULL", "into": "u"}, "bad_id"),
        ({"op": "merge", "user": "u", "into": "undefined"}, "bad_id"),
        *((plain(op="item", embedding=bad), "bad_field") for bad in (["x"], [1e39], [[1]], 1)),
        (plain(ts="2099-01-01"), "future_time"),
        (plain(ts=ARRIVAL + 86_401), "future_time"),
        (plain(type="teleport"), "unknown_type"),
        (b'{"user": "u", "item": "i", "type": %b}' % DEEP, "unknown_type"),
        (plain(op="delete"), "unknown_op"),
        (b'{"op": %b}' % DEEP, "unknown_op"),
        (plain(op="item", hidden="yes"), "bad_field"),
        (plain(op="item", title="x" * 1025), "bad_field"),
        (plain(op="item", tags=list(range(129))), "bad_field"),
        (plain(op="item", tags=[["a"]]), "bad_id"),
        (plain(op="item", expires_at="never"), "bad_time"),
    ],
    ids=lambda value: str(value)[:50],
)
def test_a_bad_message_is_rejected_with_its_reason_and_the_next_is_kept(message, reason):
    batch = decode(GOOD, message, GOOD)
    assert {row: op.reason for row, op in batch.ops.items()} == {1: reason}
    assert batch.users == ["u", "", "u"]
    assert batch.ratings[[0, 2]].tolist() == [4, 4]
    assert not batch.keys.any()


def test_no_mix_of_fields_and_values_raises():
    rng = random.Random(0)
    names = list(schema.SPELLINGS)
    messages = [
        plain() | {name: rng.choice(ODD) for name in rng.sample(names, rng.randint(1, 4))}
        for _ in range(5000)
    ]
    batch = decode(*messages)
    reasons = {op.reason for op in batch.ops.values() if isinstance(op, Rejected)}
    assert len(batch) == len(messages) > len(batch.ops)
    assert reasons <= set(fields.REASONS)
    assert ((batch.times >= 0) & (batch.times <= ARRIVAL)).all()
    assert not (np.abs(batch.ratings) > fields.MAX_RATING).any()


@pytest.mark.parametrize("share", [0, 0.002, 0.05])
def test_a_long_run_means_what_its_messages_mean_one_by_one(share):
    rng = random.Random(0)
    usual = {
        "user": ["u", "v", 7],
        "item": ["i", "日本"],
        "rating": [None, 4, 2.5],
        "ts": [
            None,
            1e9,
            1_700_000_000_123,
            1_700_000_000_123_456,
            1_700_000_000_123_456_789,
            ARRIVAL + 5,
        ],
        "type": [None, "Buy"],
        "id": [None, "a", 1],
    }
    messages = [
        {name: rng.choice(ODD if rng.random() < share else usual[name]) for name in usual}
        | ({rng.choice(["op", "userId", "stars", "x"]): "forget"} if rng.random() < share else {})
        for _ in range(3000)
    ]
    together, singly = decode(*messages), Batch.join(list(map(decode, messages)))
    np.testing.assert_equal(vars(together), vars(singly))


ODD_VALUES = [
    *(b"18446744073709551615", b"9" * 30, b"9" * 400, b"-0", b"1e999", b"1E2", b"NaN"),
    *(b"true", b"null", b'""', b"[]", b"{}", b"01", b"4.", b'"\\ud83d"', b'"\xff"', b'"a\nb"'),
    *(b'"\\u0041"', b'"\xed\xa0\x80"', b"[" * 1100 + b"]" * 1100, b'1,"user":"twice"', b"1} {"),
    *(b'1,"op":"forget"', b'1,"\\u006fp":"forget"', b'1,"userId":"other"', b'1,"a\\"b":1', b"1,"),
]


@pytest.mark.parametrize("field", ["user", "rating", "ts", "id", "note"])
def test_a_known_shape_changes_nothing_that_a_message_means(field):
    usual = {"user": "u", "item": "i", "rating": 4, "ts": 1e9, "id": "x", "note": True}
    alike, arrivals = [orjson.dumps(usual)] * 30, [ARRIVAL] * 30
    decoder, plain_decoder = Decoder(EventSettings()), Decoder(EventSettings())
    for value in ODD_VALUES:
        decoder.messages(alike, arrivals)
        assert decoder._shape.of_objects(alike)
        odd = orjson.dumps(usual | {field: "?"}).replace(b'"?"', value)
        singly = Batch.join([plain_decoder.messages([odd], [ARRIVAL])] * 30)
        for _ in range(2):  # the second time it may know the odd one's shape
            np.testing.assert_equal(vars(decoder.messages([odd] * 30, arrivals)), vars(singly))


def test_a_declared_scale_rejects_what_lies_outside_it():
    batch = decode(*(plain(rating=r) for r in (1, 5.0, "4.5", 660, 0.5)), rating_scale=(1, 5))
    assert batch.ratings[:3].tolist() == [1, 5, 4.5]
    assert [(row, op.reason) for row, op in batch.ops.items()] == [
        (3, "bad_rating"),
        (4, "bad_rating"),
    ]


def test_one_instant_is_one_time_in_every_unit():
    spellings = [
        1_700_000_000.125,
        "1700000000.125",
        1_700_000_000_125,
        1_700_000_000_125_000,
        1_700_000_000_125_000_000,
        "1700000000125000000",
        "2023-11-15T06:13:20.125+08:00",
        "2023-11-14 22:13:20.125",
        "2023-11-14t22:13:20.125z",
    ]
    assert set(decode(*(plain(ts=ts) for ts in spellings)).times) == {1_700_000_000.125}


@pytest.mark.parametrize("kind", [str, int, float])
def test_a_date_written_as_a_whole_number_is_that_date(kind):
    written = [20250102, 202501020930, 20250102093015]
    expected = [1_735_776_000, 1_735_810_200, 1_735_810_215]
    assert decode(*(plain(ts=kind(each)) for each in written)).times.tolist() == expected
    times = np.array(list(map(kind, written)))
    columns = Columns(EventSettings())
    assert columns.batch("u", "i", None, times, None, None, ARRIVAL).times.tolist() == expected


def test_a_weightless_event_is_never_a_rating():
    shown = [plain(type=kind, score=score) for kind in ("impression", "seen") for score in (2, 99)]
    settings = {"event_weights": {"seen": 0}, "rating_scale": (1, 5)}
    for copies in 1, 30:
        batch = decode(*shown * copies, **settings)
        assert (np.isnan(batch.ratings).all(), batch.ops) == (True, {})
    columns = Columns(EventSettings(**settings))
    batch = columns.batch("u", "i", [99, 4], None, ["impression", "view"], None, ARRIVAL)
    np.testing.assert_equal(batch.ratings, [np.nan, 4])


@pytest.mark.parametrize("placeholder", sorted(fields.PLACEHOLDERS - {""}))
def test_a_placeholder_is_no_user_in_a_column_but_may_be_an_item_or_be_erased(placeholder):
    columns, users = Columns(EventSettings()), ["u1", placeholder.upper(), "nancy"]
    with pytest.raises(ValueError, match=r"row 1: .*stands for no user"):
        columns.batch(users, "i", None, None, None, None, ARRIVAL)
    batch = decode(plain(item=placeholder), {"op": "forget", "user": placeholder})
    assert (batch.users, batch.ops) == (["u", placeholder], {1: Forget()})


def test_a_rebuild_order_is_read_only_where_it_is_expected():
    order = b'{"op": "rebuild", "id": "r", "start": 5, "end": 1e12, "undo": false}'
    batch = Decoder(EventSettings()).messages([order], [ARRIVAL], rebuilds=True)
    assert batch.ops == {0: Rebuild("r", 5, ARRIVAL)}
    assert decode(order).ops[0].reason == "unknown_op"


def test_a_missing_or_slightly_fast_time_is_the_arrival():
    batch = decode(plain(), plain(ts=None), plain(ts=ARRIVAL + 8 * 3600))
    assert (batch.times.tolist(), batch.ops) == ([ARRIVAL] * 3, {})


def test_ids_are_text():
    batch = decode(*(plain(user=user) for user in (42, "42", 42.0, "042", 2**63 + 1, 0)))
    assert batch.users == ["42", "42", "42", "042", "9223372036854775809", "0"]


@pytest.mark.parametrize("field", ["user", "item", "id"])
@pytest.mark.parametrize("others", [2, 400])
def test_the_limit_on_an_id_counts_its_characters_in_any_company(field, others):
    valid = {"1" * 512: True, "é" * 512: True, "1\n\n2": True, "1" * 513: False, "1\n" * 300: False}
    for value, is_valid in valid.items():
        batch = decode(*[plain(id="e")] * others, plain(**{"id": "e", field: value}))
        assert [op.reason for op in batch.ops.values()] == ([] if is_valid else ["bad_id"])


def test_any_text_survives_encoding_and_decoding():
    ids = ["a:b", "5 1/4", "{x}", "*", "日本", "<b>", "=1+1", " a", "\0", 'a"\n']
    batch = decode(*({"user": name, "item": name} for name in ids))
    again = decode(*(value for _, value in encode(batch)))
    assert again.users == again.items == ids


def test_types_select_weights_in_any_spelling_and_can_be_changed():
    names = [None, "PURCHASE", "AddToCart", "dislike", "Test-Drive", "view", 7]
    weights = {"test_drive": 8, "VIEW": 0.5, "7": -2}
    batch = decode(*(plain(type=name) for name in names), event_weights=weights)
    assert batch.weights.tolist() == [1, 5, 3, -3, 8, 0.5, -2]
    spelled = EventSettings(event_weights=weights).type_names
    assert [spelled[code] for code in batch.types[:3]] == ["", "purchase", "addtocart"]


@pytest.mark.parametrize("weight", [1001, -1001, math.nan, math.inf])
def test_a_weight_out_of_range_is_refused(weight):
    with pytest.raises(ValueError, match="event_weights"):
        EventSettings(event_weights={"view": weight})


def test_other_spellings_work_and_the_plainest_wins():
    batch = decode(
        {"reviewerID": "A1", "asin": "B01", "overall": 4.0, "unixReviewTime": 1393372800, "x": {}},
        {"customer": "other", "USER ID": "A1", "movieId": "B01", "stars": 4, "ts": 1393372800},
    )
    assert (batch.users, batch.items) == (["A1"] * 2, ["B01"] * 2)
    assert (batch.ratings.tolist(), batch.times.tolist()) == ([4] * 2, [1393372800] * 2)


def test_an_events_key_covers_its_id_user_and_item():
    same = plain(id=7), plain(id="7", rating=2)
    keys = decode(*same, plain(id=8), plain(id=7, user="v"), plain(id=7, item="j"), plain()).keys
    assert keys[0] == keys[1]
    assert len(set(keys[1:])) == 5
    assert keys[-1] == 0


OPERATIONS = [
    ({"op": "item", "item": 9, "title": "Heat"}, ItemUpdate(title="Heat")),
    ({"op": "ITEM", "item": 9, "genres": ["a", 1, "a"]}, ItemUpdate(tags=("a", "1"))),
    ({"op": "item", "item": 9, "tags": "a", "hidden": True}, ItemUpdate(None, ("a",), True)),
    (
        {"op": "item", "item": 9} | dict.fromkeys(ItemUpdate._fields),
        ItemUpdate("", (), False, math.inf, embedding=(), group=""),
    ),
    ({"op": "item", "item": 9, "expires_at": "2100-01-01"}, ItemUpdate(expires_at=4102444800)),
    ({"op": "item", "item": 9, "embedding": [1, -0.5]}, ItemUpdate(embedding=(1.0, -0.5))),
    (plain(op="unrate"), Unrate()),
    (plain(op="unrate", if_single=True), Unrate(if_single=True)),
    ({"op": "merge", "user": "v", "into": 1}, Merge("1")),
    ({"op": "forget", "user": "u"}, Forget()),
    ({"op": "retrain"}, Retrain()),
]


def test_operations_say_only_what_they_name():
    batch = decode(*(message for message, _ in OPERATIONS))
    assert list(batch.ops.values()) == [op for _, op in OPERATIONS]


def test_slicing_taking_and_joining_keep_operations_with_their_rows():
    batch = decode(
        *(m for n, (message, _) in enumerate(OPERATIONS) for m in (plain(ts=n), message))
    )
    messages, order = encode(batch), np.random.default_rng(0).permutation(len(batch))
    assert encode(Batch.join([batch[:5], batch[5:5], batch[5:]])) == messages
    assert encode(batch.take(order)) == [messages[row] for row in order]


def test_an_operation_with_a_deeply_nested_id_is_rejected():
    batch = decode(b'{"op": "item", "item": "i", "id": %b}' % DEEP, GOOD)
    assert [(row, op.reason) for row, op in batch.ops.items()] == [(0, "bad_id")]


def test_ids_have_the_same_keys_in_any_company():
    rng = random.Random(0)
    ids = [
        "a",
        "é\n",
        "file:1",
        "file:=0a7",
        "x\nfile:1",
        "file:1\nfile:2",
        "a file:=0a",
        "",
        7,
        None,
    ]
    for _ in range(300):
        chosen = rng.choices(rng.sample(ids, 2), k=rng.randint(1, 3))
        expected = [fields.event_key(each, "u", "i") for each in chosen]
        assert decode(*(plain(id=each) for each in chosen)).keys.tolist() == expected
    assert decode(plain(id="x" * 513)).ops[0].reason == "bad_id"
