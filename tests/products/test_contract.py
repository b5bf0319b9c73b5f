"""The one rule of products, and their errors."""

import functools

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from samebits import nn
from samebits.core.generator import Generator
from samebits.ops.products import reference
from samebits.ops.products.params import PIECE
from tests.devices import assert_same_bytes
from tests.layers.calls import ones, refuses


def numbers(*shape, seed=1):
    return Generator(seed).numbers("f4", *shape)


def test_a_step_rounds_once(device):
    x = np.float32([1 + 2**-11, 1 + 2**-12])
    assert device.call("matmul", x, np.float32([-1, 1 + 2**-12])) == 2**-24


def test_each_piece_starts_from_zero_and_they_add_in_order(device):
    x = np.zeros((3, 3 * PIECE), "f4")
    x[:, 0] = 2**24
    x[0, [PIECE - 2, PIECE - 1]] = x[1, [PIECE, PIECE + 1]] = x[2, [PIECE, 2 * PIECE]] = 1
    assert (device.call("matmul", x, ones(3 * PIECE)) - 2**24).tolist() == [0, 2, 0]


def test_a_zero_is_positive_and_the_bias_comes_last(device):
    x, w = np.float32([[-1e-30, 0], [1, 2**-24]]), np.float32([[1e-30, -1], [1, 1]])
    found = device.call("linear", x, w, np.float32([-0.0, -1]))
    assert_same_bytes(found.diagonal().copy(), np.float32([0, 0]))


@pytest.mark.parametrize("groups", [1, 2])
def test_padding_takes_part(device, groups):
    weight = ones(2, 2 // groups, 3, 3)
    weight[:, :, 0, 0] = np.inf
    found = device.call("conv2d", ones(1, 2, 2, 2), weight, padding=1, groups=groups)
    assert_same_bytes(found[0, 1], np.float32([[np.nan, np.nan], [np.nan, np.inf]]))


def test_it_does_not_matter_how_a_call_is_lowered(device):
    x, w, bias = numbers(1, 20, 4, 5), numbers(6, 20, 3, 3, seed=2), numbers(6)
    patches = F.unfold(torch.from_numpy(x), 3, padding=1).numpy().reshape(20, 9, 20).T.reshape(20, 180)
    rows = w.transpose(0, 2, 3, 1).reshape(6, 180)
    expected = device.call("conv2d", x, w, bias, padding=1).reshape(6, 20)
    assert_same_bytes(device.call("linear", patches, rows, bias).T, expected)
    assert_same_bytes(device.call("matmul", rows, patches.T) + bias[:, None], expected)
    assert_same_bytes(device.call("matmul", rows, patches[7]) + bias, expected[:, 7])
    assert_same_bytes(device.call("conv2d", x[0], w, bias, padding="same").reshape(6, 20), expected)


def test_attention_is_its_steps(device):
    q, k, v, mask = numbers(2, 5, 8), numbers(2, 9, 8, seed=2), numbers(2, 9, 3, seed=3), numbers(5, 9)
    weights = nn.softmax(nn.matmul(q, k.mT) * np.float32(8**-0.5) + mask, -1)
    assert_same_bytes(device.call("scaled_dot_product_attention", q, k, v, mask), nn.matmul(weights, v))


@pytest.mark.full_if_interpreted
@pytest.mark.parametrize("mask_shape", [None, (), (7,), (5, 1), (2, 1, 2, 5, 7), (3, 1, 5, 7)])
def test_attention_in_parts_and_with_any_mask(device, tune, mask_shape):
    tune("products.attention", MAX_SCORES_AT_ONCE={"cpu": 0, "cuda": 0}, MIN_QUERIES_AT_ONCE=3)
    inputs = numbers(2, 3, 2, 5, 4), numbers(3, 1, 7, 4, seed=2), numbers(7, 2, seed=3)
    options = (
        {"is_causal": True} if mask_shape is None else {"attn_mask": np.asarray(numbers(*mask_shape) > -0.1)}
    )
    found = device.call("scaled_dot_product_attention", *inputs, **options)
    assert_same_bytes(found, reference.scaled_dot_product_attention(*inputs, **options))


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ((3, 0), (0, 2)),
        ((0, 3), (3, 2)),
        ((3,), (3,)),
        ((3,), (2, 3, 4)),
        ((2, 0, 3), (3,)),
        ((2, 1, 2, 1, 2, 3), (2, 2, 1, 2, 3, 2)),
    ],
)
def test_matmuls_shapes(device, first, second):
    x, w = numbers(*first), numbers(*second, seed=2)
    found = device.call("matmul", x, w)
    assert found.shape == np.shape(x @ w)
    assert_same_bytes(found, reference.matmul(x, w))


def test_a_transposed_convolution_gives_the_bias_where_no_tap_falls(device):
    found = device.call("conv_transpose2d", ones(1, 1, 1, 2), ones(1, 1, 1, 1), np.float32([5]), stride=3)
    assert found.ravel().tolist() == [6, 5, 5, 6]


def test_attention_with_no_keys_gives_zeros(device):
    found = device.call("scaled_dot_product_attention", ones(2, 3), ones(0, 3), ones(0, 4))
    assert_same_bytes(found, np.zeros((2, 4), "f4"))


IMAGE, WEIGHT = ones(1, 4, 5, 5), ones(4, 4, 3, 3)
HEADS = (ones(2, 3, 4),) * 3


@pytest.mark.parametrize(
    ("error", "message", "operator", "arguments"),
    [
        (ValueError, r"input must have shape \(N, C, H, W\)", "conv2d", (IMAGE[0, 0], WEIGHT)),
        (ValueError, "input must have 4 channels", "conv2d", (IMAGE[:, :3], WEIGHT)),
        (ValueError, "weight must have 4 dimensions", "conv2d", (IMAGE, WEIGHT[:0])),
        (ValueError, "too small", "conv2d", (IMAGE[..., :2], WEIGHT)),
        (ValueError, r"bias must have shape \(4,\)", "conv2d", (IMAGE, WEIGHT, ones(3))),
        (ValueError, "stride must be from 1", "conv2d", (IMAGE, WEIGHT, None, 0)),
        (ValueError, "stride must be one integer or two", "conv2d", (IMAGE, WEIGHT, None, (1, 1, 1))),
        (ValueError, "padding must be from 0", "conv2d", (IMAGE, WEIGHT, None, 1, -1)),
        (ValueError, "'same' at a stride of 1", "conv2d", (IMAGE, WEIGHT, None, 2, "same")),
        (ValueError, "got 'full'", "conv2d", (IMAGE, WEIGHT, None, 1, "full")),
        (ValueError, "groups must be positive and divide", "conv2d", (IMAGE, WEIGHT, None, 1, 0, 1, 3)),
        (ValueError, "the result must have at most", "conv2d", (IMAGE, WEIGHT, None, 1, 10**6)),
        (TypeError, "stride must be an integer, got float", "conv2d", (IMAGE, WEIGHT, None, 1.0)),
        (TypeError, "weight must hold float32, as input does", "conv2d", (IMAGE, WEIGHT.astype("f8"))),
        (TypeError, "input must hold float16", "conv2d", (IMAGE.astype("i4"), WEIGHT)),
        (ValueError, "output_padding must be", "conv_transpose2d", (IMAGE, WEIGHT, None, 2, 0, 2)),
        (ValueError, "strides must multiply to at most", "conv_transpose2d", (IMAGE, WEIGHT, None, 65)),
        (ValueError, "too small", "conv_transpose2d", (IMAGE, WEIGHT, None, 1, 4)),
        (TypeError, "padding must be an integer", "conv_transpose2d", (IMAGE, WEIGHT, None, 1, "same")),
        (ValueError, r"input must have shape \(\.\.\., 3\)", "linear", (ones(2, 4), ones(5, 3))),
        (ValueError, "weight must have shape", "linear", (ones(2, 4), ones(1, 5, 4))),
        (ValueError, "cannot be multiplied", "matmul", (ones(2, 4), ones(5, 3))),
        (ValueError, "cannot be multiplied", "matmul", (ones(2, 1, 4), ones(3, 4, 1))),
        (ValueError, "must each have a dimension", "matmul", (ones(), ones(1))),
        (ValueError, "must be .*L, E", "scaled_dot_product_attention", (*HEADS[:2], ones(2, 4, 4))),
        (ValueError, "must broadcast", "scaled_dot_product_attention", (*HEADS[:2], ones(3, 3, 4))),
        (ValueError, "attn_mask must broadcast", "scaled_dot_product_attention", (*HEADS, ones(4, 3))),
        (TypeError, "attn_mask must hold", "scaled_dot_product_attention", (*HEADS, ones(3, dtype="i8"))),
        (ValueError, "dropout_p must be 0", "scaled_dot_product_attention", (*HEADS, None, 0.1)),
        (ValueError, "must be None if is_causal", "scaled_dot_product_attention", (*HEADS, ones(3), 0, True)),
    ],
)
def test_errors(device, error, message, operator, arguments):
    refuses(device, error, message, operator, *arguments)


def test_a_result_past_the_limit_is_refused_before_anything_is_copied():
    tall = functools.partial(np.broadcast_to, np.float16(1))
    with pytest.raises(ValueError, match="the result must have at most"):
        nn.matmul(tall((2**20, 2**10)), tall((2**10, 2**20)))
