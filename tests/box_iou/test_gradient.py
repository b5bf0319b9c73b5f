"""The gradient of box_iou through PyTorch, on both back ends."""

import numpy as np
import pytest
import torch
import torchvision

import samebits
from samebits import reference
from samebits.core.generator import Generator
from tests.devices import as_numpy, assert_same_bytes, leaf

FORMATS = ["xyxy", "xywh", "cxcywh"]


def overlapping(count, dtype="f8", fmt="xyxy"):
    corners = torch.from_numpy(Generator(count).detections(count, dtype, per_object=99))
    return torchvision.ops.box_convert(corners, "xyxy", fmt).numpy()


def iou_gradients(device, first, second, grad, fmt="xyxy"):
    leaves = [device.put(torch.as_tensor(boxes).clone()).requires_grad_() for boxes in (first, second)]
    with device.quiet():
        iou = samebits.box_iou(*leaves, fmt)
        return list(map(as_numpy, device.gradients(iou, leaves, device.put(torch.from_numpy(grad)))))


@pytest.mark.parametrize("fmt", FORMATS)
def test_gradcheck_of_box_iou(fast_device, fmt):
    boxes = overlapping(14, fmt=fmt)
    first, second = (
        leaf(fast_device, boxes[:6].reshape(2, 1, 3, 4)),
        leaf(fast_device, boxes[6:].reshape(4, 2, 4)),
    )
    assert samebits.box_iou(first, second, fmt).all()
    assert torch.autograd.gradcheck(lambda *pair: samebits.box_iou(*pair, fmt), (first, second))


@pytest.mark.parametrize("fmt", FORMATS)
def test_box_iou_is_close_to_torchvision_at_ties_too(fmt):
    boxes, grad = overlapping(20, fmt=fmt).round(), Generator(1).uniform(-1, 1, 20, 20)
    leaves = [torch.tensor(boxes, requires_grad=True) for _ in range(2)]
    ours, theirs = (
        torch.autograd.grad(library.box_iou(*leaves, fmt), leaves, torch.from_numpy(grad))
        for library in (samebits, torchvision.ops)
    )
    torch.testing.assert_close(ours, theirs, rtol=0, atol=1e-14)


@pytest.mark.full_if_interpreted
@pytest.mark.parametrize(
    ("fmt", "dtype1", "dtype2"),
    [("xyxy", "f4", "f4"), ("xywh", "f2", "f8"), ("cxcywh", "f8", "f4"), ("xyxy", "f2", "f2")],
)
def test_box_iou_against_the_reference(device, fmt, dtype1, dtype2):
    draw, boxes = Generator(3), overlapping(45, fmt=fmt)
    first, second = draw.spoiled(boxes[:35].astype(dtype1), 30), draw.spoiled(boxes[30:].astype(dtype2), 30)
    grad = draw.spoiled(draw.uniform(-1, 1, 35, 15).astype("f8" if "f8" in (dtype1, dtype2) else "f4"), 100)
    by_first, by_second = iou_gradients(device, first, second, grad, fmt)
    assert_same_bytes(by_first, reference.box_iou_backward(grad, first, second, fmt))
    assert_same_bytes(by_second, reference.box_iou_backward(grad.T, second, first, fmt))


def test_a_broadcast_box_sums_its_matrices_in_order(device):
    boxes, grad = overlapping(16, "f4"), Generator(4).uniform(-1, 1, 3, 4, 4).astype("f4")
    shared, stacked = boxes[:4], boxes[4:].reshape(3, 4, 4)
    by_shared, by_stacked = iou_gradients(device, shared, stacked, grad)
    assert_same_bytes(by_shared, reference.box_iou_backward(np.hstack(grad), shared, boxes[4:]))
    assert_same_bytes(by_stacked[1], reference.box_iou_backward(grad[1].T, stacked[1], shared))


def test_pairs_that_do_not_overlap_add_nothing(device):
    first, second = (
        np.float32([[0, 0, 2, 2], [1, 1, 1, 1]]),
        np.float32([[2, 0, 4, 2], [1, 1, 1, 1], [0, 0, np.inf, 2]]),
    )
    for gradient in iou_gradients(device, first, second, np.full((2, 3), np.nan, "f4")):
        assert not gradient.view("u4").any()
    assert iou_gradients(device, first, second[:0], np.zeros((2, 0), "f4"))[0].tolist() == [[0] * 4] * 2


def test_float64_gradients_round_to_bfloat16_once(device):
    """Each lies a hair off a midpoint between two bfloat16 values, and would land on it as a float32."""
    own = torch.tensor([[0, 0, 1, 1]] * 2, dtype=torch.bfloat16)
    wanted = np.array([[1 + 2**-8 + 2**-40], [1 + 3 * 2**-8 - 2**-40]])
    by_own, _ = iou_gradients(device, own, np.array([[-1.0, -1, 3, 3]]), 16 * wanted)
    assert by_own[:, 2].tolist() == [0x3F81, 0x3F81]


@pytest.mark.parametrize(("height", "width"), [(2, 31), (2, 33), (70, 3000)])
def test_box_iou_sums_long_rows_in_order(device, height, width):
    if not device.is_real and width > 100:
        pytest.skip("needs a GPU")
    first, second = np.split(overlapping(height + width, "f4"), [height])
    grad = Generator(5).uniform(-1, 1, height, width).astype("f4")
    by_first, by_second = iou_gradients(device, first, second, grad)
    assert_same_bytes(by_first, reference.box_iou_backward(grad, first, second))
    assert_same_bytes(by_second, reference.box_iou_backward(grad.T, second, first))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_a_later_write_to_cpu_boxes_leaves_the_gradient_as_it_was(dtype):
    boxes = torch.from_numpy(overlapping(8, "f4")).to(dtype)
    own, partners = boxes[:4].clone().requires_grad_(), boxes[4:].clone()
    (expected,) = torch.autograd.grad(samebits.box_iou(own, partners).sum(), own)
    total = samebits.box_iou(own, partners).sum()
    partners.zero_()
    assert expected.any()
    assert_same_bytes(as_numpy(torch.autograd.grad(total, own)[0]), as_numpy(expected))
