"""SAHI under the patch, beside its own NumPy back end."""

import numpy as np
import pytest

import samebits
from samebits.core.generator import Generator
from samebits.frameworks import sahi as ours
from tests.devices import run_python
from tests.frameworks.calls import watching

sahi = pytest.importorskip("sahi")
backends, combine, predict = map(
    pytest.importorskip, ("sahi.postprocess.backends", "sahi.postprocess.combine", "sahi.predict")
)
FUNCTIONS = "nms", "batched_nms", "greedy_nmm", "batched_greedy_nmm"


@pytest.fixture(autouse=True)
def _their_numpy_back_end():
    backends.set_postprocess_backend("numpy")
    yield
    backends.set_postprocess_backend("auto")


def predictions(count, is_coarse):
    """Coarse ones have tied scores, equal and empty boxes, and overlaps on the threshold."""
    draw = Generator(count)
    corners = draw.uniform(0, 2 * count**0.5, count, 2)
    rows = np.hstack([corners, corners + draw.uniform(0, 6, count, 2), draw.uniform(0, 5, count, 2)])
    rows = rows.round() if is_coarse else np.hstack([rows[:, :5], rows[:, 5:].round()])
    return (rows * [1, 1, 1, 1, 0.2, 1]).astype("f4")


def in_order(result):
    return list(result.items()) if isinstance(result, dict) else result


@pytest.mark.parametrize("metric", ["IOU", "IOS"])
@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("count", [0, 1, 300, pytest.param(5000, marks=pytest.mark.full)])
def test_the_same_boxes_and_groups_in_the_same_order(count, name, metric):
    function = getattr(combine, name)
    for rows in predictions(count, False), predictions(count, True):
        for threshold in -1, 0, 1e-9, 0.1, 0.3, 1 / 3, 0.5, 1, 1.5:
            expected = function(rows, metric, threshold)
            with samebits.patch_sahi():
                found = function(rows, match_threshold=threshold, match_metric=metric)
            assert repr(in_order(found)) == repr(in_order(expected)), threshold


def test_a_nan_score_ranks_last_as_in_theirs():
    rows = predictions(300, True)
    rows[::3, 4] = np.nan
    expected = combine.nms(rows), in_order(combine.greedy_nmm(rows))
    with samebits.patch_sahi():
        assert (combine.nms(rows), in_order(combine.greedy_nmm(rows))) == expected


class Blobs(sahi.DetectionModel):
    """Finds the regions of each colour, with their outlines. A larger one scores higher."""

    def set_device(self, device=None):
        self.device = "cpu"

    def load_model(self):
        self.model = pytest.importorskip("cv2")

    def perform_inference(self, image):
        self._original_predictions = [
            (colour, outline[:, 0])
            for colour in range(3)
            for outline in self.model.findContours(image[..., colour].copy(), 0, 2)[0]
            if len(outline) > 3
        ]

    def _create_object_prediction_list_from_original_predictions(self, shift_amount_list, full_shape_list):
        shift, shape = np.ravel(shift_amount_list).tolist(), np.ravel(full_shape_list).tolist()
        self._object_prediction_list_per_image = [
            [
                sahi.ObjectPrediction(
                    segmentation=[outline.ravel().tolist()],
                    category_id=colour,
                    category_name="RGB"[colour],
                    score=min(0.4 + self.model.contourArea(outline) / 2000, 0.9),
                    shift_amount=shift,
                    full_shape=shape,
                )
                for colour, outline in self._original_predictions
            ]
        ]


def sliced(**options):
    draw, image = Generator(0), np.zeros((160, 200, 3), np.uint8)
    for number, (top, left, height, width) in enumerate(draw.uniform(0, 1, 24, 4) * [140, 180, 30, 30]):
        image[int(top) : int(top + height) + 6, int(left) : int(left + width) + 6, number % 3] = 255
    tiles = {"slice_height": 80, "slice_width": 80, "overlap_height_ratio": 0.3, "overlap_width_ratio": 0.3}
    options = {f"postprocess_{name}": value for name, value in options.items()}
    found = predict.get_sliced_prediction(image, Blobs(), verbose=0, **tiles, **options)
    return [
        (each.bbox.to_xyxy(), each.score.value, each.category.name, each.mask.segmentation)
        for each in found.object_prediction_list
    ]


@pytest.mark.parametrize("class_agnostic", [False, True])
@pytest.mark.parametrize("metric", ["IOU", "IOS"])
@pytest.mark.parametrize("kind", ["NMS", "GREEDYNMM", "NMM"])
def test_sliced_prediction_with_masks(kind, metric, class_agnostic):
    options = {"type": kind, "match_metric": metric, "class_agnostic": class_agnostic}
    name = "merge_boxes" if kind != "NMS" else "nms" if class_agnostic else "batched_nms"
    with watching(ours, name) as operator:
        with samebits.patch_sahi():
            found = sliced(**options)
        assert found == sliced(**options)
    assert operator.call_count == (kind != "NMM")
    assert len(found) > 8
    assert all(len(each.args[0]) > 1.5 * len(found) for each in operator.call_args_list)


def test_an_unknown_metric_is_refused():
    with samebits.patch_sahi(), pytest.raises(ValueError, match="'IOU' or 'IOS', got 'iou'"):
        combine.nms(predictions(3, False), "iou")


def test_one_unknown_function_leaves_all_as_they_were(monkeypatch):
    monkeypatch.setattr(combine, "batched_greedy_nmm", lambda *_: {})
    codes = [getattr(combine, name).__code__ for name in FUNCTIONS]
    with pytest.raises(RuntimeError, match=f"combine.batched_greedy_nmm of sahi {sahi.__version__}, so"):
        samebits.patch_sahi()
    assert [getattr(combine, name).__code__ for name in FUNCTIONS] == codes


def test_neither_this_patch_nor_that_of_pycocotools_needs_pytorch():
    program = """
import sys
sys.modules["torch"] = None
import numpy as np, samebits
from pycocotools import mask
from sahi.postprocess.combine import batched_nms
samebits.patch_sahi(), samebits.patch_pycocotools()
print(batched_nms(np.float32([[0, 0, 2, 2, 0.5, 0]] * 2)), mask.iou([[0, 0, 2, 2]], [[0, 0, 2, 1]], [0]))
"""
    assert run_python("-c", program) == "[0] [[0.5]]"
