"""A real `COCOeval` under the patch, beside itself without it."""

import importlib.metadata

import numpy as np
import pytest
from pycocotools import mask

import samebits
from benchmarks.framework_inputs import coco_evaluation
from samebits.frameworks import pycocotools as ours
from tests.devices import assert_same_bytes
from tests.frameworks.calls import watching


def evaluated(kind):
    run = coco_evaluation(12, 3, kind)
    run.evaluate()
    run.accumulate()
    run.summarize()
    return *map(np.asarray, run.ious.values()), run.eval["precision"], run.eval["recall"], run.stats


@pytest.mark.parametrize("kind", ["bbox", "segm"])
def test_an_evaluation_has_the_same_bytes(kind):
    with watching(ours, "box_iou") as box_iou:
        with samebits.patch_pycocotools():
            found = evaluated(kind)
        calls = box_iou.call_count
        assert_same_bytes(found, evaluated(kind))
    assert box_iou.call_count == calls == (kind == "bbox") * sum(each.size > 0 for each in found[:-3])
    assert any(each.kwargs["crowd"] is not None for each in box_iou.call_args_list) == (kind == "bbox")
    assert 0.05 < found[-1][0] < 0.9


@pytest.mark.parametrize("form", [list, np.float32, np.int32, lambda rows: list(np.float64(rows))])
def test_any_form_of_boxes(form):
    found = form([[0, 0, 7, 10], [1.1, 2.3, 4.7, 9.9], [3, 3, 0, 0], [9, 9, -5, -5]])
    arguments = {"dt": found, "gt": found[::-1], "pyiscrowd": [0, 1, 1, 0]}
    expected = mask.iou(**arguments)
    with samebits.patch_pycocotools():
        assert_same_bytes(mask.iou(**arguments), expected)
        assert mask.iou(found, [], []) == mask.iou([], found, [0] * 4) == []


def test_too_few_flags_are_refused():
    with samebits.patch_pycocotools(), pytest.raises(ValueError, match="crowd"):
        mask.iou([[0, 0, 4, 4]], [[0, 0, 4, 4]] * 2, [0])


def test_a_nan_box_overlaps_nothing():
    arguments = [[0, 0, np.nan, 4]], [[0, 0, 4, 4]], [0]
    with samebits.patch_pycocotools():
        assert_same_bytes(mask.iou(*arguments), np.zeros((1, 1)))
    assert np.isnan(mask.iou(*arguments))


def test_an_unknown_release_is_refused_by_name(monkeypatch):
    monkeypatch.setattr(importlib.metadata, "version", lambda _: "2.0.1")
    before = mask.iou
    with pytest.raises(RuntimeError, match=r"mask\.iou of pycocotools 2\.0\.1, so nothing was patched"):
        samebits.patch_pycocotools()
    assert mask.iou is before


def test_and_so_is_another_librarys_function(monkeypatch):
    monkeypatch.setattr(mask, "iou", lambda *_: "my own")
    with pytest.raises(RuntimeError, match="another library has replaced"):
        samebits.patch_pycocotools()
    assert mask.iou() == "my own"
