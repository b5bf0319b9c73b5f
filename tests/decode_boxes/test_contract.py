"""The contract of decode_boxes, on both back ends."""

import math

import numpy as np
import pytest
import torch
from torchvision.models.detection._utils import BoxCoder

import samebits
from samebits import reference
from samebits.core.generator import Generator
from samebits.ops.heads.reference import exp
from tests.devices import CPU, GPU, as_numpy, assert_same_bytes, needs_gpu

WEIGHTS = (10.0, 10.0, 5.0, 5.0)


def inputs(shape, anchor_shape=None, dtype="f4"):
    draw, anchor_shape = Generator(1), shape if anchor_shape is None else anchor_shape
    anchors = draw.detections(math.prod(anchor_shape), dtype).reshape(*anchor_shape, 4)
    return draw.uniform(-6, 6, *shape, 4).astype(dtype), anchors


def assert_as_the_reference(device, *arrays, **options):
    assert_same_bytes(
        device.call("decode_boxes", *arrays, **options), reference.decode_boxes(*arrays, **options)
    )


@pytest.mark.parametrize(
    ("deltas", "options", "corners"),
    [
        ([0, 0, 0, 0], {}, [10, 20, 30, 60]),
        ([1, -2, 0, 0], {"weights": (2, 8, 1, 1)}, [20, 10, 40, 50]),
        ([1, -2, 0, 0], {"variances": (0.5, 0.125, 1, 1)}, [20, 10, 40, 50]),
        ([0, 0, 9, math.inf], {"max_exponent": 0}, [10, 20, 30, 60]),
        ([0, 0, 99, -math.inf], {"max_exponent": None}, [-math.inf, 40, math.inf, 40]),
        ([0, 0, 9, 9], {"image_size": (100, 50)}, [0, 0, 50, 100]),
        ([0, 0, math.nan, 0], {"image_size": (100, 50)}, [math.nan, 20, math.nan, 60]),
    ],
)
def test_known_answers(device, deltas, options, corners):
    decoded = device.call("decode_boxes", np.float32([deltas]), np.float32([10, 20, 30, 60]), **options)
    assert_same_bytes(decoded, np.float32([corners]))


def test_only_exp_separates_it_from_torchvision(device, monkeypatch):
    deltas, anchors = inputs((500,))
    monkeypatch.setattr(torch, "exp", lambda values: torch.from_numpy(exp(values.numpy())))
    expected = BoxCoder(WEIGHTS).decode_single(torch.from_numpy(5 * deltas), torch.from_numpy(anchors))
    assert_same_bytes(device.call("decode_boxes", 5 * deltas, anchors, weights=WEIGHTS), expected.numpy())


@pytest.mark.parametrize(
    ("shape", "anchor_shape"),
    [
        ((0,), ()),
        ((15,), (15,)),
        ((17,), (1,)),
        ((2, 0), (0,)),
        ((3, 33), (33,)),
        ((40, 3), (40, 1)),
        ((2, 19, 3), (19, 1)),
        ((20, 2, 3), (20, 1, 3)),
    ],
    ids=str,
)
def test_anchors_broadcast(device, shape, anchor_shape):
    sizes = Generator(2).uniform(10, 90, shape[0], 2) if len(shape) > 1 else np.int32([40, 60])
    assert_as_the_reference(device, *inputs(shape, anchor_shape), weights=WEIGHTS, image_size=sizes)


@pytest.mark.parametrize(
    ("delta_type", "anchor_type"), [("f2", "f4"), ("f4", "f8"), ("f4", "i4"), ("f8", "f2")]
)
def test_mixed_types(device, delta_type, anchor_type):
    deltas, anchors = inputs((30,))
    assert_as_the_reference(device, deltas.astype(delta_type), anchors.astype(anchor_type), weights=WEIGHTS)


def test_bfloat16_is_the_float32_result_rounded_once(device):
    tensors = [torch.from_numpy(array).bfloat16() for array in inputs((50,))]
    expected = samebits.decode_boxes(*(tensor.float() for tensor in tensors)).bfloat16()
    assert_same_bytes(device.call("decode_boxes", *tensors), as_numpy(expected))


def test_strided_input(device):
    deltas, anchors = inputs((2, 60), (60,))
    moves, bases = device.put(deltas.swapaxes(1, 2).copy()).mT, device.put(anchors.T.copy()).T
    expected = reference.decode_boxes(deltas[:, ::2], anchors[1::2])
    assert_same_bytes(device.call("decode_boxes", moves[:, ::2], bases[1::2]), expected)


@pytest.mark.parametrize("count", [2, 7])
def test_any_thread_count(monkeypatch, tune, count):
    monkeypatch.setattr("samebits.thread_limit._chosen", count)
    tune("decode_boxes.cpu.backend", BOXES_PER_THREAD=5)
    assert_as_the_reference(CPU, *inputs((3, 41), (41,)))


@needs_gpu
def test_a_large_input():
    arrays = inputs((4, 50_000, 5), (50_000, 1))
    assert_same_bytes(GPU.call("decode_boxes", *arrays), samebits.decode_boxes(*arrays))


@pytest.mark.parametrize("dtype", ["f2", "f4"])
def test_the_gradient_through_autograd(device, dtype):
    deltas, anchors = inputs((2, 20), (20,), dtype)
    options = {"variances": (0.1, 0.1, 0.2, 0.2), "max_exponent": 1, "image_size": (50, 60)}
    grad, moves = Generator(3).uniform(-1, 1, 2, 20, 4).astype(dtype), torch.from_numpy(deltas.copy())
    moves = device.put(moves).requires_grad_()
    with device.quiet():
        decoded = samebits.decode_boxes(moves, device.put(anchors), **options)
        (found,) = device.gradients(decoded, [moves], device.put(torch.from_numpy(grad)))
    assert_same_bytes(as_numpy(found), reference.decode_boxes_backward(grad, deltas, anchors, **options))


@pytest.mark.parametrize("options", [{"weights": WEIGHTS}, {"max_exponent": 1, "image_size": (50, 60)}])
def test_gradcheck(fast_device, options):
    deltas, anchors = (fast_device.put(torch.from_numpy(each)) for each in inputs((2, 5), (5,), "f8"))
    assert torch.autograd.gradcheck(
        lambda moves: samebits.decode_boxes(moves, anchors, **options), (deltas / 3).requires_grad_()
    )


def test_a_later_write_to_numpy_arguments_leaves_the_gradient_alone():
    (deltas, anchors), sizes = inputs((2, 5)), np.float32([[30, 40], [50, 20]])
    expected = reference.decode_boxes_backward(np.ones_like(deltas), deltas, anchors, image_size=sizes)
    moves = torch.from_numpy(deltas).requires_grad_()
    decoded = samebits.decode_boxes(moves, anchors, image_size=sizes)
    anchors[:], sizes[:] = 0, 0
    decoded.sum().backward()
    assert_same_bytes(moves.grad.numpy(), expected)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"deltas": np.zeros((3, 8))}, ValueError, r"deltas must have shape \(N, 4\).* got \(3, 8\)"),
        ({"deltas": np.zeros((3, 4), "i4")}, TypeError, "deltas must hold .* got int32"),
        ({"anchors": np.zeros((2, 4))}, ValueError, r"anchors must .* broadcast .* got \(2, 4\)"),
        ({"weights": (1, 1, 1)}, ValueError, "weights must have 4 numbers, got 3"),
        ({"weights": (1, 1, 1, 0)}, ValueError, "weights must not be 0"),
        ({"variances": 0.1}, TypeError, "variances must be a sequence of numbers, got float"),
        ({"variances": (1, 1, 1, math.inf)}, ValueError, "variances must be finite"),
        ({"weights": WEIGHTS, "variances": WEIGHTS}, ValueError, "weights or variances, not both"),
        ({"max_exponent": math.nan}, ValueError, "max_exponent must be a number"),
        ({"image_size": (-1, 5)}, ValueError, "image_size must be 0 or more"),
        ({"image_size": np.ones((3, 2))}, ValueError, r"image_size must be \(height, width\), got"),
    ],
)
def test_it_refuses_alike_on_each_device(device, change, error, message):
    with pytest.raises(error, match=message):
        device.call("decode_boxes", **{"deltas": np.zeros((3, 4)), "anchors": np.zeros((3, 4)), **change})
