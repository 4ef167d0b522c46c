"""Avro to JSON, by the schema that the message was written with."""

from base64 import b64encode
from collections.abc import Callable, Mapping
from decimal import Decimal
from io import BytesIO
from typing import Any

import fastavro
import orjson


def reader(text: str, referred: Mapping[str, str]) -> Callable[[bytes], bytes]:
    named: dict[str, Any] = {}
    for each in referred.values():
        fastavro.parse_schema(orjson.loads(each), named)
    schema = fastavro.parse_schema(orjson.loads(text), named, expand=bool(referred))

    def read(payload: bytes) -> bytes:
        stream = BytesIO(payload)
        value = fastavro.schemaless_reader(stream, schema)
        if stream.tell() != len(payload):
            raise ValueError("bytes are left over")
        return orjson.dumps(value, default=_plain)

    return read


def _plain(value: bytes | Decimal) -> str | float:
    if isinstance(value, bytes):
        return b64encode(value).decode()
    if value != value.to_integral_value():
        return float(value)
    return int(value) if abs(value) < 2**63 else str(int(value))  # as a database's ids are
