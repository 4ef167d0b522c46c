"""Messages from confluent-kafka's own serializers, through a real broker and a real registry."""

import json
import random
from contextlib import closing
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path
from uuid import UUID

import grpc_tools
import numpy as np
import orjson
import pytest
from confluent_kafka import Producer
from confluent_kafka.schema_registry import Schema, SchemaReference, SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from grpc_tools import protoc

from deploy.local import SchemaRegistry
from deploy.local.process import wait_until
from freshrec.engine.engine import Engine
from freshrec.events.decoder import Decoder
from freshrec.log import covers
from freshrec.log.kafka import KafkaLog
from freshrec.settings.kafka import KafkaSettings
from freshrec.settings.model import ModelSettings
from freshrec.settings.registry import RegistrySettings
from freshrec.worker.clock import Clock
from freshrec.worker.consume.consumer import Consumer
from freshrec.worker.consume.registry.frames import Frames

MAPPING = "{user: buyer.id, type: kind, ts: at, item: lines[].{item: sku, rating: stars}}"
BUYER_PROTO = 'syntax = "proto3"; package shop; message Buyer { int64 id = 1; }'
ORDER_PROTO = """syntax = "proto3"; package shop;
import "buyer.proto";
import "google/protobuf/timestamp.proto";
message Other {}
message Order {
  enum Kind { VIEW = 0; PURCHASE = 1; }
  message Line { string sku = 1; %s }
  Buyer buyer = 1; Kind kind = 2; google.protobuf.Timestamp at = 3; repeated Line lines = 4;
}"""


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    server = SchemaRegistry(tmp_path_factory.mktemp("registry")).start()
    yield server
    server.kill()


@pytest.fixture(scope="module")
def client(registry):
    return SchemaRegistryClient({"url": registry.url})


def record(name, **fields):
    listed = [{"name": field, "type": kind} for field, kind in fields.items()]
    return {"type": "record", "name": name, "namespace": "shop", "fields": listed}


def avro(client, rated, _):
    client.register_schema("buyer", Schema(json.dumps(record("Buyer", id="long")), "AVRO"))
    line = record("Line", sku="string", **({"stars": ["null", "double"]} if rated else {}))
    order = record(
        "Order",
        buyer="shop.Buyer",
        kind={"type": "enum", "name": "Kind", "symbols": ["VIEW", "PURCHASE"]},
        at={"type": "long", "logicalType": "timestamp-millis"},
        lines={"type": "array", "items": line},
    )
    references = [SchemaReference("shop.Buyer", "buyer", 1)]
    return AvroSerializer(client, Schema(json.dumps(order), "AVRO", references))


def json_schema(client, rated, _):
    schema = {"$schema": "http://json-schema.org/draft-07/schema#", "title": "Order"}
    schema |= {"type": "object", "description": f"rated: {rated}"}
    return JSONSerializer(json.dumps(schema), client)


def compiled(folder, name, **texts):
    for file, text in texts.items():
        (folder / f"{file}.proto").write_text(text)
    included = f"-I{Path(grpc_tools.__file__).with_name('_proto')}"
    options = [f"-I{folder}", included, "--include_imports", f"-o{folder}/out", f"{file}.proto"]
    assert not protoc.main(["protoc", *options])
    pool = descriptor_pool.DescriptorPool()
    for each in descriptor_pb2.FileDescriptorSet.FromString((folder / "out").read_bytes()).file:
        pool.Add(each)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(name))


def protobuf(client, rated, folder):
    text = ORDER_PROTO % ("float stars = 2;" * rated)
    kind = compiled(folder, "shop.Order", buyer=BUYER_PROTO, order=text)
    serialize = ProtobufSerializer(kind, client)

    def write(order, context):
        at = datetime.fromtimestamp(order["at"] / 1000, UTC)
        return serialize(kind(**order | {"at": at}), context)

    return write


def protobuf_as_text(client, rated, folder):
    """The Java client registers the text of a .proto file, and this registry gives that back."""
    client.register_schema("buyer-text", Schema(BUYER_PROTO, "PROTOBUF"))
    text = ORDER_PROTO % ("float stars = 2;" * rated)
    references = [SchemaReference("buyer.proto", "buyer-text", 1)]
    schema_id = client.register_schema("order-text", Schema(text, "PROTOBUF", references))
    write = protobuf(client, rated, folder)
    return lambda order, context: b"\0" + schema_id.to_bytes(4) + write(order, context)[5:]


def plain_json(*_):
    return lambda order, _: orjson.dumps(order)


def orders():
    """Lines gain `stars` half way, and some lines go without."""
    rng = random.Random(0)
    for number in range(300):
        rated = number >= 150
        lines = [{"sku": f"é{rng.randrange(40)}"} for _ in range(rng.randrange(4))]
        for line in lines[: 2 * rated]:
            line["stars"] = rng.choice([1, 2.5, 4.1, 5])
        order = {"buyer": {"id": 2**40 + rng.randrange(25)}, "lines": lines}
        order |= {
            "kind": rng.choice(["VIEW", "PURCHASE"]),
            "at": 1_700_000_000_123 + 60_007 * number,
        }
        yield rated, order


def learned(kafka, topic, serializers, registry):
    source = KafkaLog(KafkaSettings(kafka=kafka, topic=f"{topic}-source", partitions=1))
    own = KafkaLog(KafkaSettings(kafka=kafka, topic=topic, partitions=1))
    source.create()
    own.create()
    producer = Producer({"bootstrap.servers": kafka})
    context = SerializationContext(source.topic, MessageField.VALUE)
    for rated, order in orders():
        producer.produce(source.topic, serializers[rated](order, context))
    assert not producer.flush(60)
    producer.close()
    engine, settings = Engine(ModelSettings()), RegistrySettings(schema_registry=registry.url)
    with closing(own.read({}, sources=[source.topic])) as feed:
        sources = {source.topic: MAPPING}
        consumer = Consumer(feed, Decoder(engine.settings), sources, [], Clock(), settings)

        def caught_up():
            if (arrived := consumer.next(0.05)) and arrived.events:
                assert not arrived.rejections
                engine.learn(arrived.events.batch)
            return covers(consumer.position, {(source.topic, 0): 300})

        wait_until(caught_up, "every message")
    return engine


@pytest.fixture(scope="module")
def twin(kafka, registry):
    engine = learned(kafka, "json-twins", [plain_json()] * 2, registry)
    assert engine.counts["events"] == sum(len(order["lines"]) for _, order in orders())
    return engine


@pytest.mark.parametrize("serializer", [avro, protobuf, protobuf_as_text, json_schema])
def test_each_format_gives_the_model_of_its_json_twin_across_a_schema_change(
    kafka, topic, registry, client, twin, tmp_path, serializer
):
    serializers = [serializer(client, rated, tmp_path) for rated in (False, True)]
    engine = learned(kafka, topic, serializers, registry)
    assert client.get_versions(f"{topic}-source-value") == [1, 2]
    assert engine.counts == twin.counts
    np.testing.assert_equal(engine.state()[1], twin.state()[1])


def opened(registry, *messages):
    frames = Frames(RegistrySettings(schema_registry=registry.url), Clock())
    count = len(messages)
    wait_until(lambda: frames.ready(list(messages), [0.0] * count) == count, "the schemas")
    return list(map(frames.opened, messages))


def test_avros_logical_types_become_what_events_take(registry, client, topic):
    def decimal(scale):
        return {"type": "bytes", "logicalType": "decimal", "precision": 30, "scale": scale}

    uuid, day = {"type": "string", "logicalType": "uuid"}, {"type": "int", "logicalType": "date"}
    kinds = record("All", a=decimal(2), b=decimal(0), c=decimal(0), d=uuid, e=day, f="bytes")
    value = {"a": Decimal("4.50"), "b": Decimal(7), "c": Decimal(10**25), "d": UUID(int=1)}
    context = SerializationContext(topic, MessageField.VALUE)
    message = AvroSerializer(client, json.dumps(kinds))(value | {"e": 1, "f": b"\xff"}, context)
    whole, *broken = opened(registry, message, message[:-1], message + b"\0", message[:5])
    expected = [4.5, 7, str(10**25), str(UUID(int=1)), "1970-01-02", "/w=="]
    assert list(orjson.loads(whole).values()) == expected
    assert [each.reason for each in broken] == ["bad_encoding"] * 3


def test_protobufs_defaults_are_values_only_where_that_is_safe(registry, client, topic, tmp_path):
    text = """syntax = "proto3"; import "google/protobuf/wrappers.proto";
    message Outer { message Inner {
      int64 ts = 1; string type = 2; bool in_stock = 3; optional int32 rating = 4;
      optional bool hidden = 5; map<string, uint64> attrs = 6; repeated string tags = 7;
      google.protobuf.StringValue user_id = 8; bytes raw = 9;
    } }"""
    kind = compiled(tmp_path, "Outer.Inner", inner=text)
    value = kind(rating=0, attrs={"n": 2**60}, user_id={"value": "u"}, raw=b"\xff")
    context = SerializationContext(topic, MessageField.VALUE)
    message = ProtobufSerializer(kind, client)(value, context)
    whole, *broken = opened(registry, message, message[:-1], message[:5] + b"\2\x10")
    assert orjson.loads(whole) == {
        **{"in_stock": False, "rating": 0, "attrs": {"n": 2**60}},
        **{"tags": [], "user_id": "u", "raw": "/w=="},
    }
    assert [each.reason for each in broken] == ["bad_encoding"] * 2


def test_an_id_that_the_registry_lacks_is_rejected(registry):
    unknown = opened(registry, b"\0\0\1\0\0\2u", b"\0\xff\xff\xff\xff\2u")
    assert [each.reason for each in unknown] == ["unknown_schema"] * 2
    assert "65536" in unknown[0].detail
