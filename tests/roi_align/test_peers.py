"""RoIAlign against torchvision's CPU, Caffe2's and the ONNX standard."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
import torchvision

from samebits.core.generator import Generator
from tests.devices import CPU, GPU, assert_same_bytes, to_nhwc

pytestmark = pytest.mark.usefixtures("few_programs")

CAFFE2_FILES = sorted((Path(__file__).parent / "caffe2").glob("*.npz"))


def torchvision_results(maps, boxes, grad, *options):
    features = torch.from_numpy(maps).requires_grad_()
    pooled = torchvision.ops.roi_align(features, torch.from_numpy(boxes), grad.shape[2:], *options)
    pooled.backward(torch.from_numpy(grad))
    return pooled.detach().numpy(), features.grad.numpy()


def check_both_layouts(device, maps, boxes, grad, *options, backward=True):
    pooled, spread = torchvision_results(maps, boxes, grad, *options)
    for layout, arrange in (("NCHW", np.asarray), ("NHWC", to_nhwc)):
        features = arrange(maps)
        assert_same_bytes(
            device.roi_align(features, boxes, grad.shape[2:], *options, layout=layout), arrange(pooled)
        )
        if backward:
            found = device.roi_align_backward(arrange(grad), boxes, features.shape, *options, layout=layout)
            assert_same_bytes(found, arrange(spread))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize(("ratio", "aligned"), [(2, True), (-1, False), (-1, True), (3, False), (1, True)])
def test_torchvision(fast_device, dtype, ratio, aligned):
    draw = Generator(ratio + 9)
    maps, grad = (
        draw.uniform(-1, 1, 3, 150, 38, 51).astype(dtype),
        draw.uniform(-1, 1, 200, 150, 7, 6).astype(dtype),
    )
    boxes = draw.regions(200, 3, 120, 170, dtype)
    if aligned and ratio < 0:  # torchvision raises for a box that is inverted along one axis
        boxes[:, 3:] = np.maximum(boxes[:, 1:3], boxes[:, 3:])
    check_both_layouts(fast_device, maps, boxes, grad, 0.3, ratio, aligned)


@pytest.mark.full_if_interpreted
@pytest.mark.parametrize("seed", range(100))
def test_the_random_cases_of_caffe2(device, seed):
    if not device.is_real and seed >= 8:
        pytest.skip("needs a GPU")
    draw = Generator(seed)
    images, channels, height, width, count = (int(draw.integers(most)) + 1 for most in (5, 5, 50, 50, 30))
    corners = draw.uniform(0, 1, count, 4) * (16 * np.array([width, height] * 2) + 40) - 20
    boxes = np.hstack([draw.integers(images, count, 1), corners]).astype("f4")
    maps = draw.uniform(-3, 3, images, channels, height, width).astype("f4")
    grad = draw.uniform(-1, 1, count, channels, 6, 8).astype("f4")
    check_both_layouts(device, maps, boxes, grad, 1 / 16, 2, False, backward=device.is_real or count < 4)


@pytest.mark.full_if_interpreted
@pytest.mark.parametrize("file", CAFFE2_FILES, ids=lambda file: file.stem)
def test_results_of_caffe2(file):
    with np.load(file) as case:
        maps, boxes, expected = case["in_X"], case["in_RoIs"], case["out_Y"]
        options = json.loads(case["meta"].item())["kwargs"]
    bins = options.pop("pooled_h", 1), options.pop("pooled_w", 1)
    options["layout"] = options.pop("order", "NCHW")
    pooled = CPU.roi_align(maps, boxes, bins, **options)
    assert_same_bytes(GPU.roi_align(maps, boxes, bins, **options), pooled)
    # Caffe2's CPU code rounds in another order than torchvision's, which its own example does not show.
    np.testing.assert_allclose(pooled, expected, 0, 0 if "nine" in file.name else 2e-6, strict=True)


def test_the_caffe2_files_are_there():
    assert len(CAFFE2_FILES) == 10


def test_the_onnx_case(device, outside_data):
    with np.load(outside_data / "peers" / "golden" / "onnx_roialign_aligned_true.npz") as case:
        boxes = np.column_stack([case["in_batch_indices"], case["in_rois"]])
        pooled = device.roi_align(case["in_X"], boxes, 5, 1, 2, True)
        np.testing.assert_allclose(pooled, case["out_Y"], 0, 1e-4, strict=True)  # it lists four decimals
