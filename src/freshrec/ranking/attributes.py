"""One attribute of every item, as arrays that a filter compares at once."""

import operator
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import count
from typing import Any

import numpy as np

from freshrec.arrays import Doubles, Flags, Rows
from freshrec.events.fields import Attribute
from freshrec.ranking import grammar

GROUP = "group"  # an item's group is held as the attribute of this name

_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_TRUTHS = {"true": 1.0, "false": 0.0}
_versions = count(1)


class Column:
    """Numbers are held as they are, and other values as codes. A boolean is both, as 1 or 0.

    Either array may end before the catalogue does.
    """

    def __init__(
        self, numbers: Doubles | None = None, codes: Rows | None = None, values: Sequence[Any] = ()
    ) -> None:
        self.numbers = np.empty(0) if numbers is None else numbers  # NaN for none
        self.codes = np.empty(0, np.int32) if codes is None else codes
        self.version = next(_versions)
        self._use([tuple(each) if type(each) is list else each for each in values] or [None])

    def _use(self, values: list[Any]) -> None:
        self.values = values  # by code; the first is None
        self._code_of: dict[Any, int] = {}  # this and the next are made when first needed
        self._holders: dict[str, list[int]] | None = None

    def get(self, row: int) -> Attribute | None:
        if row < len(self.codes) and (code := self.codes.item(row)):
            return self.values[code]  # type: ignore[no-any-return]
        if row >= len(self.numbers) or (number := self.numbers.item(row)) != number:
            return None
        return int(number) if number.is_integer() and abs(number) <= 2**53 else number

    def set(self, row: int, value: Attribute | None) -> bool:
        """Returns whether that is a change."""
        held = self.get(row)
        if held == value and isinstance(held, bool) == isinstance(value, bool):
            return False
        number = value if isinstance(value, int | float) else np.nan
        code = 0 if value is None or type(value) in (int, float) else self._code(value)
        if row < len(self.numbers) or number == number:
            self.numbers = with_room(self.numbers, row, np.nan)
            self.numbers[row] = number
        if row < len(self.codes) or code:
            self.codes = with_room(self.codes, row, 0)
            self.codes[row] = code
        self.version = next(_versions)
        return True

    def _code(self, value: Attribute) -> int:
        if len(self.values) > 2 * len(self.codes) + 16:  # most of them are no longer in use
            used, codes = np.unique(np.append(self.codes, 0), return_inverse=True)
            self.codes = codes[:-1].astype(np.int32)
            self._use([self.values[code] for code in used.tolist()])
        self._code_of = self._code_of or {each: code for code, each in enumerate(self.values)}
        code = self._code_of.setdefault(value, len(self.values))
        if code == len(self.values):
            self.values.append(value)
            self._holders = None
        return code

    def of_rows(self, rows: Rows) -> "Column":
        """A column of these rows alone."""
        last = int(rows.max(initial=0))
        numbers = with_room(self.numbers, last, np.nan)[rows] if len(self.numbers) else None
        used, codes = np.unique(np.append(self.codes_of(rows), 0), return_inverse=True)
        values = [self.values[code] for code in used.tolist()]
        return Column(numbers, codes[:-1].astype(np.int32) if len(used) > 1 else None, values)

    def codes_of(self, rows: Rows) -> Rows:
        """0 for a row without one, which -1 is too."""
        if not len(self.codes):
            return np.zeros(len(rows), np.int32)
        return self.codes.take(rows, mode="clip") * ((rows >= 0) & (rows < len(self.codes)))

    def present(self, items: int) -> Flags:
        return _either(items, ~np.isnan(self.numbers), self.codes != 0)

    def true(self, items: int) -> Flags:
        return _either(items, np.abs(self.numbers) > 0)

    def among(self, items: int, texts: Sequence[str]) -> Flags:
        """Each text is read as whatever it is compared with. A list matches by any member."""
        numbers = [_TRUTHS.get(text.lower(), grammar.number(text)) for text in texts]
        found = np.isin(self.numbers, [number for number in numbers if number is not None])
        return _either(items, found, self._holding(texts))

    def ordered(self, items: int, sign: str, bound: float | str) -> Flags:
        compare = _ORDERS[sign]
        if isinstance(bound, str):
            return _either(items, self._holding(t for t in self._texts() if compare(t, bound)))
        return _either(items, compare(self.numbers, bound))

    def _texts(self) -> dict[str, list[int]]:
        """The codes of the values that are each text, or hold it."""
        if self._holders is None:
            self._holders = defaultdict(list)
            for code, value in enumerate(self.values):
                for text in (
                    (value,) if type(value) is str else value if type(value) is tuple else ()
                ):
                    self._holders[text].append(code)
        return self._holders

    def _holding(self, texts: Iterable[str]) -> Flags:
        holders, wanted = self._texts(), np.zeros(len(self.values), np.bool_)
        wanted[[code for text in texts for code in holders.get(text, ())]] = True
        return wanted.take(self.codes)


def with_room(array: Any, row: int, blank: Any) -> Any:
    """The array, or a longer copy if it ends before `row`."""
    if row < len(array):
        return array
    return np.concatenate((array, np.full(row + row // 8 + 8 - len(array), blank, array.dtype)))


def _either(items: int, *parts: Flags) -> Flags:
    flags = np.zeros(items, np.bool_)
    for part in parts:
        flags[: len(part)] |= part[:items]
    return flags
