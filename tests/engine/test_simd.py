"""The vector helpers and bit tricks keep the accuracy that they state."""

import numba
import numpy as np

from freshrec.engine.jit import intrinsics, simd


@numba.njit
def _apply(given, out):
    for row in range(len(given)):
        lanes = simd.load16(given, row, 0)
        simd.store(out[0], row, 0, simd.log2(lanes))
        simd.store(out[1], row, 0, simd.exp2(lanes))
        simd.store(out[2], row, 0, simd.sqrt(lanes))
        simd.store(out[3], row, 0, simd.clamped(lanes, 0.5))
        simd.store(out[4], row, 0, simd.where_positive(lanes, simd.larger(lanes, 1)))
        out[5, row, 0] = simd.total(lanes)
        out[5, row, 1] = simd.least(lanes)
        out[5, row, 2] = simd.first_equal(lanes, 1)
        out[5, row, 3] = simd.mask_above(lanes, 0)
        out[5, row, 4] = intrinsics.rough_log2(given[row, 0])
        simd.store(out[6], row, 0, simd.choose(simd.mask_equal(lanes, 1), simd.shifted(lanes), 7))


def applied(values):
    given = values.astype(np.float32).reshape(-1, 16)
    out = np.zeros((7, *given.shape), np.float32)
    _apply(given, out)
    return given.astype(np.float64), out


def test_logarithms_and_roots():
    given, out = applied(np.geomspace(1e-30, 1e30, 160_000))
    assert np.abs(out[0] - np.log2(given)).max() < 0.01
    assert np.abs(out[5, :, 4] - np.log2(given[:, 0])).max() < 0.09
    np.testing.assert_allclose(out[2], np.sqrt(given), rtol=1e-6)


def test_powers_of_two():
    given, out = applied(np.append(np.linspace(-60, 127, 159_999), -1e30))
    np.testing.assert_allclose(out[1], 2 ** np.maximum(given, -40), rtol=1e-4)


def test_upper_halves_come_back_nearly_as_they_were():
    @numba.njit
    def round_trip(given, halves, out):
        for row in range(len(given)):
            for lane in range(16):
                halves[row, lane] = intrinsics.upper_half(given[row, lane])
            simd.store(out, row, 0, simd.load16(halves, row, 0))

    sizes = np.geomspace(1e-30, 1e30, 1599)
    given = np.append(sizes * (-1) ** np.arange(1599), 0).astype(np.float32).reshape(-1, 16)
    round_trip(given, np.zeros(given.shape, np.uint16), out := np.ones_like(given))
    np.testing.assert_allclose(out, given, rtol=0.004)


def test_comparisons_and_reductions():
    given, out = applied(np.random.default_rng(0).integers(-9, 9, 16_000) / 4)
    ones = given == 1
    assert (out[3] == given.clip(-0.5, 0.5)).all()
    assert (out[4] == np.where(given > 0, np.maximum(given, 1), 0)).all()
    assert (out[5, :, 0] == given.sum(axis=1)).all()
    assert (out[5, :, 1] == given.min(axis=1)).all()
    assert (out[5, :, 2] == np.where(ones.any(axis=1), ones.argmax(axis=1), 16)).all()
    assert (out[5, :, 3] == (given > 0) @ 2 ** np.arange(16)).all()
    assert (out[6] == np.where(ones, given[:, [0, *range(15)]], 7)).all()
