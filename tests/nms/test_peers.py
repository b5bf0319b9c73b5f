"""Our results against torchvision's on the CPU, reported bugs of other libraries, and the ONNX cases."""

import json

import numpy as np
import pytest
import torch
import torchvision

from samebits import reference
from samebits.cli.demo import EXAMPLE
from samebits.core.generator import Generator
from tests.devices import assert_same_bytes

WORKLOADS = [
    "detr_coffee_example",
    "lbp_ties",
    "detr_batch8",
    "blazeface_head_batch8",
    "pnet_head",
    "detr_tiled",
    "pnet_mosaic",
]


def torchvision_nms(boxes, scores, threshold):
    return torchvision.ops.nms(torch.from_numpy(boxes), torch.from_numpy(scores), threshold).numpy()


def torchvision_nms_per_label(boxes, scores, labels, threshold):
    """Not its batched_nms, which rounds coordinates or reorders ties."""
    groups = [np.flatnonzero(labels == label) for label in np.unique(labels)]
    kept = np.concatenate([rows[torchvision_nms(boxes[rows], scores[rows], threshold)] for rows in groups])
    return kept[np.lexsort((kept, -scores[kept]))]


def test_the_shipped_example(device):
    with np.load(EXAMPLE.with_suffix(".npz")) as data:
        arrays = data["boxes"], data["scores"], data["labels"]
    assert_same_bytes(device.batched_nms(*arrays, 0.5), torchvision_nms_per_label(*arrays, 0.5))


@pytest.mark.full
@pytest.mark.parametrize("name", WORKLOADS)
def test_real_detector_output(fast_device, outside_data, name):
    with np.load(outside_data / "workloads" / f"{name}.npz") as data:
        boxes, scores, labels = data["boxes"], data["scores"], data["labels"] + 1000 * data.get("image", 0)
    expected = torchvision_nms(boxes, scores, 0.5)
    assert_same_bytes(fast_device.nms(boxes, scores, 0.5), expected)
    if len(np.unique(labels)) > 1:
        expected = torchvision_nms_per_label(boxes, scores, labels, 0.5)
    assert_same_bytes(fast_device.batched_nms(boxes, scores, labels, 0.5), expected)
    first, second = torch.from_numpy(boxes[:100]), torch.from_numpy(boxes)
    assert_same_bytes(fast_device.box_iou(first, second), torchvision.ops.box_iou(first, second).numpy())


@pytest.mark.full_if_interpreted
@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("threshold", [0.2, 0.5, 0.8])
def test_pairs_at_the_threshold(device, threshold, dtype):
    pairs = 4000 if device.is_real else 150
    draw = Generator(1)
    boxes = draw.threshold_pairs(pairs, threshold, dtype)
    iou = reference.box_iou(boxes[0::2, None], boxes[1::2, None])
    assert np.abs(iou - threshold).max() <= 6 * np.spacing(iou).max()
    # Shuffled scores part most pairs across GPU tiles, and falling ones keep each in one tile.
    for scores in (draw.scores(2 * pairs, dtype), -np.arange(2 * pairs, dtype=dtype))[: 1 + device.is_real]:
        expected = torchvision_nms(boxes, scores, threshold)
        assert 1.2 * pairs < len(expected) < 1.8 * pairs  # both outcomes are common
        assert_same_bytes(device.nms(boxes, scores, threshold), expected)


@pytest.mark.full
def test_reported_bugs(device, outside_data):
    def array(stored):
        return np.array(stored["data"], stored["dtype"]).reshape(stored["shape"])

    cases = json.loads((outside_data / "cases" / "reported.json").read_bytes())
    ours = [case for case in cases if case["op"] in ("nms", "batched_nms", "box_iou", "roi_align", "reduce")]
    assert len({case["op"] for case in ours}) == 5
    for case in ours:
        result = device.call(case["op"], *map(array, case["inputs"].values()), **case["kwargs"])
        atol = case["atol"] if case["op"] == "roi_align" else 0
        np.testing.assert_allclose(result, array(case["expect"]), 0, atol, err_msg=case["name"], strict=True)


def onnx_nms(device, boxes, scores, limit, iou_threshold, score_threshold, centred):
    """ONNX takes corners in any order, scores every box for every class, and limits each class."""
    if centred:
        boxes = np.concatenate([boxes[..., :2] - boxes[..., 2:] / 2, boxes[..., :2] + boxes[..., 2:] / 2], -1)
    ends = boxes[..., :2], boxes[..., 2:]
    boxes = np.concatenate([np.minimum(*ends), np.maximum(*ends)], -1)
    options = {"score_threshold": score_threshold, "max_output": limit}
    return [
        [image, label, row]
        for image, label in np.ndindex(scores.shape[:2])
        for row in device.nms(boxes[image], scores[image, label], iou_threshold, **options)
    ]


def test_onnx_cases(device, outside_data):
    files = sorted((outside_data / "peers" / "golden").glob("onnx_nonmaxsuppression_*.npz"))
    assert files
    for file in files:
        with np.load(file) as case:
            names = "max_output_boxes_per_class", "iou_threshold", "score_threshold"
            options = [case[f"in_{name}"].item() for name in names]
            centred = json.loads(case["meta"].item())["kwargs"].get("center_point_box", 0)
            selected = onnx_nms(device, case["in_boxes"], case["in_scores"], *options, centred)
            assert selected == case["out_selected_indices"].tolist(), file.name
