"""The limits and valid values of an event's fields, for messages, files and Python alike."""

import math
import re
from datetime import UTC, datetime
from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest

from freshrec.arrays import Hashes
from freshrec.settings.events import plain_name

MAX_MESSAGE_BYTES = 262_144  # of one event, alone or in an array
MAX_ARRAY_EVENTS = 10_000
MAX_ARRAY_BYTES = 8 * 2**20
MAX_ID_LENGTH = 512
MAX_TITLE_LENGTH = 1024
MAX_TAGS = 128
MAX_EMBEDDING_LENGTH = 4096
MAX_RATING = 1e6
MAX_ATTRIBUTES = 256  # names, in one event and in the whole catalogue
MAX_NAME_LENGTH = 64
MAX_LISTED = 512  # texts in one attribute
MAX_SECONDS_AHEAD = 86_400
MAX_SHOWN = 1000  # items in one list
MAX_VARIANTS = 32  # of one experiment
MAX_EXPERIMENTS = 256  # that run at once

NAME = "[A-Za-z0-9_-]{1,64}"
"""Of a shelf, a variant or an experiment."""

# A time from the first number on counts in units of which a second has the second number.
TIME_UNITS = (1e11, 10**3), (1e14, 10**6), (1e17, 10**9)
MAX_SECONDS = TIME_UNITS[0][0]
USUAL_SECONDS = 1e8  # from here up to `MAX_SECONDS`, a number can only be Unix seconds

PACKED_DAYS = 19_700_101, 21_991_231
PACKED_DATES = {8: "%Y%m%d", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S", 17: "%Y%m%d%H%M%S%f"}
"""A whole number of so many digits, starting with one of those days, is a date and not Unix time.

As Unix time it would lie in 1970, in 1976 or after 2590.
"""

_PACKED_RANGES = [
    (PACKED_DAYS[0] * 10.0 ** (digits - 8), (PACKED_DAYS[1] + 1) * 10.0 ** (digits - 8))
    for digits in PACKED_DATES
]

# Text such as "02012025", "250102", "202501" or "2025" is a date, and never a time in 1970.
_DATE_TEXT = re.compile(r"\d{8}|\d\d(0[1-9]|1[0-2])[0-3]\d|(19[7-9]|2[01]\d)\d(0[1-9]|1[0-2])?")

PLACEHOLDERS = frozenset(
    {"", "-", "null", "(null)", "<null>", "\\n", "undefined", "none", "nil", "<nil>", "nan"}
    | {"na", "n/a", "#n/a", "<na>", "(none)", "(not set)", "[object object]"}
    | {"00000000-0000-0000-0000-000000000000", "0" * 32}
)
"""What programs write for a missing user, in lower case and without surrounding space.

None may have a digit from 1 to 9, by which `columns` passes ids quickly.
"""

FILE_ID_PREFIX = "file:"
"""Starts the `id` of an imported row. Such ids are remembered for good, not just for a horizon."""

_OWN_ID_PREFIX = FILE_ID_PREFIX + "="
"""Starts the `id` of an imported row that has its own: two hex digits for its type, then that."""

LIVE_KEY, OWN_KEY, FILE_KEY = 2, 1, 3
"""The lowest two bits of an `event_key`. Those of imported rows are odd."""

TYPE_BITS = 0xFF << 2
"""But for these bits and the lowest two, an `OWN_KEY` is the key of the same event sent live."""

_TYPE_SEED = 554  # gives each built-in type its own digits; stored ids depend on it
_OWN_ID = re.compile(f"{_OWN_ID_PREFIX}([0-9a-f]{{2}})")

REASONS = (
    "empty",
    "too_large",
    "bad_json",
    "not_an_object",
    "unknown_op",
    "unknown_type",
    "missing_field",
    "bad_id",
    "bad_rating",
    "bad_time",
    "future_time",
    "bad_field",
    "bad_mapping",
    "unknown_schema",
    "bad_encoding",
    "too_many_items",
    "too_many_attributes",
    "too_many_experiments",
)


Attribute = bool | int | float | str | tuple[str, ...]

RESERVED_NAMES = ("item", "title", "tags", "group", "score", "signals", "because")
"""A list's entry has these of its own, so no attribute may."""


class InvalidEventError(ValueError):
    """A value that no event may have."""

    def __init__(self, reason: str, detail: str) -> None:
        super().__init__(detail)
        self.reason = reason


def text_id(value: object, field: str) -> str:
    """An id as text: the integer 42 is "42"."""
    if type(value) is float and value.is_integer() and abs(value) < 2**53:
        value = int(value)
    if type(value) is int:
        value = str(value)
    if value is None or value == "":
        raise InvalidEventError("missing_field", f"{field} is missing")
    if not isinstance(value, str):
        raise InvalidEventError("bad_id", f"{field} must be text or an integer of up to 64 bits")
    if len(value) > MAX_ID_LENGTH:
        raise InvalidEventError(
            "bad_id", f"{field} is longer than the limit of {MAX_ID_LENGTH} characters"
        )
    return value


def id_lines(values: list[Any]) -> bytes | None:
    """Each value after a line break, if all are text that `text_id` plainly takes as it is.

    Raises UnicodeEncodeError for half a surrogate pair.
    """
    try:
        lines = b"\n" + "\n".join(values).encode()
    except TypeError:
        return None
    if len(lines) <= MAX_ID_LENGTH:
        return lines if all(values) and lines.count(b"\n") == len(values) else None
    sizes = np.diff(np.flatnonzero(np.frombuffer(lines + b"\n", np.uint8) == ord("\n")))
    fit = len(sizes) == len(values) and sizes.min() > 1 and sizes.max() <= MAX_ID_LENGTH + 1
    return lines if fit else None


def user_id(value: object, field: str = "user") -> str:
    """The id of one person, which a placeholder that all guests share is not."""
    text = text_id(value, field)
    if text.strip().lower() in PLACEHOLDERS:
        raise InvalidEventError(
            "bad_id", f"{field} {text[:40]!r} stands for no user; give each guest an id"
        )
    return text


def title(value: object, field: str) -> str:
    if type(value) not in (str, int) or len(str(value)) > MAX_TITLE_LENGTH:
        raise InvalidEventError(
            "bad_field", f"{field} must be text of up to {MAX_TITLE_LENGTH} characters"
        )
    return str(value)


def tags(value: object, field: str) -> tuple[str, ...]:
    listed = [value] if value and isinstance(value, str) else value or []
    if not isinstance(listed, list | tuple) or len(listed) > MAX_TAGS:
        raise InvalidEventError("bad_field", f"{field} must be a list of up to {MAX_TAGS}")
    return tuple(dict.fromkeys(text_id(tag, "a tag") for tag in listed))


def group(value: object, field: str) -> str:
    return "" if value == "" else text_id(value, field)


def shelf_name(value: object, field: str) -> str:
    """A `NAME`, or "" where there is none."""
    if value is None or value == "":
        return ""
    if type(value) not in (str, int) or not re.fullmatch(NAME, str(value)):
        raise InvalidEventError("bad_field", f"{field} must be 1 to 64 of A-Z, a-z, 0-9, _ and -")
    return str(value)


def shown_items(value: Any, field: str) -> tuple[str, ...]:
    """Ids, or the entries of an answer, which have theirs under `item`."""
    if value is None:
        raise InvalidEventError("missing_field", f"{field} is missing")
    if type(value) is not list or len(value) > MAX_SHOWN:
        raise InvalidEventError("bad_field", f"{field} must be a list of up to {MAX_SHOWN} ids")
    try:
        if len("".join(value)) <= MAX_ID_LENGTH and all(value):
            return tuple(value)
    except TypeError:
        value = [each.get("item") if type(each) is dict else each for each in value]
    return tuple([text_id(each, "a shown item") for each in value])


def attributes(value: object, field: str) -> dict[str, Attribute | None]:
    """None clears an attribute, as does an empty list."""
    if not isinstance(value, dict) or len(value) > MAX_ATTRIBUTES:
        raise InvalidEventError(
            "bad_field", f"{field} must be an object with up to {MAX_ATTRIBUTES} keys"
        )
    return {attribute_name(name): _attribute(each, name) for name, each in value.items()}


def attribute_name(name: str) -> str:
    if name in RESERVED_NAMES:
        raise InvalidEventError(
            "bad_field", f"{name} is not free as an attribute's name; rename it"
        )
    if not 0 < len(name) <= MAX_NAME_LENGTH or "," in name:
        raise InvalidEventError(
            "bad_field", f"an attribute's name has 1 to {MAX_NAME_LENGTH} characters, and no comma"
        )
    return name


def _attribute(value: Any, name: str) -> Attribute | None:
    kind = type(value)
    if value is None or kind in (bool, float) or (kind is int and abs(value) <= 2**53):
        return value  # type: ignore[no-any-return]
    if kind is str and len(value) <= MAX_TITLE_LENGTH:
        return str(value)
    if kind is list and len(value) <= MAX_LISTED and set(map(type, value)) <= {str, int}:
        return tuple(title(each, f"a member of {name}") for each in value) or None
    raise InvalidEventError(
        "bad_field",
        f"the attribute {name} must be a number (if whole, up to 2^53), true, false, text of up "
        f"to {MAX_TITLE_LENGTH} characters, a list of up to {MAX_LISTED} texts, or null",
    )


def flag(value: object, field: str) -> bool:
    if value not in (True, False):
        raise InvalidEventError("bad_field", f"{field} must be true or false")
    return bool(value)


def vector(value: object, field: str) -> tuple[float, ...]:
    """A list of numbers, or text that separates them with commas, semicolons, bars or spaces."""
    if isinstance(value, str):
        text = value.strip().strip("[]{}()").strip()
        value = re.split(r"\s*[;|]\s*" if re.search("[;|]", text) else r"\s*,\s*|\s+", text)
        value = value if text else []
    if isinstance(value, list | tuple) and len(value) <= MAX_EMBEDDING_LENGTH:
        numbers = tuple(value if set(map(type, value)) == {float} else map(_number, value))
        if sum(map(abs, numbers)) < 1e38:  # so that each is finite as a float32
            return numbers
    raise InvalidEventError(
        "bad_field", f"{field} must be a list of up to {MAX_EMBEDDING_LENGTH} finite numbers"
    )


def rating_bounds(scale: tuple[float, float] | None) -> tuple[float, float]:
    return scale or (-MAX_RATING, MAX_RATING)


def rating_value(value: object, low: float, high: float) -> float:
    """A rating as a number, or NaN where there is none."""
    if value is None or value == "":
        return math.nan
    number = _number(value)
    if not low <= number <= high:
        raise InvalidEventError("bad_rating", f"rating must be a number from {low:g} to {high:g}")
    return number


def unix_seconds(value: object, field: str = "ts") -> float:
    """Unix time in s, ms, µs or ns, or ISO 8601 (UTC unless it says otherwise), as seconds."""
    is_iso = type(value) is str and value[4:8:3] == "--"
    number = math.nan if is_iso else _number(value)
    if USUAL_SECONDS <= number < MAX_SECONDS:
        return number
    is_date = type(value) is str and not is_iso and _DATE_TEXT.fullmatch(value.strip())
    if is_date or (number.is_integer() and may_be_packed_date(number)):
        value, number = _packed_date(value, number), math.nan
    elif math.isnan(number) and isinstance(value, str):
        try:
            value = datetime.fromisoformat(value.strip().upper())
        except ValueError:
            value = None
    if isinstance(value, datetime):
        number = value.replace(tzinfo=value.tzinfo or UTC).timestamp()
    elif MAX_SECONDS <= number < 1e20:
        # An integer is divided as an integer, so that every unit gives the same float.
        whole = int(value) if isinstance(value, int | str) and str(value).isdigit() else number
        return whole / max(divisor for least, divisor in TIME_UNITS if number >= least)
    if not 0 <= number < 1e20:
        raise InvalidEventError(
            "bad_time", f"{field} must be Unix time in s, ms, µs or ns, or ISO 8601, from 1970 on"
        )
    return number


def may_be_packed_date(number: Any) -> Any:
    """Whether a number, or each one in an array, lies in a range of `PACKED_DATES`."""
    found = False
    for low, high in _PACKED_RANGES:
        found = found | (low <= number) & (number < high)
    return found


def _packed_date(value: Any, number: float) -> datetime | None:
    """None unless its digits are a date, as in 20250102."""
    digits = str(int(number) if isinstance(value, float) else value).strip().partition(".")[0]
    try:
        date = datetime.strptime(digits, PACKED_DATES[len(digits)])
    except (KeyError, ValueError):
        return None
    return date if may_be_packed_date(number) else None


def event_time(value: object, arrival: float) -> float:
    """The time of an event, which is never after its arrival."""
    if value is None or value == "":
        return arrival
    seconds = unix_seconds(value)
    if seconds > arrival + MAX_SECONDS_AHEAD:
        raise InvalidEventError("future_time", "ts is more than a day ahead")
    return min(seconds, arrival)


def type_code(value: object, codes: dict[str, int]) -> int:
    """The code of an event's `type`, from `EventSettings.type_codes`."""
    if value is None or value == "":
        return 0
    if isinstance(value, list | dict):
        raise InvalidEventError("unknown_type", "type must be text")
    name = str(value)
    code = codes.get(name) or codes.get(plain_name(name))
    if code is None:
        raise InvalidEventError(
            "unknown_type", f"type {name[:64]!r} has no weight; add it to event_weights"
        )
    return code


def own_id_prefix(event_type: str) -> str:
    """What comes before the own `id` of an imported row of this type."""
    digits = xxh3_64_intdigest(plain_name(event_type).encode(), _TYPE_SEED) % 256
    return f"{_OWN_ID_PREFIX}{digits:02x}"


def event_key(value: object, user_id: str, item_id: str) -> int:
    """A non-zero hash of (id, user, item). 0 without an id."""
    if value is None or value == "":
        return 0
    event_id, kind, type_bits = text_id(value, "id"), LIVE_KEY, 0
    if event_id.startswith(FILE_ID_PREFIX):
        kind = FILE_KEY
        if own := _OWN_ID.match(event_id):
            event_id, kind, type_bits = event_id[own.end() :], OWN_KEY, int(own[1], 16) << 2
    digest = xxh3_64_intdigest(f"{event_id}\0{user_id}\0{item_id}".encode())
    return digest & ~3 ^ type_bits | kind


def plain_event_keys(ids: list[Any], user_ids: list[str], item_ids: list[str]) -> Hashes | None:
    """`event_key` of each row, if all ids are valid text and either all or none are imported."""
    if not (lines := id_lines(ids)):
        return None
    imported = lines.count(f"\n{FILE_ID_PREFIX}".encode())
    if imported and (imported < len(ids) or _OWN_ID_PREFIX.encode() in lines):
        return None
    texts = map(str.encode, map("\0".join, zip(ids, user_ids, item_ids, strict=True)))
    digests = np.fromiter(map(xxh3_64_intdigest, texts), np.uint64, len(ids))
    return digests & ~np.uint64(3) | np.uint64(FILE_KEY if imported else LIVE_KEY)


def _number(value: object) -> float:
    """`value` as a float, or NaN where it is not a number."""
    if isinstance(value, bool) or not isinstance(value, int | float | str):
        return math.nan
    try:
        return float(value)
    except (ValueError, OverflowError):
        return math.nan
