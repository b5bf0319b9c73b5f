"""The gradient of RoIAlign through PyTorch, on both back ends."""

import numpy as np
import pytest
import torch

import samebits
from samebits import reference
from samebits.core.generator import Generator
from tests.devices import as_numpy, assert_same_bytes, leaf

pytestmark = pytest.mark.usefixtures("few_programs")

MAPS = Generator(1).uniform(-1, 1, 2, 4, 5, 6)
BOXES = np.array([[0, 0.3, 0.7, 4.1, 3.9], [1, -1.2, 2.1, 4.4, 6.3]])
GRAD = Generator(2).uniform(-1, 1, 2, 4, 2, 3)


@pytest.mark.parametrize(("ratio", "layout"), [(2, "NCHW"), (-1, "NHWC")])
def test_gradcheck_of_roi_align(fast_device, ratio, layout):
    maps, boxes = leaf(fast_device, MAPS), fast_device.put(BOXES)

    def pool(features):
        return samebits.roi_align(features, boxes, (2, 3), 0.9, ratio, True, layout=layout)

    def backward(grad):
        return samebits.roi_align_backward(grad, boxes, MAPS.shape, 0.9, ratio, True, layout=layout)

    assert torch.autograd.gradcheck(pool, maps)
    assert torch.autograd.gradgradcheck(pool, maps, fast_mode=True)
    assert torch.autograd.gradcheck(backward, pool(maps).detach().requires_grad_(), fast_mode=True)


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


def test_a_large_channels_last_bfloat16_gradient(fast_device):
    maps = torch.zeros(2, 40, 25, 30, dtype=torch.bfloat16).contiguous(memory_format=torch.channels_last)
    maps, boxes = fast_device.put(maps).requires_grad_(), Generator(6).regions(30, 2, 25, 30)
    (found,) = torch.autograd.grad(samebits.roi_align(maps, fast_device.put(boxes), 3).sum(), maps)
    expected = reference.roi_align_backward(np.ones((30, 40, 3, 3), "f4"), boxes, maps.shape)
    assert_same_bytes(as_numpy(found), as_numpy(torch.from_numpy(expected).bfloat16()))
