"""Protobuf to JSON, by descriptors from the registry and with no generated code."""

import re
import subprocess
import sys
from base64 import b64decode, b64encode
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import confluent_kafka.schema_registry.protobuf  # noqa: F401 - loads the types that no registry lists
import grpc_tools  # noqa: F401 - or its absence would show only at the first schema in text
import numpy as np
import orjson
from confluent_kafka.schema_registry.serde import SchemaId
from google.protobuf import descriptor_pool, json_format, message_factory
from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet

_BASE64 = re.compile(r"[A-Za-z0-9+/]+=*")
_IMPORT = re.compile(r"""\bimport\s+(?:public\s+|weak\s+)?["']([^"']+)["']""")
_OWN_NAME = "freshrec-schema.proto"

Files = dict[str, Any]
"""Descriptors by file name, each after those that it imports."""


def reader(text: str, referred: Mapping[str, str]) -> Callable[[bytes], bytes]:
    files: Files = {}
    for name, each in {**referred, _OWN_NAME: text}.items():
        if name not in files:
            files[name] = _descriptor(each, files)
            files[name].name = name
    pool = descriptor_pool.DescriptorPool()
    for file in files.values():
        pool.Add(file)

    @lru_cache
    def kind_at(first: int, *inner: int) -> Any:
        kind = files[_OWN_NAME].message_type[first]
        found = pool.FindFileByName(_OWN_NAME).message_types_by_name[kind.name]
        for index in inner:
            found = found.nested_types[index]
        return message_factory.GetMessageClass(found)

    def read(payload: bytes) -> bytes:
        frame = SchemaId("PROTOBUF")  # which reads the message's place in its file, after any id
        body = frame.from_bytes(BytesIO(bytes(5) + payload)).read()
        return orjson.dumps(_message(kind_at(*frame.message_indexes or ()).FromString(body)))

    return read


def _descriptor(schema: str, files: Files) -> Any:
    """Some registries give a descriptor when asked for one, and others what was registered."""
    if _BASE64.fullmatch(schema):
        file = FileDescriptorProto.FromString(b64decode(schema))
        _add_built_in(file.dependency, files)
        return file
    _add_built_in(_IMPORT.findall(schema), files)
    with TemporaryDirectory(prefix="freshrec-") as folder:
        Path(folder, _OWN_NAME).write_text(schema, "utf-8")
        Path(folder, "in").write_bytes(FileDescriptorSet(file=files.values()).SerializeToString())
        options = ["-I.", "--descriptor_set_in=in", "--descriptor_set_out=out", _OWN_NAME]
        command = [sys.executable, "-P", "-m", "grpc_tools.protoc", *options]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        if done.returncode < 0:
            raise OSError(f"protoc was ended by signal {-done.returncode}")
        if done.returncode:
            raise ValueError(done.stderr.strip())
        return FileDescriptorSet.FromString(Path(folder, "out").read_bytes()).file[0]


def _add_built_in(names: Iterable[str], files: Files) -> None:
    for name in names:
        if name not in files and name.startswith(("google/", "confluent/")):
            data = descriptor_pool.Default().FindFileByName(name).serialized_pb
            file = FileDescriptorProto.FromString(data)
            _add_built_in(file.dependency, files)
            files[name] = file


def _message(message: Any) -> Any:
    """Unlike in Protobuf's own JSON, 64-bit integers are numbers, and false is not left out.

    A 0 or a "" that cannot be told from no value is left out, or each would be a rating or a time.
    """
    kind = message.DESCRIPTOR
    if kind.full_name.startswith("google.protobuf."):
        return json_format.MessageToDict(message, True, True, descriptor_pool=kind.file.pool)
    given = dict(message.ListFields())
    for field in kind.fields:
        if not field.has_presence and (
            field.is_repeated or field.type in (field.TYPE_BOOL, field.TYPE_ENUM)
        ):
            given[field] = getattr(message, field.name)
    return {field.name: _field(field, value) for field, value in given.items()}


def _field(field: Any, value: Any) -> Any:
    if field.message_type and field.message_type.GetOptions().map_entry:
        entry = field.message_type.fields_by_name["value"]
        return {str(key): _value(entry, value[key]) for key in sorted(value)}
    return [_value(field, each) for each in value] if field.is_repeated else _value(field, value)


def _value(field: Any, value: Any) -> Any:
    if field.message_type:
        return _message(value)
    if field.enum_type and value in field.enum_type.values_by_number:
        return field.enum_type.values_by_number[value].name
    if field.type == field.TYPE_FLOAT:
        return float(str(np.float32(value)))  # 4.1, not 4.099999904632568
    return b64encode(value).decode() if isinstance(value, bytes) else value
