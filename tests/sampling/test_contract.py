"""Which pixels sampling reads, its edges, and its errors."""

import itertools

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from samebits import nn, reference
from samebits.core.generator import Generator
from samebits.ops.layers.samples import channels_last
from samebits.ops.sampling.params import GRID_MODES, PADDING_MODES
from samebits.ops.sampling.samples import FILTERS
from tests.devices import assert_same_bytes
from tests.layers.calls import ones, refuses


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact"])
def test_nearest_reads_pytorchs_pixels(mode):
    """A factor makes a large image, since for a small one PyTorch takes 1.05 for 1, and 2.01 for 2."""
    for side in range(1, 60):
        x = torch.arange(float(side)).reshape(1, 1, 1, side)
        sizes = [{"size": (1, size)} for size in range(1, 130)]
        for options in [*sizes, *({"scale_factor": (130, each)} for each in (1.05, 1.5, 2, 2.01, 3.3))]:
            assert torch.equal(
                nn.interpolate(x, mode=mode, **options), F.interpolate(x, mode=mode, **options)
            )


@pytest.mark.parametrize("name", FILTERS)
def test_float32_is_close_to_pytorch_on_a_photos_size(name):
    x = torch.from_numpy(Generator(1).uniform(0, 1, 1, 1, 480, 640).astype("f4"))
    for size in (800, 1066), (211, 300):
        found, expected = (library.interpolate(x, size, **FILTERS[name]) for library in (nn, F))
        torch.testing.assert_close(found, expected, rtol=0, atol=2e-4 * ("nearest" not in name))


@pytest.mark.parametrize("name", FILTERS)
def test_the_same_size_changes_nothing(device, name):
    x = Generator(1).numbers("f4", 1, 2, 5, 6)
    assert_same_bytes(device.call("interpolate", x, (5, 6), **FILTERS[name]), x)


@pytest.mark.parametrize("name", ["nearest", "bilinear", "bilinear-antialiased"])
def test_negative_zeros_stay(device, name):
    assert_same_bytes(
        device.call("interpolate", -0.0 * ones(1, 1, 3, 3), 2, **FILTERS[name]), -0.0 * ones(1, 1, 2, 2)
    )


@pytest.mark.parametrize(("mode", "padding"), list(itertools.product(GRID_MODES, PADDING_MODES)))
def test_places_that_are_no_numbers_or_far_away(device, mode, padding):
    grid = np.float32([[[[np.nan, 0], [0, np.nan], [np.inf, 0], [0, -np.inf], [1e30, -1e30]]]])
    found = device.call("grid_sample", ones(1, 1, 2, 2), grid, mode, padding)
    outside = {"zeros": [0, 0, 0], "border": [1, 1, 1], "reflection": [np.nan, np.nan, 1]}[padding]
    assert_same_bytes(found.ravel(), np.float32([np.nan, np.nan, *outside]))


def test_a_place_between_two_pixels_goes_to_the_even_one(device):
    x, grid = np.float32([[[[10, 11, 12, 13]]]]), np.float32([[[[at, 0] for at in (-1, -0.5, 0, 0.5, 1)]]])
    assert device.call("grid_sample", x, grid, "nearest").ravel().tolist() == [10, 10, 12, 12, 0]


@pytest.mark.parametrize("mode", GRID_MODES)
@pytest.mark.parametrize("dtype", ["f4", pytest.param("f8", marks=pytest.mark.full)])
def test_adjacent_channels_are_sampled_together(mode, dtype):
    draw = Generator(2)
    x, grid = draw.numbers(dtype, 2, 37, 4, 9), draw.uniform(-1.3, 1.3, 2, 5, 7, 2).astype(dtype)
    x, grid = draw.spoiled(x, 12), draw.spoiled(grid, 12)
    assert_same_bytes(nn.grid_sample(channels_last(x), grid, mode), reference.grid_sample(x, grid, mode))


def test_a_grid_of_no_places(device):
    assert device.call("grid_sample", ones(2, 3, 4, 4), ones(2, 0, 5, 2)).shape == (2, 3, 0, 5)


X, GRID = ones(1, 2, 4, 4), ones(1, 3, 3, 2)


@pytest.mark.parametrize(
    ("error", "message", "operator", "arguments"),
    [
        (ValueError, r"input must have shape \(N, C, H, W\)", "interpolate", (X[0], 2)),
        (ValueError, "height and width of input must be from 1", "interpolate", (X[:, :, :0], 2)),
        (ValueError, "give either size", "interpolate", (X,)),
        (ValueError, "give either size", "interpolate", (X, 2, 2)),
        (ValueError, "size must be from 1", "interpolate", (X, (0, 2))),
        (ValueError, "size must be one number or two", "interpolate", (X, (2,))),
        (TypeError, "size must be an integer", "interpolate", (X, 2.0)),
        (ValueError, "scale_factor must leave from 1", "interpolate", (X, None, 0.1)),
        (ValueError, "scale_factor must leave from 1", "interpolate", (X, None, 1e300)),
        (ValueError, "the result must have at most", "interpolate", (X, 10**6)),
        (ValueError, "mode must be one of 'nearest'.*got 'area'", "interpolate", (X, 2, None, "area")),
        (ValueError, "go only with 'bilinear'", "interpolate", (X, 2, None, "nearest", False)),
        (ValueError, r"grid must have shape \(1, H, W, 2\)", "grid_sample", (X, GRID[..., :1])),
        (ValueError, "got 'bicubic'", "grid_sample", (X, GRID, "bicubic")),
        (ValueError, "padding_mode must be one of", "grid_sample", (X, GRID, "nearest", "wrap")),
        (TypeError, "grid must hold float32", "grid_sample", (X, GRID.astype("f8"))),
    ],
)
def test_errors(device, error, message, operator, arguments):
    refuses(device, error, message, operator, *arguments)
