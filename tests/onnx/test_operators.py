"""Each exported operator in onnxruntime, against our bytes."""

import contextlib
import inspect

import numpy as np
import pytest
import torch

import samebits
from samebits.core.chance import Chance
from samebits.core.generator import Generator
from samebits.core.options import ROTATED_FORMATS
from samebits.ops.registry import RECORDS
from tests.calls import converted
from tests.devices import as_numpy, assert_same_bytes
from tests.onnx.exporting import EXPORTABLE, as_function, exported

pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore::FutureWarning", "error::torch.jit.TracerWarning"
)


def is_expressible(name, sample):
    options = inspect.signature(getattr(samebits, name)).bind(*sample.inputs, **sample.options).arguments
    suppresses = name.endswith("nms") or options.get("iou_threshold") is not None
    is_wide = suppresses and sample.inputs[0].dtype not in (torch.float16, torch.bfloat16, torch.float32)
    return not (
        options.get("fmt") in ROTATED_FORMATS or is_wide or (suppresses and options.get("metric") == "ios")
    )


def usable(name, tensor):
    """onnxruntime takes no bfloat16 from NumPy, and differs where a map is not finite."""
    tensor = tensor.float() if tensor.dtype == torch.bfloat16 else tensor
    return tensor.nan_to_num(0, 1, -1) if name.endswith("roi_align") and tensor.ndim == 4 else tensor


def check(name, sample, dynamo):
    """It has our bytes, or is refused for a reason that the docs give."""
    sample = sample._replace(
        inputs=converted(lambda array: torch.from_numpy(array.copy()), sample.inputs),
        options=converted(lambda array: torch.from_numpy(array.copy()), dict(sample.options)),
    )
    function, inputs = as_function(getattr(samebits, name), sample)
    inputs = [usable(name, each) for each in inputs]
    refusal = pytest.raises(Exception, match=f"samebits cannot export {name} to ONNX")
    with contextlib.nullcontext() if is_expressible(name, sample) else refusal:
        exported(function, inputs, dynamo).assert_gives_the_bytes_of(function, inputs)


@pytest.mark.parametrize(
    ("name", "case"),
    [
        pytest.param(name, case, id=case.name, marks=[pytest.mark.full] * (case.large or "64" in case.name))
        for name in EXPORTABLE
        for case in RECORDS[name].samples.cases
    ],
)
def test_the_fingerprints_cases(name, case, dynamo):
    check(name, case.sample(), dynamo)


@pytest.mark.full
@pytest.mark.parametrize("name", EXPORTABLE)
@pytest.mark.filterwarnings("ignore:overflow encountered in cast")
def test_random_calls_with_hostile_values(name):
    for episode in range(150):
        check(name, RECORDS[name].samples.random(Chance(episode, 0, 300)), dynamo=False)


def head(images, anchors, classes, seed=0):
    """Boxes, logits with ties, and the images' sizes."""
    draw = Generator(seed)
    boxes = draw.detections(images * anchors + 1)[1:].reshape(images, anchors, 4)
    logits = (draw.uniform(-9, 4, images, anchors, classes) * 8).round().astype("f4") / 8
    return tuple(map(torch.from_numpy, (boxes, logits, draw.uniform(50, 300, images, 2).astype("i8"))))


HEADS = {
    "best class": {"sigmoid": True, "score_threshold": 0.3, "fmt": "xywh", "min_size": 5, "classes": (0, 1)},
    "every class": {"multi_label": True, "score_threshold": 0, "pre_nms_top_k": 30, "letterbox": (96, 128)},
    "softmax": {"softmax": True, "background": 0, "score_threshold": None, "class_agnostic": True},
    "no NMS": {"background": -1, "score_threshold": -1, "iou_threshold": None, "max_detections": 0},
}


@pytest.mark.parametrize("name", HEADS)
def test_detect_at_other_sizes(name, dynamo):
    def function(boxes, logits, sizes):
        options = {"iou_threshold": 0.4, "max_detections": 12, **HEADS[name]}
        return samebits.detect(boxes, logits, image_size=sizes + 9, original_size=sizes, **options)

    graph = exported(function, head(3, 20, 6), dynamo)
    for shape in (1, 300, 2), (7, 1, 40), (2, 0, 3), (0, 9, 3):
        graph.assert_gives_the_bytes_of(function, head(*shape))
    boxes, logits, sizes = head(3, 20, 6)
    logits[1] = -20
    graph.assert_gives_the_bytes_of(function, (boxes, logits, sizes))


def test_sizes_of_the_graph_stay_dynamic_in_a_list(dynamo):
    def function(boxes, logits, _sizes):
        side, limits = logits.shape[1], {"score_threshold": 0, "iou_threshold": None, "max_detections": 6}
        sizes = {"original_size": [(7 * side, 90)] * 4, "letterbox": (8 * side, 64)}
        return samebits.detect(boxes, logits, pre_nms_top_k=side // 8, **limits, **sizes)

    exported(function, head(4, 20, 6), dynamo).assert_gives_the_bytes_of(function, head(4, 33, 6))


def test_detect_with_nothing_but_a_background(dynamo):
    def function(boxes, logits):
        return samebits.detect(
            boxes, logits, score_threshold=0, iou_threshold=0.5, max_detections=2, background=0
        )

    inputs = head(2, 9, 1)[:2]
    exported(function, inputs, dynamo, fixed=(1, 4)).assert_gives_the_bytes_of(function, inputs)


def second_stage(boxes, scores, labels, maps):
    """All but `detect`, on counts that depend on the data, and with sizes of the graph as options."""
    passing = scores > 0
    boxes, scores, labels = boxes[passing], scores[passing], labels[passing]
    kept = samebits.batched_nms(boxes, scores, labels, 0.3, max_output=maps.shape[2])
    best = samebits.nms(boxes, scores, 0.8, score_threshold=0.5, fmt="cxcywh")
    size = maps.shape[2] * 4, maps.shape[3] * 4
    decoded = samebits.decode_boxes(boxes[kept] / 256, boxes[kept], weights=(9, 9, 5, 5), image_size=size)
    pyramid, regions = [maps, maps[:, :, ::2, ::2]], [decoded, boxes[best]]
    return (
        samebits.box_iou(boxes[best], decoded),
        samebits.roi_align(maps.permute(0, 2, 3, 1), regions, (2, 3), 0.25, layout="NHWC"),
        samebits.multiscale_roi_align(pyramid, regions, 2, (1 / 4, 1 / 8), 2, canonical_scale=100),
    )


def stage_inputs(count, *shape, shift=0.0):
    draw = Generator(count)
    boxes, scores = draw.detections(count + 1)[1:], draw.scores(count + 1)[1:] + np.float32(shift)
    labels, maps = np.arange(count) % 3 * (2**62 - 1), draw.uniform(-1, 1, *shape).astype("f4")
    return tuple(map(torch.from_numpy, (boxes, scores, labels, maps)))


@pytest.mark.parametrize(
    ("dynamo", "opset"),
    [
        (False, 11),
        *(pytest.param(False, opset, marks=pytest.mark.full) for opset in range(12, 21)),
        *(pytest.param(True, opset, marks=pytest.mark.full) for opset in (18, 19, 20, 21)),
    ],
)
def test_the_others_at_other_sizes_and_in_each_opset(dynamo, opset):
    graph = exported(second_stage, stage_inputs(40, 2, 3, 30, 26), dynamo, opset_version=opset)
    assert graph.model.opset_import[0].version == opset
    for count, shift in (500, 0), (1, 9), (30, -9), (0, 0):
        graph.assert_gives_the_bytes_of(second_stage, stage_inputs(count, 3, 7, 17, 41, shift=shift))


@pytest.mark.full
@pytest.mark.parametrize(("dynamo", "opset"), [(False, 11), (False, 13), (False, 17), (True, 23)])
def test_detect_in_other_opsets(dynamo, opset):
    def function(boxes, logits, sizes):
        limits = {"iou_threshold": 0.4, "max_detections": logits.shape[1], "original_size": sizes}
        return [samebits.detect(boxes, logits, **{**limits, **options}) for options in HEADS.values()]

    graph = exported(function, head(3, 20, 6), dynamo, opset_version=opset)
    graph.assert_gives_the_bytes_of(function, head(2, 50, 9))


def test_many_labels_beside_a_large_one_need_little_memory():
    """One batch of them all would take 50 GB."""

    def function(boxes, scores, labels):
        return samebits.batched_nms(boxes, scores, labels, 0.5, max_output=100)

    boxes, scores, *_ = stage_inputs(100_000, 1)
    graph = exported(function, stage_inputs(9, 1)[:3], dynamo=False)
    graph.assert_gives_the_bytes_of(function, (boxes, scores, torch.arange(100_000).clamp(max=50_000)))


def test_bfloat16_is_widened_and_rounded_once(dynamo):
    def function(boxes, scores, _labels, maps):
        boxes, scores, maps = (each.bfloat16() for each in (boxes, scores, maps))
        best = boxes.float()[samebits.nms(boxes, scores, 0.5)].bfloat16()
        return samebits.roi_align(maps, [best], 2, 0.1).float(), samebits.box_iou(best, boxes)

    inputs = stage_inputs(40, 2, 3, 30, 26)
    exported(function, inputs, dynamo).assert_gives_the_bytes_of(function, inputs)


def test_where_a_map_is_not_finite_onnxruntime_differs_as_the_docs_say():
    def function(maps, regions):
        return samebits.roi_align(maps, regions, 1, sampling_ratio=1)

    maps, regions = torch.ones(1, 1, 3, 3), torch.tensor([[0.0, 8, 8, 9, 9], [0, 1, 1, 2, 2]])
    maps[0, 0, 0, 0] = torch.inf
    assert_same_bytes(as_numpy(function(maps, regions)).ravel(), np.float32([0, 1]))
    np.testing.assert_equal(exported(function, (maps, regions), False)(maps, regions)[0].ravel(), [np.nan, 1])
