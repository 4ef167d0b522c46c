"""Kernels reach arrays' elements by code of our own, which must mean what numpy's indexing does."""

import numba
import numpy as np
import pytest

from freshrec.engine.jit.decorators import inner, kernel


def mix(table, line, row, column):
    table[row, column] = table[row][0] + line[-1] + table[0, -1] + line[row]
    line[-2], line[0] = table[row, column], 7


@pytest.mark.parametrize("arranged", [np.array, np.asfortranarray, lambda each: each[::2]])
def test_a_kernel_reads_and_writes_what_numpy_does(arranged):
    ours, theirs = (
        (arranged(np.arange(24.0).reshape(6, 4)), arranged(np.arange(8, dtype=np.int32)))
        for _ in range(2)
    )
    kernel(mix)(*ours, np.int32(2), 1)
    mix(*theirs, 2, 1)
    assert all(map(np.array_equal, ours, theirs))


def test_bounds_checks_reach_an_inner_function(monkeypatch):
    monkeypatch.setenv("NUMBA_BOUNDSCHECK", "1")
    try:
        numba.config.reload_config()
        element = inner(lambda line, index: line[index])
        outer = numba.njit(lambda line, index: element(line, index))
        assert outer(np.arange(3), 2) == 2
        for index in 3, -1:
            with pytest.raises(IndexError):
                outer(np.arange(3), index)
    finally:
        monkeypatch.undo()
        numba.config.reload_config()
