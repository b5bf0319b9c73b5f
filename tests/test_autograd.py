"""Gradients through PyTorch, on both back ends."""

import numpy as np
import pytest
import torch
import torchvision

import samebits
from samebits import reference
from samebits.check.inputs import Generator
from tests.devices import as_numpy, assert_same_bytes

pytestmark = pytest.mark.usefixtures("few_programs")

FORMATS = ["xyxy", "xywh", "cxcywh"]
MAPS = Generator(1).uniform(-1, 1, 2, 4, 5, 6)
BOXES = np.array([[0, 0.3, 0.7, 4.1, 3.9], [1, -1.2, 2.1, 4.4, 6.3]])
GRAD = Generator(2).uniform(-1, 1, 2, 4, 2, 3)


def leaf(device, values, dtype=None):
    return device.put(torch.tensor(values, dtype=dtype)).requires_grad_()


def overlapping(count, dtype="f8", fmt="xyxy"):
    corners = torch.from_numpy(Generator(count).detections(count, dtype, per_object=99))
    return torchvision.ops.box_convert(corners, "xyxy", fmt).numpy()


def iou_gradients(device, first, second, grad, fmt="xyxy"):
    leaves = [device.put(torch.as_tensor(boxes).clone()).requires_grad_() for boxes in (first, second)]
    with device.quiet():
        iou = samebits.box_iou(*leaves, fmt)
        return list(map(as_numpy, device.gradients(iou, leaves, device.put(torch.from_numpy(grad)))))


@pytest.mark.parametrize(("ratio", "layout"), [(2, "NCHW"), (-1, "NHWC")])
def test_gradcheck_of_roi_align(fast_device, ratio, layout):
    maps, boxes = leaf(fast_device, MAPS), fast_device.put(BOXES)

    def pool(features):
        return samebits.roi_align(features, boxes, (2, 3), 0.9, ratio, True, layout=layout)

    def spread(grad):
        return samebits.roi_align_backward(grad, boxes, MAPS.shape, 0.9, ratio, True, layout=layout)

    assert torch.autograd.gradcheck(pool, maps)
    assert torch.autograd.gradgradcheck(pool, maps, fast_mode=True)
    assert torch.autograd.gradcheck(spread, pool(maps).detach().requires_grad_(), fast_mode=True)


def test_gradcheck_of_a_pyramid(fast_device):
    maps, boxes = (leaf(fast_device, MAPS), leaf(fast_device, MAPS[..., ::2, ::2])), fast_device.put(BOXES)
    options = {"canonical_scale": 4, "canonical_level": 1}

    def pool(*features):
        return samebits.multiscale_roi_align(features, boxes, 2, [1, 0.5], **options)

    assert all(grad.any() for grad in torch.autograd.grad(pool(*maps).sum(), maps))
    assert torch.autograd.gradcheck(pool, maps)


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
def test_the_gradient_is_laid_out_like_its_tensor(device, memory_format):
    maps = device.put(torch.tensor(MAPS).contiguous(memory_format=memory_format)).requires_grad_()
    with device.quiet():
        pooled = samebits.roi_align(maps, leaf(device, BOXES), (2, 3), 1, 2)
        (found,) = device.gradients(pooled.relu_(), [maps], device.put(torch.tensor(GRAD)))
    assert found.stride() == maps.stride()
    expected = reference.roi_align_backward(GRAD * (as_numpy(pooled) > 0), BOXES, MAPS.shape, 1, 2)
    assert_same_bytes(as_numpy(found), expected)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
def test_autocast_and_deterministic_mode_change_nothing(fast_device, dtype):
    def results():
        maps, boxes = (
            leaf(fast_device, MAPS, dtype),
            list(fast_device.put(torch.tensor(BOXES[:, None, 1:]).float())),
        )
        pooled = samebits.roi_align(maps, boxes, (2, 3))
        iou = samebits.box_iou(maps.reshape(-1, 4)[:30], maps.reshape(-1, 4)[30:])
        (pooled.sum() + iou.sum()).backward()
        assert pooled.dtype == dtype
        return as_numpy(pooled), as_numpy(maps.grad)

    expected = results()
    torch.use_deterministic_algorithms(True)
    try:
        with torch.autocast(fast_device.kind):
            found = results()
    finally:
        torch.use_deterministic_algorithms(False)
    for pair in zip(found, expected, strict=True):
        assert_same_bytes(*pair)


def test_a_later_write_to_the_boxes_never_gives_a_wrong_gradient(fast_device):
    maps, boxes = leaf(fast_device, MAPS), fast_device.put(torch.tensor(BOXES))
    pooled = samebits.roi_align(maps, boxes, (2, 3))
    boxes.zero_()
    if boxes.is_cuda:
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            pooled.sum().backward()
    else:
        pooled.backward(torch.tensor(GRAD))
        assert_same_bytes(maps.grad.numpy(), reference.roi_align_backward(GRAD, BOXES, MAPS.shape))


def test_a_backward_pass_keeps_subnormals_under_flush_to_zero():
    maps, grad = torch.zeros(MAPS.shape, requires_grad=True), (GRAD * 1e-40).astype("f4")
    pooled, expected = (
        samebits.roi_align(maps, BOXES, (2, 3)),
        reference.roi_align_backward(grad, BOXES, MAPS.shape),
    )
    torch.set_flush_denormal(True)
    try:
        (found,) = torch.autograd.grad(pooled, maps, torch.from_numpy(grad))
    finally:
        torch.set_flush_denormal(False)
    assert expected.any()
    assert_same_bytes(found.numpy(), expected)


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


def test_a_large_channels_last_bfloat16_gradient(fast_device):
    maps = torch.zeros(2, 40, 25, 30, dtype=torch.bfloat16).contiguous(memory_format=torch.channels_last)
    maps, boxes = fast_device.put(maps).requires_grad_(), Generator(6).regions(30, 2, 25, 30)
    (found,) = torch.autograd.grad(samebits.roi_align(maps, fast_device.put(boxes), 3).sum(), maps)
    expected = reference.roi_align_backward(np.ones((30, 40, 3, 3), "f4"), boxes, maps.shape)
    assert_same_bytes(as_numpy(found), as_numpy(torch.from_numpy(expected).bfloat16()))
