"""docs/events.md says what the decoder does."""

import math
import re
from pathlib import Path

from freshrec.cli.client import Client
from freshrec.events import fields, schema
from freshrec.events.batch import Rejected
from freshrec.events.decoder import Decoder
from freshrec.settings.events import EventSettings, plain_name

MANUAL = (Path(__file__).parents[2] / "docs" / "events.md").read_text("utf-8")


def table(heading):
    section = MANUAL.split(f"## {heading}\n")[1].split("\n## ")[0]
    return [line.strip("| ").split(" | ") for line in section.splitlines() if line[:1] == "|"][2:]


def quoted(cell):
    return re.findall("`(.+?)`", cell)


def test_the_examples_are_accepted():
    examples = re.search("```json\n(.*?)```", MANUAL, re.S)[1].encode().splitlines()
    batch = Decoder(EventSettings()).messages(examples, [2e9] * len(examples))
    assert len(batch) == 8
    assert not [op for op in batch.ops.values() if isinstance(op, Rejected)]


def test_every_type_is_listed_with_its_weight():
    listed = {
        plain_name(name): float(weight.replace("−", "-"))
        for weight, names in table("Types and weights")
        for name in quoted(names)
    }
    assert listed == EventSettings().weights


def test_every_spelling_is_listed_in_order():
    listed = {quoted(field)[0]: quoted(others) for field, others in table("Spellings")}
    for field, spellings in schema.SPELLINGS.items():
        assert [plain_name(field), *listed.get(field, [])] == spellings


def test_every_field_and_placeholder_is_listed():
    assert all(f"`{field}`" in MANUAL for field in schema.FIELDS)
    listed = set(quoted(MANUAL.split("### Guests\n")[1].split("\n## ")[0].lower()))
    assert {name for name in fields.PLACEHOLDERS if name.strip("0-")} <= listed


def test_every_field_of_an_item_is_a_flag(cli, monkeypatch):
    sent = []
    monkeypatch.setattr(Client, "post", lambda *given: sent.append(given[2]) or {"position": ""})
    flags = "--title T --tag a --tag b --hidden --expires-at never --created-at 5 --embedding 1,2"
    cli("item", "i", *flags.split())
    update = Decoder(EventSettings()).messages(sent, [2e9]).ops[0]
    assert update[:6] == ("T", ("a", "b"), True, math.inf, 5, (1, 2))


def test_every_reason_and_limit_is_listed():
    assert tuple(quoted(reason)[0] for reason, _ in table("Rejected messages")) == fields.REASONS
    assert [int(re.sub(r"\D", "", limit)) for _, limit in table("Limits")] == [
        fields.MAX_MESSAGE_BYTES,
        fields.MAX_ARRAY_EVENTS,
        fields.MAX_ARRAY_BYTES,
        fields.MAX_ID_LENGTH,
        fields.MAX_TITLE_LENGTH,
        fields.MAX_TAGS,
        fields.MAX_EMBEDDING_LENGTH,
        fields.MAX_RATING,
        fields.MAX_SHOWN,
    ]
