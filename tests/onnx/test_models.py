"""Modules, the patch, saved programs and the mode, each under export."""

import io

import numpy as np
import onnx
import pytest
import torch
from torchvision import ops

import samebits
from samebits.torch import patch_torchvision
from tests.devices import as_numpy, run_python
from tests.onnx.exporting import Exported, exported
from tests.onnx.test_operators import second_stage, stage_inputs
from tests.torch.test_ops import Calling
from tests.torch.test_patch import batch, detector

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")

INPUTS, OTHERS = stage_inputs(40, 2, 3, 30, 26), stage_inputs(300, 2, 3, 48, 41)


@pytest.mark.filterwarnings("error:samebits left", "error:.*outside samebits' promise")
def test_the_patch_exports_our_rules(dynamo):
    pool = ops.MultiScaleRoIAlign(["a", "b"], 2, 2, canonical_scale=100)
    weight = torch.nn.Parameter(torch.ones(()))

    def function(boxes, scores, labels, maps):
        boxes, maps = boxes * module.weight, maps * module.weight
        best = boxes[ops.batched_nms(boxes, scores, labels, 0.3)]
        pyramid = {"a": maps, "b": maps[:, :, ::2, ::2]}
        return (
            ops.nms(boxes.flip(1), scores, 0.8),
            ops.box_iou(best * 0, best * 0),
            ops.roi_align(maps, [best, boxes], 2, 0.2, aligned=True),
            pool(pyramid, [best, boxes], [(120, 104)] * 2),
        )

    module = Calling(function).eval()
    module.weight = weight
    with patch_torchvision(warmup=False):
        function(*INPUTS)  # which sets the scales
        exported(module, INPUTS, dynamo).assert_gives_the_bytes_of(function, OTHERS)


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
def test_the_modules_find_their_scales_and_leave_the_size_dynamic(dynamo):
    pool = samebits.torch.MultiScaleRoIAlign(["a", "b"], 2, 2, canonical_scale=100)

    def function(boxes, _scores, _labels, maps):
        pyramid, sizes = {"a": maps, "b": maps[:, :, ::2, ::2]}, [(4 * maps.shape[2], 4 * maps.shape[3])]
        return pool(pyramid, [boxes], sizes), samebits.torch.RoIAlign(2, 0.25, 2)(maps, [boxes])

    exported(function, INPUTS, dynamo).assert_gives_the_bytes_of(function, OTHERS)
    assert pool.scales == [0.25, 0.125]


@pytest.mark.filterwarnings("ignore:torch.from_numpy results")
def test_arrays_and_lists_become_constants(dynamo):
    anchors = as_numpy(INPUTS[0][:1])

    def function(boxes, _scores, _labels, maps):
        return (
            samebits.decode_boxes(boxes[None] / 256, anchors, weights=np.ones(4), image_size=[(90, 80)]),
            samebits.box_iou(boxes, [[0, 0, 50, 50], [9, 9, 70, 70]], crowd=[0, 1]),
            samebits.roi_align(maps, [anchors, np.zeros(0)], np.int64(2)),
        )

    exported(function, INPUTS, dynamo).assert_gives_the_bytes_of(function, OTHERS)


@pytest.mark.full
@pytest.mark.parametrize("strict", [False, True])
def test_a_saved_program_exports(strict):
    shapes = [dict.fromkeys(axes, torch.export.Dim.AUTO) for axes in ([0], [0], [0], [2, 3])]
    program = torch.export.export(
        Calling(second_stage), INPUTS, dynamic_shapes=(tuple(shapes),), strict=strict
    )
    torch.export.save(program, file := io.BytesIO())
    assert "samebits.batched_nms" in str(program.graph)
    names = [f"input{place}" for place in range(4)]
    model = torch.onnx.export(torch.export.load(file), input_names=names, verbose=False).model_proto
    Exported(model).assert_gives_the_bytes_of(second_stage, OTHERS)


@pytest.mark.full
def test_a_translation_of_the_users_own_wins():
    from onnxscript import opset18

    table = {torch.ops.samebits.box_iou.default: lambda first, *_: opset18.Neg(first)}
    graph = exported(
        lambda boxes: samebits.box_iou(boxes, boxes), [torch.ones(4, 4)], True, custom_translation_table=table
    )
    assert [node.op_type for node in graph.model.graph.node] == ["Neg"]


FIRST_USE = """
import sys, torch, samebits
class Model(torch.nn.Module):
    def forward(self, boxes, scores):
        return samebits.nms(boxes, scores, 0.5)
assert "samebits.torch" not in sys.modules
inputs = torch.rand(9, 4), torch.rand(9)
torch.onnx.export(Model().eval(), inputs, sys.argv[1], dynamo=sys.argv[2] == "True")
"""


@pytest.mark.full
def test_nothing_has_to_be_imported_first(dynamo, tmp_path):
    run_python("-c", FIRST_USE, tmp_path / "model.onnx", dynamo)
    assert "NonMaxSuppression" in {node.op_type for node in onnx.load(tmp_path / "model.onnx").graph.node}


class Flat(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, *images):
        return tuple(value for each in self.model(list(images)) for value in each.values())


@pytest.mark.full
@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore::UserWarning")
@pytest.mark.parametrize(
    ("name", "dynamo"), [("faster", False), ("mask", False), ("ssd", False), ("ssd", True)]
)
def test_a_patched_detector(name, dynamo):
    """Its layers are onnxruntime's own, so the last bits are too."""
    model, (first, second) = Flat(detector(name)).eval(), batch()[0]
    others = second.flip(1) if dynamo else second[:, :150], first if dynamo else first[:, :, :200]
    with patch_torchvision(warmup=False), torch.no_grad():
        graph = exported(model, (first, second), dynamo, fixed=(3, 256) if dynamo else (3,))
        expected = as_numpy(model(*others))
    assert len(expected[0]) >= 5
    for found, due in zip(graph(*others), expected, strict=True):
        np.testing.assert_allclose(found, due, rtol=0, atol=1e-3)
