import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jit.tiny_kernels import numerics_of

from mlnb.jit.numerics import LANES, mix_all, unmix_all

VALUES = np.concatenate([np.geomspace(1e-37, 1e38, 2000), np.linspace(0.5, 2, 2000), [1]]).astype(np.float32)


@pytest.fixture(scope="module")
def found():
    return numerics_of(VALUES)


@given(st.lists(st.integers(0, 2**64 - 1)))
def test_mixing_can_be_undone(keys):
    assert unmix_all(mix_all(np.array(keys, np.uint64))).tolist() == keys


def test_a_kernel_mixes_as_numpy_does(found):
    assert unmix_all(found["keys"]).tolist() == list(range(len(VALUES)))


def test_the_fast_logarithm(found):
    assert found["out"][0] == pytest.approx(np.log(VALUES.astype(float)), rel=5e-7, abs=0)


def test_the_next_bit_pattern_is_the_next_float(found):
    assert np.array_equal(found["out"][1], np.nextafter(VALUES, np.inf))


def test_the_larger_of_two(found):
    assert np.array_equal(found["out"][2], np.maximum(VALUES, 0.7))


def test_rows_are_added_in_order_and_only_in_their_lanes(found):
    total = np.ones(2 * LANES, np.float32)
    for factor, row in zip(found["out"][0], found["rows"], strict=False):
        total[LANES:] += factor * found["matrix"][row, LANES:]
    assert np.array_equal(found["total"], total)
