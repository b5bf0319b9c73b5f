"""What ONNX cannot express raises by name."""

import pytest
import torch
from torchvision import ops

import samebits
from samebits.runtime.entry import PUBLIC
from tests.calls import CALLS
from tests.onnx.exporting import EXPORTABLE, exported
from tests.onnx.test_operators import stage_inputs
from tests.torch.test_ops import Calling, on

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")

BOXES, SCORES, _, MAPS = stage_inputs(9, 1, 2, 8, 8)
ROTATED = torch.cat([BOXES, SCORES[:, None]], 1)

REFUSED = {
    "nms to ONNX: .* metric='ios'": lambda scores: samebits.nms(BOXES, scores, 0.5, metric="ios"),
    "nms to ONNX: .* fmt='xywhr'": lambda scores: samebits.nms(ROTATED, scores, 0.5, fmt="xywhr"),
    "nms to ONNX: .* boxes of float64": lambda scores: samebits.nms(BOXES.double(), scores, 0.5),
    "nms to ONNX: .* boxes of int64": lambda scores: samebits.nms(BOXES.long(), scores, 0.5),
    "nms to ONNX: .* scores of uint64": lambda scores: samebits.nms(BOXES, scores.to(torch.uint64), 0.5),
    "nms to ONNX: iou_threshold becomes a constant": lambda scores: samebits.nms(BOXES, scores, scores[0]),
    "roi_align to ONNX: .* validate=True": lambda scores: samebits.roi_align(
        MAPS * scores[0], BOXES, 2, validate=True
    ),
}


@pytest.mark.parametrize("message", REFUSED)
def test_an_option(message, dynamo):
    with pytest.raises(Exception, match=f"samebits cannot export {message}"):
        exported(REFUSED[message], [SCORES], dynamo)


@pytest.mark.parametrize("name", [name for name in PUBLIC if name not in EXPORTABLE])
def test_every_other_operator_and_layer(name):
    function, arguments, options = on(
        "cpu", next(key for key in CALLS if CALLS[key][0] == name), tracked=False
    )
    with pytest.raises(NotImplementedError, match=f"samebits cannot export (nn.)?{name} to ONNX: only nms"):
        exported(lambda _: function(*arguments, **options), [SCORES], dynamo=False)


@pytest.mark.full
@pytest.mark.parametrize("is_saved", [False, True])
def test_and_so_they_do_in_the_default_exporter(is_saved):
    model = Calling(lambda boxes, scores: samebits.soft_nms(boxes, scores)[0]).eval()
    model = torch.export.export(model, (BOXES, SCORES)) if is_saved else model
    with pytest.raises(torch.onnx.OnnxExporterError, match="samebits cannot export soft_nms to ONNX"):
        torch.onnx.export(model, (BOXES, SCORES), verbose=False)


def test_a_dynamic_size_is_not_baked_into_an_option(dynamo):
    with pytest.raises(Exception, match="output_size becomes a constant"):
        exported(lambda scores: samebits.roi_align(MAPS, BOXES, (2, 2 * scores.shape[0])), [SCORES], dynamo)


def test_the_patch_does_not_hide_a_refusal(dynamo):
    with samebits.torch.patch_torchvision(warmup=False), pytest.raises(Exception, match="fmt='cxcywhr'"):
        exported(lambda boxes: ops.box_iou(boxes, boxes, "cxcywhr"), [ROTATED], dynamo)


def test_but_what_torchvision_can_export_still_goes_to_it():
    def keep(boxes, scores):
        return ops.nms(boxes, scores, 0.5)

    inputs = [BOXES.double(), SCORES.double()]
    warned = pytest.warns(UserWarning, match="left nms to torchvision.*cannot export nms")
    with samebits.torch.patch_torchvision(warmup=False), warned:
        graph = exported(keep, inputs, False)
    (kept,) = graph(*inputs)
    assert kept.tolist() == keep(*inputs).tolist()


@pytest.mark.parametrize(("opset", "message"), [(10, "needs opset 11"), (15, "aligned=True needs opset 16")])
def test_an_opset_that_is_too_old(opset, message):
    with pytest.raises(NotImplementedError, match=message):
        exported(
            lambda maps: samebits.roi_align(maps, BOXES, 2, aligned=True), [MAPS], False, opset_version=opset
        )


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda boxes: samebits.nms(boxes, SCORES, -1), "iou_threshold must be 0 or more"),
        (lambda boxes: samebits.box_iou(boxes[:, :3], boxes), "boxes1 must have"),
        (lambda boxes: samebits.nms(boxes[None], SCORES, 0.5), "boxes must have"),
        (lambda boxes: samebits.roi_align(MAPS, boxes[:, :3], 2), "boxes must have"),
    ],
    ids=range(4),
)
def test_bad_arguments_raise_as_they_do_outside(function, message, dynamo):
    with pytest.raises(Exception, match=message):
        exported(function, [BOXES], dynamo)
