"""Read messages whose keys are known straight into columns, with no dict for each."""

from collections.abc import Sequence
from functools import lru_cache
from operator import attrgetter
from typing import Annotated, Any

import msgspec

_MOST_KEYS = 128
# The values that orjson reads alike. It would make a float of a longer integer.
_SCALAR = str | Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)] | float | bool | None
_TEXTS = list[str] | None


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
        self._decode = msgspec.json.Decoder(struct).decode
        self._getters = [attrgetter(names[key]) if key else None for key in wanted]

    def columns(self, messages: list[bytes]) -> list[list[Any] | None] | None:
        """None unless every message has this shape."""
        try:
            structs = list(map(self._decode, messages))
        except (msgspec.DecodeError, UnicodeDecodeError):
            return None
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
