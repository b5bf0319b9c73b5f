"""Exports a function with either exporter, and runs the graph in onnxruntime."""

import io

import onnx
import onnxruntime
import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from tests.devices import as_numpy, assert_same_bytes
from tests.torch.test_ops import Calling

EXPORTABLE = "nms", "batched_nms", "box_iou", "roi_align", "multiscale_roi_align", "decode_boxes", "detect"


def exported(function, inputs, dynamo, fixed=(4, 5), **options):
    """Every axis of the inputs is dynamic, unless its size is one of `fixed`."""
    axes = [[axis for axis, size in enumerate(each.shape) if size not in fixed] for each in inputs]
    module = function if isinstance(function, torch.nn.Module) else Calling(function).eval()
    names = [f"input{place}" for place in range(len(inputs))]
    if dynamo:
        shapes = tuple(dict.fromkeys(each, torch.export.Dim.AUTO) for each in axes)
        options |= {"dynamic_shapes": (shapes,), "input_names": names}
        return Exported(torch.onnx.export(module, tuple(inputs), verbose=False, **options).model_proto)
    file, options = (
        io.BytesIO(),
        options
        | {
            "dynamic_axes": {
                name: {axis: f"{name}_{axis}" for axis in own} for name, own in zip(names, axes, strict=True)
            }
        },
    )
    torch.onnx.export(module, tuple(inputs), file, dynamo=False, input_names=names, **options)
    return Exported(onnx.load_from_string(file.getvalue()))


class Exported:
    def __init__(self, model):
        onnx.checker.check_model(model, full_check=True)
        assert {node.domain for node in model.graph.node} == {""}
        assert not model.functions
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self.model = model
        self.session = onnxruntime.InferenceSession(
            model.SerializeToString(), options, ["CPUExecutionProvider"]
        )

    def __call__(self, *inputs):
        given = {f"input{place}": as_numpy(each) for place, each in enumerate(inputs)}
        return tuple(
            self.session.run(None, {each.name: given[each.name] for each in self.session.get_inputs()})
        )

    def assert_gives_the_bytes_of(self, function, inputs):
        with torch.no_grad():
            assert_same_bytes(self(*inputs), as_numpy(tuple(tree_leaves(function(*inputs)))))


def as_function(operator, sample):
    """A function of the sample's tensors, and those."""
    arguments = sample.inputs, dict(sample.options)

    def function(*inputs):
        given = iter(inputs)
        positional, options = tree_map_only(torch.Tensor, lambda _: next(given), arguments)
        return operator(*positional, **options)

    return function, [each for each in tree_leaves(arguments) if isinstance(each, torch.Tensor)]
