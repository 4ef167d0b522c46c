"""Item ids, titles and tags by row, which travel in pages so that a change costs one page.

Attributes change far more often, and travel apart from them, each as one column.
"""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np
import orjson

from freshrec.arrays import Records, Rows
from freshrec.events.fields import Attribute
from freshrec.ranking.attributes import GROUP, Column
from freshrec.ranking.query import item_marks

PAGE_ITEMS = 1024


class Catalogue:
    def __init__(self) -> None:
        self.ids: list[str] = []
        self.rows: dict[str, int] = {}
        self.titles: dict[int, str] = {}
        self.tags: dict[int, tuple[str, ...]] = {}
        self.attributes: dict[str, Column] = {}
        self.folded_titles: dict[int, tuple[str, Rows]] = {}  # `search` keeps them, by page
        self.entries: dict[str, bytes] = {}  # the reader keeps each served item's JSON, by id
        self._members: defaultdict[str, set[int]] = defaultdict(set)
        self._member_rows: dict[str, Rows] = {}
        self._marks = np.empty(0, np.uint32)

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def pages(self) -> int:
        return -(-len(self) // PAGE_ITEMS)

    def row_for(self, item_id: str) -> int:
        """The id's row, which is a new one if it has none."""
        row = self.rows.setdefault(item_id, len(self.ids))
        if row == len(self.ids):
            self.ids.append(item_id)
        return row

    def describe(self, row: int, title: str | None, tags: tuple[str, ...] | None) -> None:
        """Change an item's title or tags. None leaves one as it is."""
        if title not in (None, self.titles.get(row, "")):
            self.folded_titles.pop(row // PAGE_ITEMS, None)
            self.entries.pop(self.ids[row], None)
        if title:
            self.titles[row] = title
        elif title is not None:
            self.titles.pop(row, None)
        if tags is None or tags == self.tags.get(row, ()):
            return
        for tag in self.tags.pop(row, ()):
            self._members[tag].discard(row)
            self._member_rows.pop(tag, None)
        for tag in tags:
            self._members[tag].add(row)
            self._member_rows.pop(tag, None)
        if tags:
            self.tags[row] = tags

    def keep(self, rows: Rows) -> None:
        """Keep only the items of these rows, which get new rows in this order."""
        ids, titles, tags, columns = self.ids, self.titles, self.tags, self.attributes
        self.__init__()  # type: ignore[misc]
        for row in rows.tolist():
            self.describe(self.row_for(ids[row]), titles.get(row), tags.get(row))
        self.attributes = {name: column.of_rows(rows) for name, column in columns.items()}

    @property
    def groups(self) -> Column | None:
        return self.attributes.get(GROUP)

    def attributes_of(self, row: int) -> dict[str, Attribute]:
        """Those that the item has, with its group among them."""
        values = ((name, column.get(row)) for name, column in self.attributes.items())
        return {name: value for name, value in values if value is not None}

    def tagged(self, tag: str) -> Rows:
        """The rows that carry `tag`, in rising order."""
        if tag not in self._members:
            return np.empty(0, np.int32)
        if tag not in self._member_rows:
            self._member_rows[tag] = np.array(sorted(self._members[tag]), np.int32)
        return self._member_rows[tag]

    def rows_of(self, item_ids: Iterable[str]) -> Rows:
        """The row of each id, or -1."""
        return np.array([self.rows.get(item_id, -1) for item_id in item_ids], np.int32)

    @property
    def marks(self) -> Records:
        """Each row's `item_mark`."""
        if more := self.ids[len(self._marks) :]:
            self._marks = np.append(self._marks, item_marks(more))
        return self._marks

    def marked(self, marks: list[int]) -> Rows:
        """The rows whose ids have these `item_mark`s."""
        return np.flatnonzero(np.isin(self.marks, np.array(marks, np.uint32))).astype(np.int32)

    def page(self, number: int) -> bytes:
        rows = range(number * PAGE_ITEMS, min((number + 1) * PAGE_ITEMS, len(self)))
        return orjson.dumps(
            [(self.ids[row], self.titles.get(row, ""), self.tags.get(row, ())) for row in rows]
        )

    def load_page(self, number: int, page: bytes) -> None:
        """Take over a page. Every earlier page must have been loaded in full."""
        for row, (item_id, title, tags) in enumerate(orjson.loads(page), number * PAGE_ITEMS):
            self.row_for(item_id)
            self.describe(row, title, tuple(tags))
