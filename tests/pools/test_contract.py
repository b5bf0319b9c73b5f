"""The order of a window's sum, ties, and the pools' errors."""

import numpy as np
import pytest

from samebits.core.generator import Generator
from tests.devices import assert_same_bytes
from tests.layers.calls import ones, refuses


def test_rows_are_summed_first(device):
    x = np.float32([[[[2**24, 0], [1, 1]], [[2**24, 1], [0, 1]]]])
    assert (device.call("avg_pool2d", x, 2, divisor_override=1).ravel() - 2**24).tolist() == [2, 0]


def test_pooling_to_one_pixel_is_the_mean(device):
    x = Generator(1).numbers("f4", 2, 3, 9, 9)
    assert_same_bytes(device.call("adaptive_avg_pool2d", x, 1), device.call("mean_over", x, (2, 3), True))


def test_the_first_of_tied_pixels_wins(device):
    x = np.float32([[[[-0.0, 0, -1]], [[1, np.nan, np.nan]], [[-np.inf] * 3]]])
    values, places = device.call("adaptive_max_pool2d", x, 1)
    assert_same_bytes(values.ravel(), np.float32([-0.0, np.nan, -np.inf]))
    assert places.ravel().tolist() == [0, 1, 0]


@pytest.mark.parametrize(
    ("message", "operator", "options"),
    [
        ("too small for kernel_size", "avg_pool2d", (5,)),
        ("stride must be from 1", "avg_pool2d", (2, 0)),
        ("padding must be from 0 to half", "avg_pool2d", (2, 2, 2)),
        ("divisor_override must not be 0", "avg_pool2d", (2, 2, 0, False, True, 0)),
        ("output_size must be from 1", "adaptive_avg_pool2d", (0,)),
    ],
)
def test_errors(device, message, operator, options):
    refuses(device, ValueError, message, operator, ones(1, 1, 4, 4), *options)
