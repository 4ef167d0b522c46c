"""The array types that the layers pass to each other."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Doubles = NDArray[np.float64]
Rows = NDArray[np.int32]
Longs = NDArray[np.int64]
Hashes = NDArray[np.uint64]
Flags = NDArray[np.bool_]
Bytes = NDArray[np.uint8]
Records = NDArray[Any]  # a structured array; the dtype is named where it is declared


def cut(array: NDArray[Any], starts: Longs, stops: Longs) -> list[bytes]:
    """The bytes of each of these runs of a contiguous array, taken as flat."""
    data, size = array.reshape(-1).view(np.uint8).data, array.itemsize
    ends = zip((starts * size).tolist(), (stops * size).tolist(), strict=True)
    return [data[start:stop].tobytes() for start, stop in ends]
