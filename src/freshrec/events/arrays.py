"""Messages that hold a JSON array of events. Each element stands or falls alone."""

import json
import re

import msgspec

from freshrec.events.batch import Rejected
from freshrec.events.fields import MAX_ARRAY_BYTES, MAX_ARRAY_EVENTS

_OPENING = re.compile(rb"[ \t\r\n]*\[")
_SPLIT = msgspec.json.Decoder(list[msgspec.Raw]).decode


def is_array(message: bytes) -> bool:
    return bool(_OPENING.match(message))


def elements(array: bytes) -> list[bytes] | Rejected:
    """The text of each element, or why there are none."""
    if len(array) > MAX_ARRAY_BYTES:
        return Rejected("too_large", f"the array is over the limit of {MAX_ARRAY_BYTES} bytes")
    try:
        found = _split(array)
    except (ValueError, RecursionError) as error:
        return Rejected("bad_json", f"the array cannot be read: {error}")
    if len(found) > MAX_ARRAY_EVENTS:
        return Rejected("too_large", f"the array is over the limit of {MAX_ARRAY_EVENTS} events")
    return found


def _split(array: bytes) -> list[bytes]:
    try:
        return list(map(bytes, _SPLIT(array)))
    except msgspec.DecodeError:
        # A NaN or half a surrogate pair, which many producers write, spoils only its own element.
        values = json.loads(array.decode(errors="surrogateescape"))
        texts = (json.dumps(value, ensure_ascii=False) for value in values)
        return [text.encode(errors="backslashreplace") for text in texts]
