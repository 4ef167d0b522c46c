"""Decide which column holds which field."""

import copy
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain

from freshrec.events import schema
from freshrec.files.options import FileError
from freshrec.settings.events import plain_name

MAX_COLUMNS = 4_096

Columns = dict[str, list[int]]
"""For each field, the numbers from 0 of the columns that hold it, the preferred one first."""

# Patterns for plain names. People come before their browsers, and those before their sessions.
_ID = "(id|no|nr|num|number|key|code|uuid|guid|hash|ref)"
PERSON = (
    "(hashed|external|app)?(user|person|people|customer|cust|member|account|profile|household"
    f"|subscriber|buyer|shopper|viewer|reader|listener|player|student|learner|patron){_ID}"
    "|person|member|household|subscriber|buyer|shopper|viewer|listener|student|learner|patron"
)
VISITOR = (
    f"(visitor|fullvisitor|anonymous|anon|guest|cookie|browser|distinct|userpseudo|domainuser){_ID}"
    "|visitor|cookie"
)
SESSION = f"(user|domain)?(session{_ID}?|visitid)|sid"
_OTHER_USERS = (
    f"(?!.*(seller|author|owner|creat|update|modif|vendor|staff|admin)).*(user|customer){_ID}",
    "(customer|user|buyer|billing|contact)?email(address|hash)?",
    "(customer|member|client)name",
)
# Only to suggest a flag
_MAY_BE_USER = ".*(user|client|kund|klant|nutzer|usuario|utente|utilisateur|mail|session|who).*"
_THING = "(item|product|prod|article|movie|film|book|track|song|video|content|game|recipe|listing)"
_NO_ITEM = "(?!(order|line|cart|invoice)item(id|no|nr|num)|.*(parent|related|prev|next|referr))"
_ITEMS = (
    f"{_NO_ITEM}.*({_THING}{_ID}|sku{_ID}?)|(variant|anime|app|artist|show|episode|hotel|offer){_ID}",
    r"ean\d*|upc|gtin\d*|barcode|isbn\d+|article|(product|item)(ean|upc|gtin|barcode|asin)",
)
_ITEM_NAMES = f"(line)?{_THING}(name|title|desc|description)"


@dataclass(frozen=True)
class Role:
    """What a file is read as."""

    flag: str
    fields: tuple[str, ...]
    needed: tuple[str, ...]
    unnamed: tuple[str, ...]  # the columns of a file without a header
    stand_ins: Mapping[str, tuple[str, ...]]  # patterns that serve where no usual spelling does
    mapping_flag: str = ""


EVENTS = Role(
    "--columns",
    fields=(*schema.INTERACTION_FIELDS, "op", "guest", "refund"),
    needed=("user", "item"),
    unnamed=("user", "item", "rating", "ts"),
    stand_ins={"user": (PERSON, VISITOR, SESSION, *_OTHER_USERS), "item": (*_ITEMS, _ITEM_NAMES)},
    mapping_flag="--mapping",
)
CATALOGUE = Role(
    "--item-columns",
    fields=("item", *schema.ITEM_FIELDS),
    needed=("item",),
    unnamed=("item", "title", "tags"),
    stand_ins={"item": ("id", *_ITEMS)}
    | {name: tuple(field.headers.split()) for name, field in schema.ITEM_FIELDS.items()},
    mapping_flag="--item-mapping",
)


def bare(name: str) -> str:
    """A header without a type or unit after it, as in `rating:float` or `Time (UTC)`."""
    return re.sub(r"(?<=\w)\s*(:\w+|\(.*\)|\[.*\])$", "", name.strip())


def find(names: Sequence[str], wanted: str) -> int | None:
    """The column that the user means by a name, however it is cased, or by a number from 1."""
    if wanted in names:
        return names.index(wanted)
    for column, name in enumerate(names):
        if plain_name(wanted) and plain_name(wanted) in (plain_name(name), plain_name(bare(name))):
            return column
    return int(wanted) - 1 if wanted.isdecimal() and 0 < int(wanted) <= len(names) else None


def matching(names: Sequence[str], among: Sequence[int], pattern: str) -> list[int]:
    """The columns whose plain names match."""
    return [column for column in among if re.fullmatch(pattern, plain_name(bare(names[column])))]


def unused(names: Sequence[str], columns: Columns) -> list[int]:
    taken = {column for found in columns.values() for column in found}
    return [column for column in range(len(names)) if column not in taken]


def listed(names: Sequence[str]) -> str:
    shown = ", ".join(repr(name[:40]) for name in names[:30])
    return shown + (", ..." if len(names) > 30 else "")


class Chooser:
    """A role, and what the user's flags say about it."""

    def __init__(self, role: Role, flag_value: str | None, mapping: str | None = None) -> None:
        self.role, self._flag_value, self.mapping = role, flag_value, mapping
        self._stand_ins = re.compile("|".join(chain.from_iterable(role.stand_ins.values())))
        self.chosen: dict[str, str] = {}  # an empty name leaves the field out
        self.skipped: list[int] = []  # columns that a list in order passes over
        for position, part in enumerate(flag_value.split(",") if flag_value else (), start=1):
            key, equals, name = (text.strip() for text in part.partition("="))
            if not equals and key in ("", "-", "_"):
                self.skipped.append(position - 1)
                continue
            field = key if key in role.fields else (schema.field_of(key) or ("",))[0]
            if field not in role.fields or field in self.chosen:
                raise FileError(
                    f"{role.flag} takes FIELD=COLUMN pairs, each field once, from "
                    f"{', '.join(role.fields)}; not {part.strip()!r}"
                )
            self.chosen[field] = name if equals else str(position)
        self.given = frozenset(self.chosen)  # the fields that the user chose, and no default

    def with_defaults(self, columns: Mapping[str, str]) -> "Chooser":
        """A chooser with these columns for the fields that the user did not choose."""
        other = copy.copy(self)
        other.chosen = self.chosen | {f: name for f, name in columns.items() if f not in self.given}
        return other

    def named_fields(self, names: Sequence[str]) -> set[str]:
        """The fields that a header has columns for."""
        chosen = {field for field, name in self.chosen.items() if find(names, name) is not None}
        free = (field for field in self.role.fields if field not in self.chosen)
        return chosen | {field for field in free if self.spelling(names, field)}

    def known_names(self, names: Sequence[str]) -> int:
        """How many fields a row would name if it were the header."""
        named = [name for name in self.chosen.values() if name and not name.isdecimal()]
        possible = [name for name in names if self._may_name_a_field(bare(name))]
        spelled = [f for f in self.role.fields if possible and self.spelling(possible, f)]
        return len(spelled) + sum(find(names, name) is not None for name in named)

    def by_name(self, names: Sequence[str], *, as_messages: bool = False) -> Columns:
        """The mapping of named columns. In messages, every spelling of a field counts."""
        columns = self._as_chosen(names)
        free = [name if self._is_free(at, columns) else "" for at, name in enumerate(names)]
        for field in self.role.fields:
            if field not in self.chosen and (found := self.spelling(free, field)):
                columns[field] = found
        if not as_messages:
            columns.pop("op", None)
            if "user" in columns:  # a visitor's id beside an account's is for guests
                visitors = matching(names, columns["user"], VISITOR)
                columns["user"] = [c for c in columns["user"] if c not in visitors] or visitors
            for field in ("user", "item", "rating"):
                found = columns.get(field, [])
                self.only_one(names, field, [c for c in found if "name" not in names[c].lower()])
        guessed = [c for c in columns.get("item", ()) if self.is_guess("item", names[c])]
        self.only_one(names, "item", guessed)
        return columns if "op" in columns else self._complete(names, columns, as_messages)

    def is_guess(self, field: str, name: str) -> bool:
        """Whether a column got its field neither from the user nor from a usual spelling."""
        return field not in self.chosen and not schema.field_of(bare(name))

    def pair(self, field: str, names: Sequence[str], column: int) -> str:
        """FIELD=COLUMN for the flag, by the column's name if that will find it."""
        name = names[column]
        usable = name.isprintable() and "," not in name and find(names, name) == column
        return f"{field}={name if name and usable else column + 1}"

    def flag_with(self, *pairs: str) -> str:
        """The flag as it was given, with these added, ready to paste into a shell."""
        return f"{self.role.flag} {shlex.quote(','.join(filter(None, [self._flag_value, *pairs])))}"

    def only_one(self, names: Sequence[str], field: str, found: Sequence[int]) -> None:
        if len(found) > 1:
            raise FileError(
                f"the columns are ambiguous: each of {listed([names[c] for c in found])} could be "
                f"the {field}; choose with {self.flag_with(self.pair(field, names, found[0]))}"
            )

    def by_position(self, names: Sequence[str], unnamed: Sequence[str]) -> Columns:
        """The mapping of a file without a header, whose columns are usually `unnamed`."""
        columns = self._as_chosen(names)
        for column, field in enumerate(unnamed[: len(names)]):
            if field not in self.chosen and self._is_free(column, columns):
                columns[field] = [column]
        return self._complete(names, columns)

    def _may_name_a_field(self, name: str) -> bool:
        """A quick test, as every cell at the top of every file may be a header's."""
        return bool(schema.field_of(name) or self._stand_ins.fullmatch(plain_name(name)))

    def _is_free(self, column: int, columns: Columns) -> bool:
        return column not in self.skipped and [column] not in columns.values()

    def spelling(self, names: Sequence[str], field: str) -> list[int]:
        """The columns whose names say that they hold `field`, the likeliest first."""
        spelled = [(schema.field_of(bare(name)), column) for column, name in enumerate(names)]
        usual = sorted((found, column) for found, column in spelled if found and found[0] == field)
        patterns = self.role.stand_ins.get(field, ())
        others = (matching(names, range(len(names)), pattern) for pattern in patterns)
        return [column for _, column in usual] or next(filter(None, others), [])

    def _as_chosen(self, names: Sequence[str]) -> Columns:
        columns = {}
        for field, name in self.chosen.items():
            if name:
                if (column := find(names, name)) is None:
                    raise FileError(
                        f"{self.role.flag} names {name!r}, but the columns are {listed(names)}"
                    )
                columns[field] = [column]
        return columns

    def _complete(self, names: Sequence[str], columns: Columns, is_json: bool = False) -> Columns:
        if missing := [field for field in self.role.needed if field not in columns]:
            free = [c for c in unused(names, columns) if names[c] and c not in self.skipped]
            free.sort(key=lambda column: not matching(names, [column], f".*{_ID}"))
            pairs = []
            for field in missing:
                people = matching(names, free, _MAY_BE_USER)
                fitting = [c for c in free if (c in people) == (field == "user")] or free
                pairs.append(self.pair(field, names, fitting[0]) if free else f"{field}=COLUMN")
                free = [column for column in free if column != fitting[0]]
            flag = self.role.mapping_flag
            raise FileError(
                f"cannot tell which column is the {' and which the '.join(missing)} among "
                f"{listed(names)}; say so, as with {self.flag_with(*pairs)}"
                + f" or, where they lie deeper, with {flag} and an expression"
                * bool(is_json and flag)
            )
        return {field: columns[field] for field in self.role.fields if field in columns}
