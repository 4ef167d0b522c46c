"""The `--where` filter: comparisons of columns with values, joined by `and`."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from freshrec.files import columns
from freshrec.files.database import double, literal
from freshrec.files.options import FileError

_QUOTED = r"""'(?:[^']|'')*'|"(?:[^"]|"")*\""""
_CONDITION = re.compile(
    rf"""\s*(?P<column>{_QUOTED}|[^=!<>'"()]+?)\s*(?:
        (?P<sign>==?|!=|<>|<=|>=|<|>)\s*(?P<value>{_QUOTED}|[^=!<>'"()]*?)
        | \s(?P<among>(?:not\s+)?in)\s*\((?P<values>(?:{_QUOTED}|[^'"()])*)\)
        | \sis\s+(?P<null>(?:not\s+)?null)
    )\s*(?:\sand\s|$)""",
    re.IGNORECASE | re.VERBOSE,
)
_NUMBER = re.compile(r"[-+]?\d+(\.\d+)?")


class Condition(NamedTuple):
    column: int
    sign: str  # =, !=, <, <=, > or >=; the first two take any number of values
    values: list[str]

    @property
    def on_numbers(self) -> bool:
        return self.sign not in ("=", "!=") and bool(_NUMBER.fullmatch(self.values[0]))

    def sql(self, cell: str, number: str) -> str:
        """The test, given SQL for the cell as text and as a number."""
        if self.on_numbers:
            return f"{number} {self.sign} {double(float(self.values[0]))}"
        if self.sign not in ("=", "!="):
            return f"nullif({cell}, '') {self.sign} {literal(self.values[0])}"
        # 5 also matches 5.0, but 42 does not match the id 042.
        whole = f"regexp_replace(coalesce({cell}, ''), '^(-?\\d+)[.,]0+$', '\\1')"
        values = [re.sub(r"^(-?\d+)\.0+$", r"\1", value) for value in self.values]
        return f"{whole} {'NOT ' * (self.sign == '!=')}IN ({', '.join(map(literal, values))})"


def parse(where: str | None, names: Sequence[str]) -> list[Condition]:
    conditions = []
    rest = (where or "").strip()
    while rest:
        match = _CONDITION.match(rest)
        if not match:
            raise FileError(
                f"--where cannot read {rest!r}; write conditions such as "
                "\"quantity > 0 and country != 'FR' and type in (view, cart)\""
            )
        name = _unquoted(match["column"])
        if (column := columns.find(names, name)) is None:
            raise FileError(f"--where names {name!r}, but the columns are {columns.listed(names)}")
        if match["sign"]:
            sign = {"==": "=", "<>": "!="}.get(match["sign"], match["sign"])
            values = [match["value"]]
        else:
            sign = "!=" if (match["among"] or match["null"]).lower().startswith("not") else "="
            values = re.findall(rf"{_QUOTED}|[^,\s][^,]*", match["values"] or "") or [""]
        condition = Condition(column, sign, list(map(_unquoted, values)))
        if sign[0] in "<>" and not (
            condition.on_numbers or re.match(r"\d{4}-", condition.values[0])
        ):
            raise FileError(f"--where needs a number or an ISO date after {sign}")
        conditions.append(condition)
        rest = rest[match.end() :]
    return conditions


def _unquoted(text: str) -> str:
    text = text.strip()
    return text[1:-1].replace(text[0] * 2, text[0]) if re.fullmatch(_QUOTED, text) else text
