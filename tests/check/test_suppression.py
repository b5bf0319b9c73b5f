"""The checker on operators that run NMS: each planted cause is named, and no bug is excused."""

import json
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import example, given, settings, strategies as st

import samebits
from samebits import reference, testing
from samebits.core.generator import Generator
from samebits.ops.nms.overlaps import touching_pairs
from tests.check import planted
from tests.check.planted import greedy

CLUSTERS = Generator(3).detections(150), Generator(4).distinct_scores(150), 0.5
TIES, PAIRS, LARGE = testing.tied_scores(150), testing.threshold_pairs(60), testing.overflowing_boxes(80)
CHAIN = np.float32([[0, 0, 10, 10], [0, 0, 10, 5], [0, 0, 10, 3], [0, 0, 10, 2]]), np.float32([4, 3, 2, 1])


def check(theirs, inputs, op="nms", shrink_seconds=0, **settings):
    pair = {"ours": getattr(samebits, op), "theirs": theirs}
    return samebits.check_consistency(
        pair, inputs, op=op, repeats=2, shrink_seconds=shrink_seconds, **settings
    )


def only_finding(report):
    (finding,) = json.loads(report.to_json())["findings"]
    return finding


@pytest.mark.parametrize("inputs", [CLUSTERS, TIES, PAIRS, (*CHAIN, 0.5)])
def test_a_right_implementation_raises_no_alarm(inputs):
    report = check(greedy(), inputs, layouts=["given", "strided", "transposed"])
    assert (report.ok, report.causes, bool(report)) == (True, set(), True)


EXCUSED = {
    "last tie wins": (greedy(order=planted.last_first), TIES, "tie-order"),
    "all scores equal": (planted.last_wins, (CLUSTERS[0], np.ones(150, "f4"), 0.5), "tie-order"),
    "zeros of both signs": (planted.last_wins, (CHAIN[0][:2], np.float32([-0.0, 0]), 0.3), "tie-order"),
    "integer scores": (planted.last_wins, (TIES[0], (TIES[1] * 8).astype(int), 0.5), "tie-order"),
    "float64": (greedy(prepare=np.float64), PAIRS, "threshold-rounding"),
    "product": (greedy(planted.by_product), testing.threshold_pairs(60, 0.7), "threshold-rounding"),
    "fused": (greedy(planted.fused), PAIRS, "threshold-rounding"),
    "centres": (greedy(prepare=planted.through_centres), PAIRS, "threshold-rounding"),
    "float32 for float64": (
        greedy(prepare=np.float32),
        testing.threshold_pairs(60, dtype="f8"),
        "threshold-rounding",
    ),
    "float32 threshold": (
        greedy(planted.fused),
        (np.float32([[0, 0, 10, 10], [0, 0, 10, 8]]), CHAIN[1][:2], 0.8),
        "threshold-rounding",
    ),
    "float16 steps": (greedy(), (PAIRS[0][:40].astype("f2"), PAIRS[1][:40], 0.5), "threshold-rounding"),
    ">= on whole numbers": (greedy(planted.at_or_above), (*CHAIN, 0.5), "threshold-inclusive"),
    ">= at 0.7": (greedy(planted.at_or_above), testing.threshold_pairs(60, 0.7), "threshold-inclusive"),
    ">= on rounded values": (greedy(planted.at_or_above), PAIRS, "threshold-inclusive"),
    ">= at 0": (greedy(planted.at_or_above), (*CLUSTERS[:2], 0.0), "threshold-inclusive"),
    "float16 areas": (greedy(), LARGE, "overflow"),
    "narrowed to float16": (greedy(prepare=np.float16), (LARGE[0].astype("f4"), *LARGE[1:]), "overflow"),
    "NaN suppresses": (greedy(lambda *each: ~(planted.iou(*each[:2]) <= each[2])), LARGE, "overflow"),
    "int16 areas": (greedy(), (LARGE[0].astype("i2"), *LARGE[1:]), "overflow"),
}


@pytest.mark.parametrize("name", EXCUSED)
@pytest.mark.parametrize("swapped", [False, True])
def test_a_planted_cause_is_named_whichever_side_has_it(name, swapped):
    theirs, inputs, cause = EXCUSED[name]
    pair = [("ours", samebits.nms), ("theirs", theirs)][:: -1 if swapped else 1]
    report = samebits.check_consistency(dict(pair), inputs, op="nms", shrink_seconds=0)
    assert report.causes == {cause}, report


def with_threshold(change):
    return lambda boxes, scores, threshold: samebits.nms(boxes, scores, change(threshold))


BUGS = {
    "plus one": greedy(prepare=lambda boxes: boxes + np.float32([0, 0, 1, 1])),
    "loses the last": greedy(finish=lambda kept: kept[:-1]),
    "loses the first": greedy(finish=lambda kept: kept[1:]),
    "repeats one": greedy(finish=lambda kept: np.append(kept, kept[-1])),
    "counts from one": greedy(finish=lambda kept: kept + 1),
    "negative index": greedy(finish=lambda kept: np.append(kept, -1)),
    "index order": greedy(finish=np.sort),
    "worst first": greedy(order=np.argsort),
    "ignores scores": greedy(order=lambda scores: np.arange(len(scores))[::-1]),
    "suppresses nothing": with_threshold(lambda _: 1),
    "a tenth higher": with_threshold(lambda threshold: threshold + 0.1),
    "a tenth lower": with_threshold(lambda threshold: threshold - 0.1),
    "over the smaller": lambda boxes, scores, threshold: samebits.nms(boxes, scores, threshold, metric="ios"),
    "ties and a loss": greedy(order=planted.last_first, finish=lambda kept: kept[:-1]),
    "rounding and a loss": greedy(planted.fused, finish=lambda kept: np.delete(kept, len(kept) // 2)),
}
TEMPTING = {
    "clusters": CLUSTERS,
    "ties": TIES,
    "one score": (TIES[0], np.ones(150, "f4"), 0.5),
    "pairs": PAIRS,
    "pairs of one score": (PAIRS[0], np.ones(120, "f4"), 0.5),
}


@pytest.mark.parametrize("bug", BUGS)
@pytest.mark.parametrize("name", TEMPTING)
def test_a_bug_is_never_excused(bug, name):
    differs = not np.array_equal(BUGS[bug](*TEMPTING[name]), samebits.nms(*TEMPTING[name]))
    assert differs or "one score" in name
    assert check(BUGS[bug], TEMPTING[name]).causes == ({"wrong-result"} if differs else set())


def test_a_miss_of_a_hundred_thousandth_is_no_rounding():
    boxes = np.float32([[0, 0, 100, 1], [0, 0, 50.001, 1]])
    report = check(with_threshold(lambda threshold: threshold + 2e-5), (boxes, CHAIN[1][:2], 0.5))
    assert report.causes == {"wrong-result"}


@pytest.mark.parametrize("dtype", ["f2", "f4"])
def test_large_boxes_alone_prove_no_overflow(dtype):
    boxes = np.array([[0, 0, 400, 400], [0, 0, 400, 390]], dtype)
    assert check(BUGS["suppresses nothing"], (boxes, CHAIN[1][:2], 0.5)).causes == {"wrong-result"}


def test_an_overflow_on_a_pair_near_the_threshold_is_no_rounding():
    boxes = np.float16([[0, 0, 400, 400], [0, 0, 400, 200.5]])
    assert check(greedy(), (boxes, CHAIN[1][:2], 0.5)).causes == {"overflow"}


def test_a_tie_and_a_threshold_are_both_named():
    boxes = np.vstack([CHAIN[0][:2], CHAIN[0][:1] + 50, CHAIN[0][:1] + 51])
    theirs = greedy(planted.at_or_above, planted.last_first)
    assert check(theirs, (boxes, np.float32([3, 2, 1, 1]), 0.5)).causes == {
        "tie-order",
        "threshold-inclusive",
    }


def test_what_merely_follows_is_counted_and_the_distance_is_exact():
    boxes = np.float32([[0, 0, 10, 10], [0, 0, 10, 8], [0, 0, 10, 7], [0, 0, 10, 6]])
    finding = only_finding(check(greedy(planted.fused), (boxes, CHAIN[1], 0.8)))
    assert finding["cause"] == "threshold-rounding"
    assert finding["evidence"] == {
        "image": 0,
        "rows": [0, 1],
        "boxes": boxes[:2].tolist(),
        "scores": [4, 3],
        "decided": 1,
        "following": 2,
        "iou": 0.8,
        "threshold": 0.8,
        "distance": float(Fraction(4, 5) - Fraction(0.8)),
    }
    assert "ours suppresses 1, and theirs keeps it" in finding["message"]


def test_a_tie_names_its_boxes():
    boxes = np.float32([[50, 50, 60, 60], [0, 0, 10, 10], [1, 0, 11, 10]])
    report = check(planted.last_wins, (boxes, np.float32([0.9, 0.75, 0.75]), 0.5))
    assert "Boxes 1 and 2 tie at 0.75: ours keeps 1, and theirs keeps 2" in only_finding(report)["message"]


def test_the_invalid_side_is_named_even_if_it_is_the_baseline():
    pair = {"first": BUGS["loses the first"], "second": samebits.nms}
    finding = only_finding(samebits.check_consistency(pair, (*CHAIN, 0.5), op="nms", shrink_seconds=0))
    assert finding["evidence"]["invalid"] == "first"
    assert finding["message"] == "first drops box 0 (score 4.0), which no better kept box overlaps."


def on_a_grid(seed, count, side, scores, threshold):
    """Small whole-number boxes often have an IoU of exactly the threshold."""
    draw = Generator(seed)
    corners = draw.integers(side, count, 2)
    boxes = np.hstack([corners, corners + 1 + draw.integers(side, count, 2)]).astype("f4")
    return boxes, draw.integers(scores, count).astype("f4"), threshold


@pytest.mark.parametrize("seed", [13, 28])
def test_a_lost_box_is_not_excused_by_a_pair_that_happens_to_be_on_the_threshold(seed):
    assert check(BUGS["ties and a loss"], on_a_grid(seed, 40, 5, 4, 0.25)).causes == {"wrong-result"}


@settings(max_examples=60)
@given(st.integers(0, 2**32), st.sampled_from([0.25, 0.5]), st.sampled_from([None, 1, 3]))
@example(1023, 0.5, 3)  # a tie at the cut, beside a pair on the threshold
def test_ties_and_thresholds_are_told_apart_where_both_abound(seed, threshold, limit):
    inputs, options = on_a_grid(seed, 14, 3, 3, threshold), {"max_output": limit}
    for nms, cause in (planted.last_wins, "tie-order"), (greedy(planted.at_or_above), "threshold-inclusive"):

        def theirs(*arguments, max_output, nms=nms):
            return nms(*arguments)[:max_output]

        differs = not np.array_equal(theirs(*inputs, **options), samebits.nms(*inputs, **options))
        assert check(theirs, inputs, options=options).causes == ({cause} if differs else set())


@settings(max_examples=40)
@given(st.integers(0, 2**32))
def test_bad_values_do_not_confuse_it(seed):
    draw = Generator(seed)
    inputs = draw.spoiled(draw.detections(30), 20), draw.spoiled(draw.scores(30)), 0.5

    def backwards(boxes, scores, threshold):
        return len(scores) - 1 - samebits.nms(boxes[::-1], scores[::-1], threshold)

    assert check(backwards, inputs).causes <= {"tie-order"}
    assert check(lambda *each: samebits.nms(*each)[1:], inputs).causes == {"wrong-result"}


def test_options_are_part_of_the_rules():
    def ignoring(name):
        return lambda *inputs, **options: samebits.nms(*inputs, **{**options, name: None})

    options = {"score_threshold": 0.8, "max_output": 30, "metric": "ios"}
    assert "filtered out" in str(check(ignoring("score_threshold"), CLUSTERS, options=options))
    assert "the limit is 3" in str(check(ignoring("max_output"), CLUSTERS, options={"max_output": 3}))


def test_labels():
    labels = Generator(5).integers(3, 75).repeat(2)
    with_labels = [(boxes, scores, labels[: len(boxes)], 0.5) for boxes, scores, _ in (CLUSTERS, TIES, PAIRS)]
    assert check(planted.per_label(greedy()), with_labels[1], "batched_nms").ok
    assert check(planted.per_label(planted.last_wins), with_labels[1], "batched_nms").causes == {"tie-order"}
    assert check(planted.shifted_by_label, with_labels[2], "batched_nms").causes == {"threshold-rounding"}
    unlabelled = check(
        lambda boxes, scores, _, iou: samebits.nms(boxes, scores, iou), with_labels[0], "batched_nms"
    )
    assert unlabelled.causes == {"wrong-result"}


def test_shifting_by_label_can_collide_or_overflow():
    scores, labels = np.float32([2, 1]), np.array([0, 1])
    colliding = np.float32([[0, 0, 10, 10], [-11, -11, -1, -1]]), scores, labels, 0.5
    assert check(planted.shifted_by_label, colliding, "batched_nms").causes == {"wrong-result"}
    overflowing = np.float16([[990, 0, 1000, 10], [990, 0, 1000, 9]]), scores, np.array([80, 80]), 0.5
    finding = only_finding(check(planted.shifted_by_label, overflowing, "batched_nms"))
    assert (finding["cause"], "label would add 80,080" in finding["message"]) == ("overflow", True)


def test_indices_of_another_type_or_shape():
    assert check(greedy(finish=np.int32), CLUSTERS).causes == {"dtype"}
    assert check(greedy(finish=lambda kept: np.int32(kept[1:])), CLUSTERS).causes == {"dtype", "wrong-result"}
    assert check(greedy(finish=lambda kept: kept + 0.5), CLUSTERS).causes == {"dtype", "wrong-result"}
    assert check(greedy(finish=lambda kept: kept[:, None]), CLUSTERS).causes == {"shape"}
    assert check(greedy(finish=list), CLUSTERS).ok
    assert check(greedy(finish=list), (np.zeros((0, 4), "f4"), np.zeros(0, "f4"), 0.5)).ok


def test_one_implementation_overflows_against_itself_in_a_wider_type():
    def run(nms):
        return samebits.check_consistency(nms, LARGE, op="nms", dtypes=["float16", "f4"], shrink_seconds=0)

    assert run(greedy()).causes == {"overflow"}
    assert run(samebits.nms).ok


def test_ties_that_vary_are_nondeterministic():
    finding = only_finding(check(planted.alternating(greedy(), planted.last_wins), TIES))
    assert (finding["cause"], finding["evidence"]["nature"]) == ("nondeterministic", "tie-order")


@pytest.mark.parametrize(
    ("name", "boxes"), [("last tie wins", 2), ("fused", 2), (">= on rounded values", 2), ("float16 areas", 2)]
)
def test_a_failure_shrinks_to_the_boxes_in_question(name, boxes):
    smallest = only_finding(check(*EXCUSED[name][:2], shrink_seconds=60))["smallest"]
    assert (smallest["minimal"], smallest["arguments"]["boxes"]["shape"]) == (True, [boxes, 4])


def test_touching_pairs_misses_none():
    draw = Generator(8)
    boxes, labels = draw.spoiled(draw.detections(300), 60), draw.integers(2, 300)
    first, second = np.arange(0, 300, 2), np.arange(300)
    found = {
        pair for batch in touching_pairs(boxes, labels, first, second) for pair in zip(*batch, strict=True)
    }
    overlapping = (reference.box_iou(boxes, boxes) > 0) & (labels[:, None] == labels)
    expected = {(one, other) for one, other in np.argwhere(overlapping) if one % 2 == 0 and one != other}
    assert len(expected) > 500
    assert expected <= found


@pytest.mark.full
@pytest.mark.parametrize("name", ["lbp_ties", "pnet_head"])
def test_real_detector_output(outside_data, name):
    with np.load(outside_data / "workloads" / f"{name}.npz") as data:
        inputs = data["boxes"], data["scores"].astype("f2").astype("f4"), 0.5
    assert check(planted.last_wins, inputs).causes == {"tie-order"}
    assert check(BUGS["ties and a loss"], inputs).causes == {"wrong-result"}
