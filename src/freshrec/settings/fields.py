"""The field types and the rules that all settings share."""

import re
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

_UNIT_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_DURATION = re.compile(r"\s*(\d+(?:\.\d+)?)\s*(ms|[smhdw])\s*", re.IGNORECASE)


def seconds(value: object) -> object:
    if not isinstance(value, str):
        return value
    if match := _DURATION.fullmatch(value):
        return float(match[1]) * _UNIT_SECONDS[match[2].lower()]
    try:
        return float(value)
    except ValueError:
        raise ValueError("write seconds, or a number with ms, s, m, h, d or w, as in 1d") from None


Seconds = Annotated[float, BeforeValidator(seconds), Field(ge=0)]
"""A duration, given in seconds or as text such as "90s" or "1d"."""


def _http_address(url: str) -> str:
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid or re.search(r"[@,#\s]", url):
        raise ValueError(
            "write one URL that starts with http:// or https://; a login has settings of its own"
        )
    return url


HttpAddress = Annotated[str, AfterValidator(_http_address)]
"""A URL that holds no login, and so may be shown."""


class SettingsGroup(BaseModel):
    """Immutable settings that refuse an unknown name. A field's docstring is its help text."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        use_attribute_docstrings=True,
        hide_input_in_errors=True,
        defer_build=True,
    )
