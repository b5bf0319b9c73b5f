"""The contract of box_iou, on both back ends."""

import numpy as np
import pytest
import torch
import torchvision

from samebits import reference
from samebits.core.generator import Generator
from tests.devices import CPU, GPU, assert_same_bytes

FORMATS = ["xyxy", "xywh", "cxcywh"]


@pytest.mark.parametrize(
    ("fmt", "first", "second"),
    [
        ("xyxy", [2, 2, 6, 6], [4, 2, 8, 6]),
        ("xywh", [2, 2, 4, 4], [4, 2, 4, 4]),
        ("cxcywh", [4, 4, 4, 4], [7, 4, 6, 4]),
    ],
)
def test_known_answers(device, fmt, first, second):
    expected = np.float32([[1 / 4 if fmt == "cxcywh" else 1 / 3]])
    assert_same_bytes(device.box_iou(np.float32([first]), np.float32([second]), fmt), expected)


@pytest.mark.parametrize(
    ("height", "width"),
    [(0, 3), (3, 0), (1, 1), (130, 7), (33, 15), (33, 17), (9, 127), (9, 129), (5, 513), (2, 1031)],
)
def test_sizes_around_registers_and_tiles(device, height, width):
    first, second = np.split(Generator(width).detections(height + width, per_object=500), [height])
    assert_same_bytes(device.box_iou(first, second), reference.box_iou(first, second))


def test_programs_that_walk_down_bands_of_rows(tune):
    tune("box_iou.cuda.backend", MIN_PROGRAMS=1, MAX_STEPS=3)
    first, second = np.split(Generator(1).detections(600, per_object=500).reshape(2, -1, 4), [43], 1)
    assert_same_bytes(GPU.box_iou(first, second), CPU.box_iou(first, second))


@pytest.mark.parametrize("fmt", FORMATS)
@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_bad_values_give_no_nan_and_no_negative_zero(device, dtype, fmt):
    draw = Generator(1)
    boxes = draw.spoiled(draw.uniform(-2, 5, 130, 4).astype(dtype), one_in=3)
    result = device.box_iou(boxes, boxes, fmt)
    assert_same_bytes(result, reference.box_iou(boxes, boxes, fmt))
    assert not np.isnan(result).any()
    assert not np.signbit(result).any()


@pytest.mark.parametrize("scale", [1e-23, 1e-21, 1e17])
def test_areas_that_underflow_or_overflow(device, scale):
    boxes = Generator(2).detections(40) * np.float32(scale)
    assert_same_bytes(device.box_iou(boxes, boxes), reference.box_iou(boxes, boxes))


@pytest.mark.parametrize(
    ("dtype1", "dtype2", "result"),
    [
        ("f2", "f4", "f4"),
        ("f4", "f8", "f8"),
        ("f8", "i4", "f8"),
        ("i8", "f4", "f4"),
        ("u1", "u1", "f4"),
        ("i2", "f2", "f4"),
    ],
)
def test_mixed_types(device, dtype1, dtype2, result):
    boxes = Generator(3).detections(40).clip(0, 255)
    first, second = boxes.astype(dtype1), boxes.astype(dtype2)
    assert_same_bytes(
        device.box_iou(first, second), reference.box_iou(first, second).astype(result, casting="no")
    )


def test_bfloat16_is_widened(device):
    boxes = torch.from_numpy(Generator(4).detections(40)).bfloat16()
    widened = boxes.float().numpy()
    assert_same_bytes(device.box_iou(boxes, boxes), reference.box_iou(widened, widened))


@pytest.mark.parametrize(
    ("batch1", "batch2"), [((3,), (3,)), ((3,), ()), ((), (2, 2)), ((2, 1), (3,)), ((1,), (1,)), ((0,), (1,))]
)
def test_leading_dimensions_broadcast(device, batch1, batch2):
    draw = Generator(5)
    first, second = draw.uniform(1, 9, *batch1, 5, 4), draw.uniform(1, 9, *batch2, 18, 4)
    assert_same_bytes(device.box_iou(first, second, "xywh"), reference.box_iou(first, second, "xywh"))


def test_strided_input(device):
    values = Generator(6).uniform(1, 9, 8, 30, 2).astype("f4")
    on_device = device.put(torch.from_numpy(values)).permute(2, 1, 0)
    expected = reference.box_iou(values.T[:, ::3, ::2], values.T[0, :, 4:], "cxcywh")
    assert_same_bytes(device.box_iou(on_device[:, ::3, ::2], on_device[0, :, 4:], "cxcywh"), expected)


def test_a_result_large_enough_for_threads(fast_device):
    first, second = np.split(Generator(7).detections(3 * 211 + 2100), [3 * 211])
    first = first.reshape(3, 211, 4)
    assert_same_bytes(fast_device.box_iou(first, second), reference.box_iou(first, second))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("fmt", ["xyxy", "xywh", "cxcywh"])
def test_it_equals_torchvision(device, fmt, dtype):
    corners = torch.from_numpy(Generator(2).detections(160, dtype))
    first, second = torchvision.ops.box_convert(corners, "xyxy", fmt).reshape(2, 2, 40, 4)
    assert_same_bytes(device.box_iou(first, second, fmt), torchvision.ops.box_iou(first, second, fmt).numpy())
