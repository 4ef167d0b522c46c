"""Where the Java client's partitioner places a key, for many keys at once."""

from collections.abc import Sequence

import numpy as np
from kafka.partitioner import murmur2
from numpy.typing import NDArray

_SEED, _MIX = np.uint32(0x9747B28C), np.uint32(0x5BD1E995)
_FEW = 16  # keys, which do not repay the making of arrays


def partitions(keys: Sequence[bytes], count: int) -> list[int]:
    hashes = map(murmur2, keys) if len(keys) <= _FEW else _murmur2(keys).tolist()
    return [(each & 0x7FFFFFFF) % count for each in hashes]


def _murmur2(keys: Sequence[bytes]) -> NDArray[np.uint32]:
    """With long ids, kafka-python's would take longer than all else in an import."""
    lengths = np.fromiter(map(len, keys), np.uint32, len(keys))
    width = int(lengths.max()) // 4 + 1
    words = np.array(keys, f"S{4 * width}").view("<u4").reshape(len(keys), width)
    whole, state = lengths // 4, _SEED ^ lengths
    mixed = words * _MIX
    mixed = (mixed ^ (mixed >> 24)) * _MIX
    for column in range(width - 1):
        state = np.where(column < whole, (state * _MIX) ^ mixed[:, column], state)
    state = np.where(lengths % 4, (state ^ words[np.arange(len(keys)), whole]) * _MIX, state)
    state = (state ^ (state >> 13)) * _MIX
    return np.asarray(state ^ (state >> 15))
