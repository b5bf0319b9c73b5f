"""Sums over any axes, and running sums."""

import itertools

import numpy as np
import pytest

from samebits.core.generator import Generator
from samebits.ops.sums import reference
from samebits.ops.sums.params import PIECE
from tests.devices import assert_same_bytes
from tests.layers.calls import ones, refuses


@pytest.mark.full_if_interpreted
@pytest.mark.parametrize("count", range(5))
def test_every_choice_of_axes(device, count):
    x = Generator(1).numbers("f4", 2, 3, 2, 3).transpose(1, 3, 0, 2)
    for dims in itertools.combinations(range(4), count):
        assert_same_bytes(device.call("mean_over", x, dims), reference.mean_over(x, dims))


def test_they_are_correctly_rounded(device):
    assert device.call("sum_over", np.float32([[1e30, 1], [2, -1e30]])) == 3


def test_of_no_values_and_of_one(device):
    assert_same_bytes(device.call("sum_over", ones(2, 0), 1), np.zeros(2, "f4"))
    assert_same_bytes(device.call("mean_over", ones(2, 0), 1), np.full(2, np.nan, "f4"))
    for operator in "sum_over", "mean_over", "cumsum":
        assert_same_bytes(device.call(operator, ones(), 0), ones())


def test_a_running_sum_is_in_float64_and_in_pieces(device):
    assert device.call("cumsum", np.float32([2**24, 1, 1]), 0).tolist() == [2**24, 2**24, 2**24 + 2]
    x = np.zeros((2, PIECE + 2))
    x[:, 0], x[0, PIECE - 1 : PIECE + 1], x[1, PIECE:] = 2**53, 1, 1
    assert (device.call("cumsum", x, 1)[:, -1] - 2**53).tolist() == [0, 2]


def test_errors(device):
    refuses(device, ValueError, "dim must name each axis at most once", "sum_over", ones(2, 2), (1, -1))
    refuses(device, ValueError, "dim must be from -2 to 1", "cumsum", ones(2, 2), 2)
    refuses(device, TypeError, "input must hold float16", "cumsum", ones(2, dtype="i8"), 0)
