"""The CPU's shortcuts, on both sides of each switch, never change a result."""

import itertools

import numpy as np
import pytest
import torch
from hypothesis import given, settings, strategies as st

import samebits
from samebits import reference
from samebits.core.generator import Generator
from samebits.ops.box_iou.rotated_samples import clustered
from samebits.ops.nms.cpu import backend, cells, curve
from samebits.ops.nms.formulas import PIXEL_IOU
from samebits.ops.nms.params import EVERY_KEY, OverlapThreshold
from samebits.runtime.cpu import simd
from samebits.runtime.cpu.jit import kernel
from samebits.runtime.cpu.radix import ROW_MASK
from tests.devices import assert_same_bytes
from tests.nms.placements import PLACEMENTS
from tests.nms.test_rotated import greedy
from tests.nms.ways import WAYS, take


@pytest.fixture(params=WAYS)
def each_way(request, tune):
    take(tune, request.param)


@pytest.fixture(params=["index", "tiles", "tree"])
def each_search(request, tune):
    take(tune, request.param)


thresholds = st.sampled_from([0, 1e-45, 1e-30, 1e-3, 0.1, 0.3, 0.5, 0.7, 0.99, 1 - 2**-24]) | st.floats(0, 1)


@pytest.mark.full
@pytest.mark.usefixtures("each_way")
@settings(max_examples=500)
@given(
    seed=st.integers(0, 2**32),
    dtype=st.sampled_from(["f4", "f8"]),
    threshold=thresholds,
    scales=st.tuples(*[st.sampled_from([1, 1, 1e-3, 1e-22, 1e-40, 1e-160, 1e16, 1e35, 1e150])] * 2),
    offset=st.sampled_from([0, -300, 1e7, 1e15]),
    spoil=st.booleans(),
    metric=st.sampled_from(["iou", "ios"]),
)
def test_a_search_misses_nothing_at_any_scale(seed, dtype, threshold, scales, offset, spoil, metric):
    draw = Generator(seed)
    with np.errstate(all="ignore"):
        boxes = ((draw.detections(250, "f8") + offset) * np.tile(scales, 2)).astype(dtype)
    boxes, scores = draw.spoiled(boxes, 50) if spoil else boxes, draw.scores(250)
    expected = reference.nms(boxes, scores, threshold, metric=metric)
    assert_same_bytes(samebits.nms(boxes, scores, threshold, metric=metric), expected)


@kernel
def cells_among(samples, values):
    cuts, found = cells.new_cuts(samples), np.empty(values.shape, np.float32)
    for first in range(0, values.shape[1], simd.WIDTH):
        simd.store(found, 0, first, cells.cells_of(cuts, 0, simd.load(values, 0, first)))
    return found[0]


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@np.errstate(all="ignore")
def test_a_greater_value_never_has_a_lesser_cell(dtype):
    draw, scales = (
        Generator(1),
        np.array([0, 1e-320, 1e-150, 1e-42, 1e-36, 1, 1e37, 1e45, 1e150, 1e307, np.inf]),
    )
    values = np.outer([*scales, *-scales], draw.uniform(1, 9, 8)).astype(dtype).reshape(1, -1)
    for scale, offset, power, odd in itertools.product(
        scales, [0, 1e15], [1, 41], [1, np.nan, np.inf, -np.inf]
    ):
        samples = ((draw.uniform(-1, 1, 1, 32) ** power + offset) * scale).astype(dtype)
        samples[0, :3] *= odd
        ordered = np.sort(np.nan_to_num(np.hstack([values, samples]), posinf=np.inf, neginf=-np.inf))
        found = cells_among(samples, ordered).astype(int)
        assert (np.diff([0, *found, cells.CELLS - 1]) >= 0).all(), (scale, offset, power, odd)


@pytest.mark.usefixtures("each_search")
@pytest.mark.parametrize("threshold", [0, 0.5, 0.99])
@pytest.mark.parametrize("seed", range(4))
def test_a_search_finds_boxes_of_any_size_inside_each_other(threshold, seed):
    draw = Generator(seed)
    corners, sides = (
        draw.uniform(0, 3000, 2000, 2),
        draw.uniform(1, 2, 2000, 2) * 2.0 ** draw.integers(11, 2000, 2),
    )
    boxes, scores = np.hstack([corners, corners + sides / 4]).astype("f4"), draw.scores(2000)
    expected = reference.nms(boxes, scores, threshold, metric="ios")
    assert_same_bytes(samebits.nms(boxes, scores, threshold, metric="ios"), expected)


@pytest.mark.usefixtures("each_search")
@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("threshold", [0.05, 0.25, 0.5, 0.75, 0.95])
@pytest.mark.parametrize("axis", [0, 1])
def test_a_search_reaches_the_farthest_box_that_can_be_suppressed(dtype, threshold, axis):
    """A box flush with one edge of a box 1/threshold times as long has the farthest centre and area."""
    pairs = 350
    draw = Generator(1)
    corner = np.stack([np.arange(pairs) % 25, np.arange(pairs) // 25], 1) * 12 + draw.uniform(0, 1, pairs, 2)
    long = np.hstack([corner, corner + draw.uniform(7, 10, pairs, 2)])
    short = long.copy()
    kept_share = threshold * (1 + draw.uniform(-1e-5, 3e-5, pairs))
    short[:, 2 + axis] = long[:, axis] + (long[:, 2 + axis] - long[:, axis]) * kept_share
    # Copies give each box a leaf of its own, whose hull leaves no slack.
    boxes = np.repeat(np.vstack([long, short]), 2 * simd.WIDTH, axis=0).astype(dtype)
    scores = draw.scores(len(boxes))
    assert_same_bytes(samebits.nms(boxes, scores, threshold), reference.nms(boxes, scores, threshold))


@pytest.mark.parametrize("budget", [(0, 0), (5, 0), (4, 60), (4, 10**6)])
@pytest.mark.parametrize("limit", [2, 3, 50, None])
def test_picking_and_the_index_agree(tune, budget, limit):
    tune("nms.cpu.engine", BUDGET=budget)
    draw = Generator(2)
    boxes, scores = draw.spoiled(draw.detections(700), 60), draw.scores(700)
    assert_same_bytes(
        samebits.nms(boxes, scores, 0.4, max_output=limit), reference.nms(boxes, scores, 0.4)[:limit]
    )


@pytest.mark.usefixtures("each_search")
@pytest.mark.parametrize("far", [[1e7], [-1e6, 1e9, 1e12, -1e15]])
def test_a_search_finds_pairs_that_lie_far_from_the_rest(far):
    draw = Generator(5)
    boxes = draw.detections(2000, "f8")
    boxes[: 2 * len(far)] = np.repeat(boxes[: len(far)] + np.array(far)[:, None], 2, axis=0)
    scores = draw.scores(2000)
    assert_same_bytes(samebits.nms(boxes, scores, 0.5), reference.nms(boxes, scores, 0.5))


@pytest.mark.usefixtures("each_search")
@pytest.mark.parametrize("count", [2, 7, 8, 9, 31, 32, 33, 64, 65, 512, 513])
@pytest.mark.parametrize("empty", [0, 1, 9, 600])
def test_searches_of_each_height_and_fullness(count, empty):
    """Ranked along a chain, each box's fate hangs on the one before it in its batch."""
    x = np.arange(count, dtype="f4")
    boxes = np.stack([x, 0 * x, x + 4, 0 * x + 4], 1)
    boxes[:empty, 2] = -1
    assert_same_bytes(samebits.nms(boxes, -x, 0.5), reference.nms(boxes, -x, 0.5))


@pytest.mark.usefixtures("each_search")
@pytest.mark.parametrize("metric", ["iou", "ios"])
@pytest.mark.parametrize("placement", PLACEMENTS)
def test_a_search_misses_nothing_however_boxes_are_placed(placement, metric):
    draw = Generator(6)
    boxes, scores = PLACEMENTS[placement](draw.detections(1500, "f8")), draw.scores(1500)
    expected = reference.nms(boxes, scores, 0, metric=metric)
    assert_same_bytes(samebits.nms(boxes, scores, 0, metric=metric), expected)


@pytest.mark.parametrize("others", [1, 20])
def test_a_nan_box_covers_no_pixel(tune, others):
    """Sides that count pixels, as in `proposal`, give even a box of no size an intersection."""
    boxes = np.float32([[np.nan, 0, 5, 5], *([9 * n - 2, -2, 9 * n + 2, 2] for n in range(others))])
    take(tune, "index")
    scores, test = np.zeros(len(boxes), "f4"), OverlapThreshold(PIXEL_IOU, 0.0)
    assert len(backend.nms(boxes, scores, None, False, test, EVERY_KEY, len(boxes))) == len(boxes)


@kernel
def ordered(table, size):
    return curve.ordered(table, size)


@pytest.mark.parametrize("placement", PLACEMENTS)
def test_and_its_leaves_stay_tight(placement):
    """What a search costs, without a clock: how many leaves' hulls a box meets."""
    corners = Generator(7).uniform(0, 1200, 4000, 2)
    boxes = PLACEMENTS[placement](np.hstack([corners, corners + 10]))
    table = np.vstack([boxes.T, (boxes[:, 2:] - boxes[:, :2]).prod(1)])
    leaves = boxes[ordered(np.ascontiguousarray(table), 4000) & ROW_MASK].reshape(-1, simd.WIDTH, 4)
    low, high = leaves[..., :2].min(1), leaves[..., 2:].max(1)
    meetings = ((boxes[:, None, :2] < high) & (low < boxes[:, None, 2:])).all(2).sum(1)
    assert 1 <= meetings.mean() < 4


@settings(max_examples=60)
@given(
    per_object=st.sampled_from([2, 400, 5000]),
    limit=st.integers(1, 60),
    score_type=st.sampled_from(["f4", "f8"]),
    score_threshold=st.sampled_from([None, 0.0, 0.9]),
)
def test_stopping_early_looks_as_far_as_it_must(per_object, limit, score_type, score_threshold):
    draw = Generator(limit)
    arrays = (
        draw.detections(5000, per_object=per_object),
        draw.scores(5000, score_type),
        draw.integers(2, 5000),
    )
    whole = samebits.batched_nms(*arrays, 0.3, score_threshold=score_threshold)
    assert_same_bytes(
        samebits.batched_nms(*arrays, 0.3, score_threshold=score_threshold, max_output=limit), whole[:limit]
    )


def test_keys_that_differ_only_in_their_last_bits():
    draw = Generator(3)
    scores = np.append(1 + draw.integers(50, 999) * 2.0**-52, -1e300)
    labels = np.append(2**62 + draw.integers(3, 999), -(2**63))
    arrays = draw.detections(1000), scores, labels
    assert_same_bytes(samebits.batched_nms(*arrays, 0.5), reference.batched_nms(*arrays, 0.5))


@pytest.mark.parametrize("count", [1, 2, 7])
@pytest.mark.usefixtures("each_way")
def test_any_thread_count(monkeypatch, count):
    monkeypatch.setattr("samebits.thread_limit._chosen", count)
    draw = Generator(4)
    arrays = draw.detections(1500, per_object=60), draw.scores(1500), draw.integers(40, 1500) ** 2 // 100
    assert_same_bytes(samebits.batched_nms(*arrays, 0.5), reference.batched_nms(*arrays, 0.5))
    assert_same_bytes(samebits.nms(*arrays[:2], 0.5), reference.nms(*arrays[:2], 0.5))


@pytest.mark.usefixtures("each_way")
@pytest.mark.parametrize("per_object", [3, 100])
def test_rotated_boxes(per_object):
    draw = Generator(per_object)
    boxes, scores = draw.spoiled(clustered(draw, 700, per_object).astype("f4"), 300), draw.scores(700)
    for fmt in "cxcywhr", "xywhr":
        expected = greedy(samebits.box_iou(boxes, boxes, fmt), scores, 0.3)
        assert_same_bytes(samebits.nms(boxes, scores, 0.3, fmt=fmt), expected)


@pytest.mark.parametrize("metric", ["iou", "ios"])
def test_only_repeats_that_suppress_each_other_are_dropped(tune, metric):
    take(tune, "tiles")
    draw = Generator(8)
    boxes = np.repeat(draw.spoiled(draw.detections(150), 30), 1 + draw.integers(7, 150), axis=0)
    scores = draw.scores(len(boxes))
    assert_same_bytes(
        samebits.nms(boxes, scores, 0.5, metric=metric), reference.nms(boxes, scores, 0.5, metric=metric)
    )


@pytest.mark.parametrize("is_shuffled", [False, True])
def test_a_slope_of_scores_that_leaves_the_tiles_open(tune, is_shuffled):
    take(tune, "tiles")
    x, y = np.indices((30, 40), "f4").reshape(2, -1)
    rows = Generator(9).bits(1200).argsort() if is_shuffled else slice(None)
    boxes, scores = np.stack([x, y, x + 6, y + 6], 1)[rows], (x + 0.7 * y)[rows]
    assert_same_bytes(samebits.nms(boxes, scores, 0.5), reference.nms(boxes, scores, 0.5))


@pytest.mark.parametrize("make", [np.asarray, torch.from_numpy])
def test_a_direct_call_reads_only_what_is_plain(make):
    draw = Generator(10)
    boxes, scores, labels = draw.detections(80), draw.scores(80), draw.integers(3, 80)
    expected = reference.batched_nms(boxes, scores, labels, 0.5)
    for place in range(4):
        arrays = [boxes, scores, labels, labels]
        arrays[place] = np.repeat(arrays[place], 2, 0)[::2]
        result = samebits.batched_nms(boxes if place else make(arrays[0]), *map(make, arrays[1:3]), 0.5)
        assert type(result) is type(make(labels))
        assert_same_bytes(np.asarray(result), expected)
