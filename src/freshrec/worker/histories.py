"""Which older histories the store holds already, so that an event need not send them again."""

from collections.abc import Sequence

import numpy as np
from xxhash import xxh3_64_intdigest

from freshrec.arrays import Rows
from freshrec.engine.tables import with_room

_UNKNOWN = 0


class StoredHistories:
    """For one term, in which nobody else writes these keys."""

    def __init__(self) -> None:
        self._digests = np.zeros(0, np.uint64)  # by user row
        self._sent: list[tuple[Rows, np.ndarray]] = []

    def doubt(self, rows: Rows) -> None:
        """The next write of these users carries their histories."""
        self._digests[rows[rows < len(self._digests)]] = _UNKNOWN

    def begin_write(self) -> None:
        self._sent.clear()

    def changed(self, rows: Rows, histories: Sequence[bytes]) -> list[bytes | None]:
        """`histories`, with None for the stored ones. The rest are in doubt until `written`."""
        self._digests = with_room(self._digests, int(rows.max()) + 1)
        digests = np.fromiter(map(xxh3_64_intdigest, histories), np.uint64, len(rows))
        stored = self._digests[rows] == digests
        self._digests[rows[~stored]] = _UNKNOWN
        self._sent.append((rows, digests))
        return [None if same else own for own, same in zip(histories, stored.tolist(), strict=True)]

    def written(self) -> None:
        for rows, digests in self._sent:
            self._digests[rows] = digests
