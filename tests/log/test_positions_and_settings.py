import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from freshrec.log import covers, decode_position, encode_position
from freshrec.settings.kafka import KafkaSettings

partitions = st.tuples(st.text("aZ09._-", min_size=1, max_size=249), st.integers(0, 10_000))


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.dictionaries(partitions, st.integers(0, 10**17)))
def test_a_position_survives_as_url_safe_text(position):
    text = encode_position(position)
    assert re.fullmatch(r"[\w-]+", text, re.ASCII)
    assert decode_position(text) == position


@pytest.mark.parametrize("text", ["", "17", "日本", "a b", "Mg", encode_position({("t", 0): -1})])
def test_other_text_is_no_position(text):
    with pytest.raises(ValueError, match="not a position"):
        decode_position(text)


def test_covering_takes_every_partition():
    reached = {("t", 0): 5, ("t", 1): 2}
    assert covers(reached, {("t", 0): 5, ("t", 2): 0})
    assert not covers(reached, {("t", 0): 1, ("t", 1): 3})
    assert not covers(reached, {("other", 0): 1})


def test_a_password_turns_tls_on_and_never_shows():
    secured = KafkaSettings(kafka="a:1, b:2", kafka_username="me", kafka_password="hunter2")
    assert secured.uses_tls
    assert secured.kafka == "a:1,b:2"
    assert "hunter2" not in repr(secured)
    assert not KafkaSettings(kafka="a:1").uses_tls


@pytest.mark.parametrize(
    "given",
    [
        {"kafka": "kafka://me:hunter2@host:9092"},
        {"kafka": "host:port"},
        {"kafka": "host:99999"},
        {"kafka": ""},
        {"kafka_password": "hunter2"},
        {"topic": "my ratings"},
        {"kafka_ca_file": "no-such-file.pem"},
    ],
)
def test_bad_settings_are_refused_without_repeating_secrets(given):
    with pytest.raises(ValidationError) as raised:
        KafkaSettings(**given)
    assert "hunter2" not in str(raised.value)
