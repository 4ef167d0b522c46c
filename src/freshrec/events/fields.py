"""The spellings, limits and values of an event's fields, for messages, files and Python alike."""

import math
import re
from datetime import UTC, datetime

from xxhash import xxh3_64_intdigest

from freshrec.settings.events import plain_name

MAX_MESSAGE_BYTES = 65_536
MAX_ID_LENGTH = 512
MAX_TITLE_LENGTH = 1024
MAX_TAGS = 128
MAX_RATING = 1e6
MAX_SECONDS_AHEAD = 86_400

# A time from the first number on counts in units of which a second has the second number.
TIME_UNITS = (1e11, 10**3), (1e14, 10**6), (1e17, 10**9)
MAX_SECONDS = TIME_UNITS[0][0]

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
    "too_many_items",
)

# Where several spellings of one field are present, the earliest here is meant.
SPELLINGS = {
    "user": "user userid uid customerid customer visitorid reviewerid memberid accountid "
    "clientid buyerid shopperid playerid readerid listenerid username",
    "item": "item itemid iid movieid productid product asin sku stockcode articleid bookid isbn "
    "trackid songid videoid businessid contentid gameid recipeid courseid newsid postid movie",
    "rating": "rating overall stars score eventvalue userrating starrating bookrating reviewscore",
    "ts": "ts timestamp time eventtime unixreviewtime datetime date invoicedate",
    "type": "type eventtype event action eventname actiontype interactiontype behaviortype",
    "id": "id eventid",
    "op": "op",
    "into": "into",
    "title": "title name",
    "tags": "tags genres categories category genre",
    "hidden": "hidden",
    "expires_at": "expiresat",
    "created_at": "createdat publishedat",
}
_FIELDS = {
    spelling: (field, preference)
    for field, spellings in SPELLINGS.items()
    for preference, spelling in enumerate(spellings.split())
}


class InvalidEventError(ValueError):
    """A value that no event may have."""

    def __init__(self, reason: str, detail: str) -> None:
        super().__init__(detail)
        self.reason = reason


def field_of(name: str) -> tuple[str, int] | None:
    """The field that `name` spells and how far down its spellings it stands, if it is one."""
    return _FIELDS.get(plain_name(name))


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
    number = _number(value)
    if math.isnan(number) and isinstance(value, str):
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


def event_time(value: object, arrival: float) -> float:
    """The time of an event, which is never after its arrival."""
    if value is None or value == "":
        return arrival
    seconds = unix_seconds(value)
    if seconds > arrival + MAX_SECONDS_AHEAD:
        raise InvalidEventError("future_time", "ts is more than a day ahead")
    return min(seconds, arrival)


def event_weight(value: object, weights: dict[str, float]) -> float:
    """The weight of an event's `type`, from `EventSettings.weights`."""
    if value is None or value == "":
        return 1.0
    if isinstance(value, list | dict):
        raise InvalidEventError("unknown_type", "type must be text")
    name = str(value)
    weight = weights.get(name)
    if weight is None and (weight := weights.get(plain_name(name))) is None:
        raise InvalidEventError(
            "unknown_type", f"type {name[:64]!r} has no weight; add it to event_weights"
        )
    return weight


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


def _number(value: object) -> float:
    """`value` as a float, or NaN where it is not a number."""
    if isinstance(value, bool) or not isinstance(value, int | float | str):
        return math.nan
    try:
        return float(value)
    except (ValueError, OverflowError):
        return math.nan
