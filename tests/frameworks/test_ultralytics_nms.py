"""Ultralytics' `non_max_suppression` under the patch, beside itself without it."""

import copy
import inspect
import itertools
import math
from unittest import mock

import numpy as np
import pytest
import torch

import samebits
from samebits.core.generator import Generator
from samebits.torch import ultralytics as ours
from tests.compiled.calls import in_mode
from tests.frameworks.calls import greedy_on_true_overlaps, patch_ultralytics, ultralytics_nms, watching
from tests.mode.results import as_bytes

CLASSES, ANCHORS = 4, 150
OPTIONS = [
    {},
    {"conf_thres": 0.001, "iou_thres": 0.7, "multi_label": True},
    {"conf_thres": 0, "iou_thres": 0, "agnostic": True},
    {"iou_thres": 1, "max_det": 10**9, "multi_label": True},
    {"agnostic": True, "multi_label": True, "max_det": 7},
    {"max_nms": 40, "classes": [3, 1, 99, -1], "multi_label": True},
    {"classes": 2},
    {"classes": [0.0, 1.5]},
]
FINDING_NOTHING = [{"conf_thres": 1}, {"classes": []}, {"max_det": 0}]


@pytest.fixture
def suppress():
    return ultralytics_nms().non_max_suppression


def head(extras, dtype=torch.float32):
    """An offset by class rounds none of these boxes, and no scores tie in float16. One image has nothing."""
    draw = Generator(extras)
    boxes = np.concatenate([draw.uniform(20, 90, 3, 2, ANCHORS), draw.uniform(15, 50, 3, 2, ANCHORS)], 1)
    ranks = draw.uniform(0, 1, 3, CLASSES * ANCHORS).argsort(1).reshape(3, CLASSES, ANCHORS)
    scores = 0.99 ** (ranks + 1.0) * [[[1]], [[0]], [[1]]]
    rows = np.concatenate([np.round(boxes * 32) / 32, scores, draw.uniform(-1, 2, 3, extras, ANCHORS)], 1)
    return torch.from_numpy(rows).to(dtype)


def of_boxes(*rows):
    return torch.tensor([rows], dtype=torch.float32).mT


def before_and_after(suppress, *arguments, **options):
    expected = suppress(*copy.deepcopy(arguments), **options)  # older releases write to their input
    with patch_ultralytics():
        return expected, suppress(*arguments, **options)


@pytest.mark.parametrize(
    "dtype", [torch.float32, torch.float16, pytest.param(torch.float64, marks=pytest.mark.full)], ids=str
)
@pytest.mark.parametrize(("extras", "rotated"), [(0, False), (5, False), (1, True)])
@pytest.mark.parametrize("chosen", OPTIONS + FINDING_NOTHING, ids=lambda chosen: "-".join(chosen))
def test_every_option_gives_the_bytes_of_their_cpu(suppress, real_device, dtype, extras, rotated, chosen):
    rows = head(extras, dtype)
    moved = rows.to(real_device, copy=True)
    options = chosen | {"nc": CLASSES if extras else 0, "rotated": rotated, "return_idxs": True}
    with greedy_on_true_overlaps():
        expected, anchors = suppress(rows.clone(), **options)
    with patch_ultralytics(), watching(ours, "detect") as detect:
        found, indices = suppress((moved, None), **options)
    assert detect.call_count == 1
    assert {each.device.type for each in found + indices} == {real_device}
    wide = torch.promote_types(dtype, torch.float32)  # their empty results are always float32
    assert as_bytes(found) == as_bytes([each if len(each) else each.to(wide) for each in expected])
    assert [each.tolist() for each in indices] == [each.tolist() for each in anchors]
    assert [len(each) > 0 for each in found] == [chosen in OPTIONS, False, chosen in OPTIONS]
    assert torch.equal(moved.cpu(), rows)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
def test_a_threshold_is_rounded_to_the_scores_type_as_in_theirs(suppress, dtype):
    least = torch.tensor(0.001, dtype=dtype)
    rows = of_boxes([5, 5, 4, 4, least], [50, 5, 4, 4, least.nextafter(least + 1)]).to(dtype)
    expected, found = before_and_after(suppress, rows, 0.001)
    assert as_bytes(found) == as_bytes(expected)
    assert len(found[0]) == 1


def test_tied_scores_go_by_anchor_and_then_by_class_also_at_max_nms(suppress, real_device):
    rows = of_boxes(*[[10 * anchor, 5, 4, 4, 0.5, 0.5] for anchor in range(100)]).to(real_device)
    with patch_ultralytics():
        (found,), (anchors,) = suppress(rows, multi_label=True, max_nms=5, return_idxs=True)
    assert (anchors.tolist(), found[:, 5].tolist()) == ([0, 0, 1, 1, 2], [0, 1, 0, 1, 0])


@pytest.mark.parametrize(("label", "theirs"), [(0, 2), (79, 1)])
def test_no_offset_by_class_rounds_the_boxes(suppress, label, theirs):
    """Their IoU is 0.6985. Moved by 79 x 7,680 pixels, it is 0.702."""
    scores = torch.eye(80)[label]
    rows = of_boxes([5, 5, 10, 10, *scores * 0.9], [6.775, 5, 10, 10, *scores * 0.8])
    assert [len(each[0]) for each in before_and_after(suppress, rows, 0.25, 0.7)] == [theirs, 2]


def test_classes_do_not_meet_in_a_large_image(suppress):
    rows = of_boxes([7700, 7700, 30, 30, 0.9, 0], [20, 20, 30, 30, 0, 0.8])
    assert [len(each[0]) for each in before_and_after(suppress, rows)] == [1, 2]


def test_a_nan_hides_no_other_class_of_its_anchor(suppress):
    rows = of_boxes([5, 5, 4, 4, math.nan, 0.9])
    assert [len(each[0]) for each in before_and_after(suppress, rows, multi_label=True)] == [0, 1]
    assert [len(each[0]) for each in before_and_after(suppress, rows)] == [0, 0]


def test_no_time_limit_drops_images(suppress):
    with mock.patch.object(ultralytics_nms(), "time", mock.Mock(time=itertools.count(0, 60).__next__)):
        expected, found = before_and_after(suppress, head(0))
    assert len(expected[2]) == 0 < len(found[2])


@pytest.mark.parametrize(
    ("first", "second", "overlaps"),
    [
        ([0, 0, 40, 10, 0], [10, 0, 40, 10, 0], [0.7009, 0.6]),
        ([0, 0, 40, 10, 0], [0, 0, 28, 7, 0], [0.7542, 0.49]),
        ([0, 0, 20, 20, 0], [0, 0, 20, 20, math.pi / 4], [0.9995, 0.7071]),
    ],
)
def test_the_rotated_overlaps_of_the_docs(suppress, first, second, overlaps):
    rows = of_boxes([*first[:4], 0.9, first[4]], [*second[:4], 0.8, second[4]])
    for side, overlap in enumerate(overlaps):
        for threshold, kept in (overlap - 1e-4, 1), (overlap + 1e-4, 2):
            assert len(before_and_after(suppress, rows, 0.25, threshold, nc=1, rotated=True)[side][0]) == kept


def test_rotated_nms_is_greedy(suppress):
    """The second box goes, and so cannot take the third with it."""
    rows = of_boxes(*[[20 + 10 * place, 20, 40, 10, 0.9 - place / 10, 0] for place in range(3)])
    expected, found = before_and_after(suppress, rows, 0.25, 0.5, nc=1, rotated=True)
    assert (expected[0][:, 0].tolist(), found[0][:, 0].tolist()) == ([20], [20, 40])


@pytest.mark.parametrize("options", [{"end2end": True}, {"classes": [1], "max_det": 3, "return_idxs": True}])
def test_a_model_without_nms_is_only_filtered(suppress, options):
    rows = head(0)[:, : 7 if "end2end" in options else 6].mT.clone()
    rows[..., 5] = torch.arange(ANCHORS) % 2
    expected, found = before_and_after(suppress, rows, **options)
    assert as_bytes(found) == as_bytes(expected)
    assert len(torch.utils._pytree.tree_leaves(found)[0]) > 2


@pytest.mark.parametrize("rotated", [False, True])
def test_gradients_still_reach_the_head(suppress, rotated):
    rows = head(1).requires_grad_()
    with greedy_on_true_overlaps():
        both = before_and_after(lambda **each: suppress(rows.clone(), **each), nc=CLASSES, rotated=rotated)
    gradients = [torch.autograd.grad(torch.cat(each).square().sum(), rows)[0] for each in both]
    assert as_bytes(both[1]) == as_bytes(both[0])
    assert torch.equal(*gradients)
    assert gradients[0].any(2).any(0).all()


def test_bad_thresholds_keep_their_error_and_an_empty_batch_is_none(suppress):
    with patch_ultralytics():
        with pytest.raises(AssertionError, match="Invalid IoU"):
            suppress(head(0), 0.5, 1.5)
        with pytest.raises(TypeError, match="colour"):
            suppress(head(0), colour=1)
        assert suppress(head(0)[:0]) == []


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore:`torch.jit.trace")
def test_tracing_is_left_to_ultralytics_with_a_warning(suppress):
    rows = head(0)[:1]
    with patch_ultralytics(), pytest.warns(UserWarning, match="left NMS to Ultralytics.*traced"):
        traced = torch.jit.trace(lambda x: suppress(x.clone(), nc=CLASSES)[0], rows, check_trace=False)
    assert torch.equal(traced(rows), suppress(rows.clone())[0])


def test_another_device_is_left_to_ultralytics_with_a_warning(suppress):
    warning = pytest.warns(UserWarning, match="left NMS to Ultralytics.*neither on the CPU")
    with patch_ultralytics(), warning, mock.patch.object(torch.Tensor, "is_cpu", False):
        found = suppress(head(0))
    assert as_bytes(found) == as_bytes(suppress(head(0)))


def test_labels_are_left_to_the_releases_that_take_them(suppress):
    if "labels" not in inspect.signature(suppress).parameters:
        pytest.skip("this release takes none")
    with pytest.warns(UserWarning, match="given labels"):
        expected, found = before_and_after(
            lambda: suppress(head(0), labels=[torch.tensor([[1.0, 9, 9, 4, 4]])] * 3)
        )
    assert as_bytes(found) == as_bytes(expected)
    assert len(found[1]) == 1


def test_names_that_were_imported_follow_the_patch_and_its_undoing(suppress):
    before = suppress.__code__, dict(vars(suppress)), suppress.__kwdefaults__, inspect.signature(suppress)
    with watching(ours, "detect") as detect:
        first, second = patch_ultralytics(), patch_ultralytics()
        assert inspect.signature(suppress) == before[3]
        first.undo()
        first.undo()
        suppress(head(0))
        second.undo()
        suppress(head(0))
    assert detect.call_count == 1
    assert (suppress.__code__, vars(suppress), suppress.__kwdefaults__, inspect.signature(suppress)) == before


def test_other_code_is_refused_by_name_before_anything_compiles(monkeypatch):
    monkeypatch.setattr(ultralytics_nms(), "non_max_suppression", lambda *_: "my own")
    monkeypatch.setattr("ultralytics.__version__", "9.1")
    named = r"ultralytics\.utils\.nms\.non_max_suppression of ultralytics 9\.1, so nothing was patched"
    with mock.patch.object(ours, "_warm_up") as warm_up, pytest.raises(RuntimeError, match=named):
        samebits.torch.patch_ultralytics()
    assert (ultralytics_nms().non_max_suppression(), warm_up.called) == ("my own", False)


def test_an_interrupted_warm_up_leaves_nothing_patched(suppress):
    code = suppress.__code__
    with mock.patch.object(ours, "_warm_up", side_effect=KeyboardInterrupt), pytest.raises(KeyboardInterrupt):
        samebits.torch.patch_ultralytics()
    assert suppress.__code__ is code


@pytest.mark.parametrize("rotated", [False, True])
def test_the_mode_compile_and_the_other_patch_change_nothing(suppress, real_device, rotated):
    """Without this patch, `compile` has a head of its own, which keeps the offsets."""
    rows, fast = head(1).to(real_device), samebits.torch.compile(torch.nn.Identity())
    rows[0, :, :2] = of_boxes([5, 5, 10, 10, 0, 0, 1, 0, 0], [6.765, 5, 10, 10, 0, 0, 1, 0, 0])[0]

    def call():
        return ultralytics_nms().non_max_suppression(rows.clone(), 0.25, 0.7, nc=CLASSES, rotated=rotated)

    with patch_ultralytics():
        expected = as_bytes(call())
        assert as_bytes(fast._run(call)) == as_bytes(in_mode(call)) == expected
        with samebits.torch.patch_torchvision(warmup=False):
            assert as_bytes(call()) == expected
    assert as_bytes(call()) != expected


@pytest.mark.full
def test_torch_compile_runs_ours(suppress):
    with patch_ultralytics():
        compiled = torch.compile(lambda rows: suppress(rows * 1, nc=CLASSES), backend="aot_eager")
        assert as_bytes(compiled(head(2))) == as_bytes(suppress(head(2), nc=CLASSES))
