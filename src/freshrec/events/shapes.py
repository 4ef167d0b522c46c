"""Read messages whose keys are known straight into columns, with no dict for each."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import chain
from operator import attrgetter
from typing import Annotated, Any

import msgspec

_MOST_KEYS = 128
# The values that orjson reads alike. It would make a float of a longer integer.
_SCALAR = str | Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)] | float | bool | None
_TEXTS = list[str] | None

Table = list[list[Any] | None]
"""A list of values, or None, for each column."""


class Shape:
    """Flat objects with no keys but `keys`. `wanted` holds a key, or None, for each column.

    Only the key `listed` holds a list, of texts.
    """

    def __init__(
        self, keys: frozenset[str], wanted: Sequence[str | None], listed: str | None
    ) -> None:
        names = {key: f"field_{number}" for number, key in enumerate(keys)}
        struct = msgspec.defstruct(
            "Message",
            [(name, _TEXTS if key == listed else _SCALAR, None) for key, name in names.items()],
            rename={name: key for key, name in names.items()},
            forbid_unknown_fields=True,
            gc=False,
        )
        self._object = msgspec.json.Decoder(struct).decode
        self._array = msgspec.json.Decoder(list[struct]).decode  # type: ignore[valid-type]
        self._getters = [attrgetter(names[key]) if key else None for key in wanted]

    def of_objects(self, messages: list[bytes]) -> Table | None:
        """None unless every message has this shape."""
        try:
            return self._table(list(map(self._object, messages)))
        except (msgspec.DecodeError, UnicodeDecodeError):
            return None

    def of_arrays(self, messages: list[bytes]) -> tuple[Table, list[int]] | None:
        """The same for the elements of arrays, with how many each array has."""
        try:
            arrays = list(map(self._array, messages))
        except (msgspec.DecodeError, UnicodeDecodeError):
            return None
        return self._table(list(chain.from_iterable(arrays))), list(map(len, arrays))

    def _table(self, structs: list[Any]) -> Table:
        return [getter and list(map(getter, structs)) for getter in self._getters]


@lru_cache(maxsize=64)
def shape_of(
    keys: frozenset[str], wanted: tuple[str | None, ...], listed: str | None
) -> Shape | None:
    """None where there are very many keys, or one that msgspec cannot name."""
    try:
        return Shape(keys, wanted, listed) if len(keys) <= _MOST_KEYS else None
    except ValueError:
        return None
