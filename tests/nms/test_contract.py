"""The contract of nms and batched_nms, on both back ends."""

import math

import numpy as np
import pytest
import torch

from samebits import reference
from samebits.core.generator import Generator
from tests.devices import assert_same_bytes

INTEGERS = ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"]


def apart(count):
    return np.float32([[2 * index, 0, 2 * index + 1, 1] for index in range(count)])


def falling(count):
    return -np.arange(count, dtype="f4")


@pytest.mark.parametrize("count", [0, 1, 2, 31, 33, 127, 128, 129, 257])
def test_sizes_around_registers_and_tiles(device, count):
    draw = Generator(count)
    boxes, scores = draw.detections(count), draw.scores(count)
    assert_same_bytes(device.nms(boxes, scores, 0.5), reference.nms(boxes, scores, 0.5))


@pytest.mark.parametrize(
    ("boxes", "dtype", "threshold", "kept"),
    [
        pytest.param([[0, 0, 10, 10], [0, 0, 10, 8]], "f4", 0.8, [0], id="float32(0.8) is above 0.8"),
        pytest.param([[0, 0, 10, 10], [0, 0, 10, 8]], "f8", 0.8, [0, 1], id="float64(0.8) is not"),
        pytest.param(
            [[0, 0, 0.1, 0.7], [0, 0, 0.2, 0.7]], "f4", 0.5, [0, 1], id="a fused union would suppress"
        ),
        pytest.param([[0, 0, 2, 2], [0, 0, 2, 1]], "f4", 0.5, [0, 1], id="equal is kept"),
        pytest.param(
            [[0, 0, 2, 2], [2, 0, 4, 2], [1, 1, 2, 2]], "f4", -0.0, [0, 1], id="touching is no overlap"
        ),
        pytest.param([[0, 0, 2, 2], [0, 0, 2, 2]], "f4", 1, [0, 1], id="nothing is above 1"),
        pytest.param([[0, 0, 2, 2], [0, 0, 2, 2]], "f8", math.inf, [0, 1], id="or above infinity"),
        pytest.param([[0, 0, 2, 2], [0, 0, 2, 2]], "f4", 1 - 1e-12, [0], id="just below 1 is not rounded up"),
        pytest.param([[0, 0, 900, 900], [4, 0, 900, 900]], "f2", 0.5, [0], id="areas beyond float16"),
        pytest.param([[0, 0, 1e-21, 1e-21]] * 2, "f4", 0.5, [0], id="subnormal areas"),
        pytest.param([[0, 0, 1e30, 1e30]] * 2, "f4", 0.5, [0, 1], id="infinite areas"),
        pytest.param(
            [[5, 5, 0, 0], [5, 5, 0, 0], [1, 1, 1, 1], [0, 0, 5, 5]], "f4", 0, [0, 1, 2, 3], id="inverted"
        ),
        pytest.param([[0, 0, math.nan, 5], [0, 0, 5, 5], [math.nan, 0, 5, 5]], "f4", 0, [0, 1, 2], id="NaN"),
    ],
)
def test_known_answers(device, boxes, dtype, threshold, kept):
    assert device.nms(np.array(boxes, dtype), falling(len(boxes)), threshold).tolist() == kept


@pytest.mark.parametrize(
    ("boxes", "threshold", "kept"),
    [
        pytest.param([[0, 0, 100, 100], [5, 5, 6, 6]], 0.99, [0], id="a part after the whole"),
        pytest.param([[5, 5, 6, 6], [0, 0, 100, 100]], 0.99, [0], id="the whole after a part"),
        pytest.param([[0, 0, 9, 9], [8, 0, 10, 2]], 0.5, [0, 1], id="equal is kept"),
        pytest.param([[0, 0, 9, 9], [5, 5, 5, 5], [6, 6, 3, 3]], 0, [0, 1, 2], id="empty and inverted"),
        pytest.param(
            [[0, 0, 1e30, 1e30], [1, 1, 2, 2], [0, 0, 1e30, 1e30]], 0.5, [0, 2], id="infinite areas"
        ),
    ],
)
def test_known_answers_over_the_smaller_area(device, boxes, threshold, kept):
    assert device.nms(np.float32(boxes), falling(len(boxes)), threshold, metric="ios").tolist() == kept


def test_tied_scores_go_by_index(device):
    boxes = np.repeat(apart(70), 2, axis=0)
    assert device.nms(boxes, np.full(140, 0.5, "f4"), 0.5).tolist() == list(range(0, 140, 2))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64], ids=str)
def test_order_of_special_scores(device, dtype):
    limits = torch.finfo(dtype)
    subnormal = limits.tiny * limits.eps
    values = [-0.0, math.inf, -math.nan, 0.0, -math.inf, subnormal, math.nan, -subnormal, -0.0, limits.max]
    scores = torch.tensor(values, dtype=dtype)
    assert device.nms(apart(10), scores, 0.5).tolist() == [2, 6, 1, 9, 5, 0, 3, 8, 7, 4]
    assert device.nms(apart(10), scores, 0.5, score_threshold=0).tolist() == [1, 9, 5]


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_boxes_and_scores_are_exact_at_their_extremes(device, dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    boxes = np.array([[low, low, high, high], [low, low, high, high], [3, 3, 9, 9], [20, 20, 30, 30]], dtype)
    scores = np.array([high - 1, high, low, low + 1], dtype)
    assert device.nms(boxes, scores, 0.5).tolist() == [1, 3, 2]
    assert device.nms(boxes, scores, 0.5, score_threshold=low).tolist() == [1, 3]


def test_float64_scores_are_not_narrowed(device):
    scores = np.array([1, 1 + 2**-52, -1e300, 1 + 2**-51, 1e300, 1])
    assert device.nms(apart(6), scores, 0.5).tolist() == [4, 3, 1, 0, 5, 2]


def test_bfloat16_boxes_are_widened(device):
    draw = Generator(1)
    boxes, scores = torch.from_numpy(draw.spoiled(draw.detections(90), 30)).bfloat16(), draw.scores(90)
    assert_same_bytes(device.nms(boxes, scores, 0.4), reference.nms(boxes.float().numpy(), scores, 0.4))


@pytest.mark.parametrize(
    ("scores", "threshold", "kept"),
    [
        pytest.param(np.float32([0.1, 0.2, 0.05]), 0.1, [1], id="rounded to float32"),
        pytest.param(np.float16([0.3, 0.2]), 0.3, [0], id="but not to float16"),
        pytest.param(np.float32([-math.inf, math.nan, 0]), -math.inf, [2], id="NaN never passes"),
        pytest.param(np.float32([1, math.inf]), 1e300, [], id="none passes"),
        pytest.param(np.int64([1, 2, 3]), 1.5, [2, 1], id="between integers"),
        pytest.param(np.int64([2**60, 2**60 + 1]), 2**60, [1], id="beyond float64"),
        pytest.param(np.uint8([0, 255]), -1e30, [1, 0], id="below every integer"),
        pytest.param(np.int64([0, 2**63 - 1]), 10**400, [], id="above every integer"),
    ],
)
def test_score_threshold(device, scores, threshold, kept):
    assert device.nms(apart(len(scores)), scores, 0.5, score_threshold=threshold).tolist() == kept


@pytest.mark.parametrize("limit", [0, 1, 70, 10**30])
def test_max_output_is_the_start_of_the_whole_result(device, limit):
    draw = Generator(2)
    arrays = draw.detections(260), draw.scores(260), draw.integers(2, 260)
    assert_same_bytes(
        device.batched_nms(*arrays, 0.5, max_output=limit), reference.batched_nms(*arrays, 0.5)[:limit]
    )


@pytest.mark.parametrize(
    "labels",
    [
        np.int64([-(2**63), 2**63 - 1, -(2**63), 2**63 - 1]),
        np.int64([2**32, 0, 2**32, 0]),
        np.int64([2**60, 2**60 + 1, 2**60, 2**60 + 1]),
        np.uint8([255, 0, 255, 0]),
        np.array([True, False, True, False]),
        np.float32([0.0, math.nan, -0.0, -math.nan]),
    ],
    ids=str,
)
def test_labels_are_only_compared(device, labels):
    assert device.batched_nms(np.float32([[-9, -9, -1, -1]] * 4), falling(4), labels, 0.5).tolist() == [0, 1]


def test_a_chain_keeps_every_other_box(device):
    boxes = np.float32([[index, 0, index + 4, 4] for index in range(141)])
    assert device.nms(boxes, falling(141), 0.5).tolist() == list(range(0, 141, 2))


def test_strided_input_is_read_in_place_and_not_written(device):
    draw = Generator(3)
    boxes, scores, labels = draw.detections(100), draw.scores(100), draw.integers(2, 100).astype("f4")
    columns = torch.from_numpy(np.column_stack([scores, boxes, labels]).T.copy())
    before = columns.clone()
    rows = device.put(columns).T[1::2]
    expected = reference.batched_nms(boxes[1::2], scores[1::2], labels[1::2], 0.3)
    assert_same_bytes(device.batched_nms(rows[:, 1:5], rows[:, 0], rows[:, 5], 0.3), expected)
    assert torch.equal(rows.cpu(), before.T[1::2])


def test_broadcast_input(device):
    box, score = device.put(torch.tensor([0.0, 0, 1, 1])), device.put(torch.tensor(1.0))
    assert device.nms(box.expand(9, 4), score.expand(9), 0.5).tolist() == [0]


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
@pytest.mark.parametrize("threshold", [0, 1e-42, 0.3, 0.9])
@pytest.mark.parametrize("metric", ["iou", "ios"])
def test_bad_values_in_a_large_input(fast_device, dtype, threshold, metric):
    draw = Generator(4)
    boxes, scores = draw.spoiled(draw.detections(2500, dtype), 20), draw.spoiled(draw.scores(2500, dtype))
    expected = reference.nms(boxes, scores, threshold, metric=metric)
    assert_same_bytes(fast_device.nms(boxes, scores, threshold, metric=metric), expected)


def test_real_tiled_detections_over_the_smaller_area(fast_device, outside_data):
    data = np.load(outside_data / "workloads" / "detr_tiled.npz")
    arrays = data["boxes"], data["scores"], data["labels"]
    kept = fast_device.batched_nms(*arrays, 0.5, metric="ios")
    assert_same_bytes(kept, reference.batched_nms(*arrays, 0.5, metric="ios"))
    assert len(kept) < len(fast_device.batched_nms(*arrays, 0.5))
