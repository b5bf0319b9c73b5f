"""The order of a row's sum, the edges of softmax and the norms, and their errors."""

import numpy as np
import pytest
import torch

from samebits.core.generator import Generator
from samebits.ops.layers.samples import channels_last
from samebits.ops.rows import reference
from tests.devices import assert_same_bytes
from tests.layers.calls import ones, refuses


def numbers(*shape):
    return Generator(1).numbers("f4", *shape)


@pytest.mark.parametrize(("places", "total"), [((1, 3), 2), ((1, 2), 0), ((1024, 2048), 0), ((1, 1025), 2)])
def test_the_reference_deals_terms_to_lanes_and_folds_those(places, total):
    terms = np.zeros(3000, "f4")
    terms[0], terms[list(places)] = 2**24, 1
    assert reference.row_sum(terms) - 2**24 == total


@pytest.mark.parametrize("length", [1, 2, 3, 15, 16, 17, 255, 640, 641, 1023, 1024, 1025, 2049, 5300])
def test_rows_of_each_length_along_and_across(device, length):
    x = numbers(3, length)
    for operator, option in ("softmax", 1), ("layer_norm", length):
        expected = getattr(reference, operator)(x, option)
        for array in x, np.asfortranarray(x):
            assert_same_bytes(device.call(operator, array, option), expected)
    assert_same_bytes(device.call("softmax", x.T.copy(), 0).T, reference.softmax(x, 1))


def test_long_channels_in_both_layouts(device):
    x = numbers(1, 4, 33, 65)
    for image in x, channels_last(x):
        assert_same_bytes(device.call("group_norm", image, 2), reference.group_norm(x, 2))


def test_softmaxs_edges_are_pytorchs(device):
    x = np.float32([[-np.inf, -np.inf], [np.inf, 0], [np.nan, 0], [-np.inf, 3e38], [-3e38, 3e38], [0, -100]])
    found = device.call("softmax", x, 1)
    assert_same_bytes(found, reference.softmax(x, 1))
    np.testing.assert_array_equal(found, torch.from_numpy(x).double().softmax(1).float())


def test_softmax_of_one_number_and_of_none(device):
    assert_same_bytes(device.call("softmax", ones(), -1), ones())
    assert device.call("softmax", ones(3, 0), 1).shape == (3, 0)


@pytest.mark.parametrize("dtype", ["float32", np.float32, torch.float32])
def test_softmax_widens_first(device, dtype):
    x = numbers(3, 5).astype("f2")
    assert_same_bytes(device.call("softmax", x, 1, dtype=dtype), reference.softmax(x.astype("f4"), 1))


def test_more_axes_than_a_kernel_walks(device):
    x = numbers(2, 3, 2, 3, 2, 3).transpose(4, 2, 0, 5, 3, 1)
    assert_same_bytes(device.call("softmax", x, 2), reference.softmax(x, 2))
    assert_same_bytes(device.call("layer_norm", x, x.shape[3:]), reference.layer_norm(x, x.shape[3:]))
    assert_same_bytes(device.call("group_norm", x, 2), reference.group_norm(x, 2))


def test_float32_parameters_beside_16_bit_input(device):
    x, vectors = numbers(2, 4, 4).astype("f2"), np.abs(numbers(4, 4))
    for operator, others in (
        ("batch_norm", vectors),
        ("group_norm", (2, *vectors[:2])),
        ("layer_norm", (4, *vectors[:2])),
    ):
        assert_same_bytes(device.call(operator, x, *others), getattr(reference, operator)(x, *others))


@pytest.mark.parametrize(("operator", "option"), [("layer_norm", (4, 64)), ("group_norm", 1)])
def test_a_large_mean_does_not_swamp_the_variance(device, operator, option):
    found = device.call(operator, np.tile(np.float32([4097, 4095]), (1, 4, 32)), option, eps=0)
    assert_same_bytes(found, np.tile(np.float32([1, -1]), (1, 4, 32)))


X, VECTOR = ones(2, 4, 3), ones(4)


@pytest.mark.parametrize(
    ("error", "message", "operator", "arguments", "options"),
    [
        (ValueError, "dim must be from -3 to 2", "softmax", (X, 3), {}),
        (TypeError, "dim must be an integer", "softmax", (X, None), {}),
        (TypeError, "dtype must be a float type that holds", "softmax", (X, 0), {"dtype": "float16"}),
        (ValueError, "normalized_shape must be the last sizes", "layer_norm", (X, 4), {}),
        (ValueError, r"bias must have shape \(3,\)", "layer_norm", (X, 3, None, VECTOR), {}),
        (ValueError, "eps must be 0 or more", "layer_norm", (X, 3), {"eps": -1.0}),
        (ValueError, "eps must be a number", "group_norm", (X, 2), {"eps": float("nan")}),
        (ValueError, "num_groups must be positive and divide", "group_norm", (X, 3), {}),
        (ValueError, r"input must have shape \(N, C", "group_norm", (VECTOR, 1), {}),
        (TypeError, "weight must hold float32", "group_norm", (X, 2, VECTOR.astype("f2")), {}),
        (ValueError, "training must be False", "batch_norm", (X, VECTOR, VECTOR), {"training": True}),
        (ValueError, "both statistics given", "batch_norm", (X, None, None), {}),
        (ValueError, "running_var must have shape", "batch_norm", (X, VECTOR, ones(3)), {}),
    ],
)
def test_errors(device, error, message, operator, arguments, options):
    refuses(device, error, message, operator, *arguments, **options)
