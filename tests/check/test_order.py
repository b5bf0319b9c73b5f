"""Detections are matched whatever their order, by the checker and by `samebits diff`."""

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

import samebits
from samebits import check_consistency
from samebits.check import matching
from samebits.check.matching import Rows, partners
from samebits.cli import diff_rows
from samebits.core.generator import Generator
from tests.cli.test_checks import BOXES, SCORES, changed, data_of, folder, run, save  # noqa: F401

NEAR_TIES = np.float32([0.9, 0.5, 0.7, np.nextafter(np.float32(0.5), 1), 0.3, 0.2])
FORMS = {
    "tuple": lambda *columns: columns,
    "dicts": lambda *columns: [dict(zip(("boxes", "scores", "labels"), columns, strict=True))] * 2,
    "batched": lambda *columns: tuple(np.stack([each, each]) for each in columns),
    "packed": lambda *columns: np.column_stack(columns).astype("f4"),
}


def ranking(form, ulps=0, most=6, spoil=lambda *columns: columns):
    """Row 1's score is off by a rounding error, which puts it before row 3."""

    def ranked(boxes, scores):
        scores = scores * changed(np.ones(6, "f4"), 1, 1 + ulps * 2**-23)
        order = np.argsort(-scores, kind="stable")[:most]
        return form(*spoil(boxes[order], scores[order], order))

    return ranked


def causes(ours, theirs, **options):
    return check_consistency({"a": ours, "b": theirs}, (BOXES, NEAR_TIES), shrink_seconds=0, **options).causes


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_near_ties_that_swap_are_no_wrong_result(form):
    assert causes(ranking(form), ranking(form, 2)) == {"tie-order", "rounding"}
    assert causes(ranking(form), ranking(form, 2), ulps=2) == set()
    assert causes(ranking(form, most=3), ranking(form, 2, most=3), ulps=2) == {"tie-order"}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
@pytest.mark.parametrize(("column", "row"), [(0, 2), (0, 5), (1, 5), (2, 2), (2, 5)])
def test_but_a_swap_hides_no_wrong_value(form, column, row):
    def spoil(*columns):
        values = columns[column]
        return [
            changed(each, row, values[row] - (30, 0.01, 1)[column]) if each is values else each
            for each in columns
        ]

    assert "wrong-result" in causes(ranking(form), ranking(form, 2, spoil=spoil))


def test_any_other_order_is_named_and_only_detections_may_have_one():
    def backwards(*columns):
        return [each[::-1] for each in columns]

    assert causes(ranking(FORMS["tuple"]), ranking(FORMS["tuple"], spoil=backwards)) == {"order"}
    assert causes(lambda boxes, _: boxes, lambda boxes, _: boxes[::-1]) == {"wrong-result"}


def test_a_race_that_only_reorders_passes_within_a_tolerance():
    shifts = iter(range(999))

    def racing(boxes, scores):
        return np.roll(boxes, shift := next(shifts), 0), np.roll(scores, shift)

    assert check_consistency(racing, (BOXES, SCORES), ulps=0).ok
    assert check_consistency(racing, (BOXES, SCORES), shrink_seconds=0).causes == {"nondeterministic"}


@settings(max_examples=30)
@given(st.integers(0, 2**32), st.sampled_from([0, 1e-5, 1e-3, 0.05]))
def test_shuffled_and_drifted_rows_find_their_own(seed, drift):
    draw = Generator(seed)
    boxes = draw.detections(100, per_object=15).repeat(3, 0)  # each under three labels
    a = Rows(boxes, draw.scores(300), np.arange(300) % 3, np.arange(300) // 150)
    order = draw.bits(300).argsort()
    moved = a.boxes + draw.uniform(-drift, drift, 300, 4), a.scores + draw.uniform(-drift, drift, 300) / 20
    assert (order[partners(a, Rows(*(each[order] for each in (*moved, *a[2:]))))] == np.arange(300)).all()


def test_padding_and_nans_are_matched_in_any_number():
    boxes = changed(np.zeros((100_000, 4)), slice(None, None, 2), np.nan)
    a, b = (Rows(each, *np.zeros((3, len(boxes)))) for each in (boxes, boxes[::-1]))
    assert (np.sort(partners(a, b)) == np.arange(len(boxes))).all()


def listed(command):
    return [(each["row"], each["kept_in"], each["cause"]) for each in data_of(command)["differences"]]


def test_diff_of_rows_in_another_order():
    columns = {"boxes": BOXES, "scores": SCORES, "labels": np.arange(6) // 2, "image": np.arange(6) % 2}
    save("a.npz", **columns)
    save("b.npz", **{name: column[::-1] for name, column in columns.items()})
    result = run("diff a.npz b.npz --score-threshold 0.5")
    assert (result.exit_code, "6 rows are elsewhere in B" in result.stdout) == (0, True)


def test_diff_gives_the_same_reasons_in_any_order():
    boxes, scores = changed(BOXES, (1, 3), 4.99), changed(SCORES, [4, 5], [0.61, 0.29])
    save("a.npz")
    save("b.npz", boxes=boxes, scores=scores)
    save("c.npz", boxes=np.roll(boxes, 2, 0), scores=np.roll(scores, 2))
    in_place, rolled = (
        data_of(f"diff a.npz {name}.npz --score-threshold 0.3")["differences"] for name in "bc"
    )
    assert [each.pop("rows")["B"] for each in rolled] == [
        (each.pop("rows")["B"] + 2) % 6 for each in in_place
    ]
    assert (rolled, len(rolled)) == (in_place, 5)


def test_diff_of_lists_that_were_cut_at_a_near_tie():
    save("a.npz")
    save("b.npz", boxes=changed(BOXES, 5, [200, 0, 210, 10]))
    assert listed("diff a.npz b.npz") == [(5, "A", "absent"), (5, "B", "absent")]
    assert "Row 5 of B is kept only in B: A has no row near it." in run("diff a.npz b.npz").stdout


def test_diff_of_scores_for_each_class():
    scores = np.column_stack([SCORES, SCORES / 2, SCORES - 0.001])
    save("a.npz", scores=scores)
    save("b.npz", boxes=BOXES[::-1], scores=changed(scores, (5, 2), 0.32)[::-1])
    assert listed("diff a.npz b.npz") == [(5, "both", "label-changed")]
    command = "diff a.npz b.npz --multi-label --score-threshold 0.315"
    assert (listed(command), data_of(command)["differences"][0]["class"]) == ([(5, "B", "score-crossed")], 2)
    assert "Row 5, as class 2, is kept only in B" in run(command).stdout
    for flag, multi_label in ("", False), ("--multi-label", True):
        found = samebits.detect(
            BOXES[None],
            scores[None],
            score_threshold=0.315,
            iou_threshold=0.5,
            max_detections=99,
            multi_label=multi_label,
        )
        assert data_of("diff a.npz b.npz --score-threshold 0.315", flag)["A"]["kept"] == found.counts[0]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"scores": np.ones((6, 2)), "labels": np.arange(6)}, "pass --labels none"),
        ({"scores": np.ones((6, 9))}, "54 scores pass, and the limit is 50"),
        ({"scores": np.ones((5, 2))}, "scores must have shape"),
        ({"boxes": BOXES[[0] * 6], "scores": np.arange(6.0)}, "too alike to match"),
    ],
)
def test_diff_refuses(columns, message, monkeypatch):
    monkeypatch.setattr(diff_rows, "MAX_CLASS_SCORES", 50)
    monkeypatch.setattr(matching, "MAX_CANDIDATES", 30)
    save("a.npz", **columns)
    save("b.npz", **columns | {"scores": columns["scores"][::-1] + (columns["scores"].ndim == 1) / 3})
    result = run("diff a.npz b.npz --multi-label")
    assert (result.exit_code, message in result.stderr) == (2, True)
