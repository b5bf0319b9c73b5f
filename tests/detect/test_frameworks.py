"""One call of detect against the post-processing of torchvision and Ultralytics."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torchvision.models.detection.roi_heads import RoIHeads
from torchvision.models.detection.transform import resize_boxes

from samebits.core.generator import Generator
from tests.devices import assert_same_bytes

SIZES = np.array([[480, 640], [1333, 799], [37, 4001]])
EVERY_BOX = {"score_threshold": None, "iou_threshold": None}


def assert_as_theirs(found, expected):
    """Their exp is not ours, so scores alone may differ, by a few roundings."""
    for image, theirs in enumerate(expected):
        count = found.counts[image]
        rows = np.arange(count)
        assert count > 2
        assert_same_bytes(found.boxes[image, rows], theirs["boxes"].numpy())
        assert_same_bytes(found.labels[image, rows], theirs["labels"].numpy())
        np.testing.assert_allclose(found.scores[image, rows], theirs["scores"], rtol=2e-6)


def test_faster_r_cnn(fast_device):
    draw, sizes = Generator(1), np.array([[150, 200], [211, 127], [90, 333]])
    boxes = draw.head(3, 200, 1)[0][:, :, None] + draw.uniform(-3, 3, 3, 200, 21, 4).astype("f4")
    logits = draw.uniform(-4, 4, 3, 200, 21).astype("f4")
    coder = SimpleNamespace(decode=lambda *_: torch.from_numpy(boxes).flatten(0, 1))
    heads = SimpleNamespace(box_coder=coder, score_thresh=0.2, nms_thresh=0.5, detections_per_img=100)
    results = RoIHeads.postprocess_detections(
        heads, torch.from_numpy(logits).flatten(0, 1), None, list(boxes), sizes.tolist()
    )
    expected = [
        {"boxes": resize_boxes(corners, size, original), "scores": scores, "labels": labels}
        for corners, scores, labels, size, original in zip(*results, sizes, SIZES, strict=True)
    ]
    limits = {"score_threshold": 0.2, "iou_threshold": 0.5, "max_detections": 100, "min_size": 1e-2}
    options = {"softmax": True, "background": 0, "multi_label": True, "original_size": SIZES}
    assert_as_theirs(
        fast_device.call("detect", boxes, logits, image_size=sizes, **limits, **options), expected
    )


@pytest.mark.parametrize("canvas", [(640, 640), (384, 641)])
def test_a_letterbox_of_any_image_as_ultralytics(fast_device, canvas):
    scale_boxes, draw = pytest.importorskip("ultralytics.utils.ops").scale_boxes, Generator(2)
    sizes = np.vstack([1 + draw.integers(3000, 400, 2), [[1, 5000], [1280, 5], [1280, 7], canvas]])
    boxes, scores = draw.uniform(-20, 660, len(sizes), 6, 4).astype("f4"), np.ones((len(sizes), 6, 1), "f4")
    found = fast_device.call(
        "detect", boxes, scores, max_detections=6, original_size=sizes, letterbox=canvas, **EVERY_BOX
    )
    expected = [
        scale_boxes(canvas, torch.tensor(own), size) for own, size in zip(boxes, sizes.tolist(), strict=True)
    ]
    assert_same_bytes(found.boxes, torch.stack(expected).numpy())


@pytest.mark.parametrize("multi_label", [False, True])
def test_some_classes_as_ultralytics(fast_device, multi_label):
    suppress, draw = pytest.importorskip("ultralytics.utils.nms").non_max_suppression, Generator(3)
    boxes, scores = draw.head(2, 300, 1)[0], draw.uniform(0, 1, 2, 300, 6).astype("f4")
    boxes[..., 2:] -= boxes[..., :2]
    head = torch.from_numpy(np.concatenate([boxes, scores], 2)).mT
    expected = suppress(head, 0.25, 0.45, classes=[4, 1], multi_label=multi_label)
    limits = {"score_threshold": 0.25, "iou_threshold": 0.45, "max_detections": 300}
    found = fast_device.call(
        "detect", boxes, scores, fmt="cxcywh", classes=[4, 1], multi_label=multi_label, **limits
    )
    assert_as_theirs(
        found,
        [{"boxes": rows[:, :4], "scores": rows[:, 4], "labels": rows[:, 5].long()} for rows in expected],
    )


def test_an_oriented_head_as_ultralytics(fast_device):
    """Their overlap is an estimate and their NMS not greedy, so boxes here nearly coincide, or cross."""
    suppress = pytest.importorskip("ultralytics.utils.nms").non_max_suppression
    scale_boxes, draw = pytest.importorskip("ultralytics.utils.ops").scale_boxes, Generator(4)
    objects = np.hstack([100 * np.indices((6, 6)).reshape(2, -1).T + 50, np.tile([70, 9, 0], (36, 1))])
    objects = objects + draw.uniform(-1, 1, 3, 36, 5) * [9, 9, 9, 2, 3]
    boxes = np.hstack([objects, objects + 0.01, objects + np.array([0, 0, 0, 0, 1.5])]).astype("f4")
    scores = np.tile(draw.uniform(0, 1, 3, 36, 4), (1, 3, 1)) * draw.uniform(0.5, 1, 3, 108, 1)
    head = torch.from_numpy(np.concatenate([boxes[..., :4], scores, boxes[..., 4:]], 2, dtype="f4")).mT
    expected = []
    for rows, size in zip(suppress(head, 0.25, 0.5, nc=4, rotated=True), SIZES.tolist(), strict=True):
        own = torch.hstack([scale_boxes((640, 640), rows[:, :4], size, xywh=True), -rows[:, 6:].rad2deg()])
        expected.append({"boxes": own, "scores": rows[:, 4], "labels": rows[:, 5].long()})

    rows = head.mT
    inputs = torch.cat([rows[..., :4], -rows[..., -1:].rad2deg()], 2), rows[..., 4:-1]
    limits = {"score_threshold": 0.25, "iou_threshold": 0.5, "max_detections": 300}
    options = {"fmt": "cxcywhr", "original_size": SIZES, "letterbox": (640, 640)}
    assert_as_theirs(fast_device.call("detect", *inputs, **limits, **options), expected)
