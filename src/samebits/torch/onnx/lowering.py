"""Turns one call into ONNX nodes, or refuses it by name."""

from collections.abc import Callable
from typing import Any

from torch.utils._pytree import tree_leaves

from samebits.ops.box_iou import onnx as box_iou
from samebits.ops.decode_boxes import onnx as decode_boxes
from samebits.ops.detect import onnx as detect
from samebits.ops.nms import onnx as nms
from samebits.ops.roi_align import onnx as roi_align
from samebits.runtime.entry import PUBLIC
from samebits.runtime.onnx.graph import LEAST_OPSET, Graph, InexpressibleError
from samebits.torch.onnx.refusals import refused

LOWERINGS: dict[str, Callable[..., Any]] = {
    name: lowering
    for family in (nms, box_iou, roi_align, decode_boxes, detect)
    for name, lowering in family.LOWERINGS.items()
}
"""Each takes all the arguments of its function, by name, with values for arrays."""


def check_exportable(name: str) -> None:
    if name not in LOWERINGS:
        exportable = ", ".join(each for each in LOWERINGS if each in PUBLIC)
        raise refused(name, f"only {exportable} are written in its operators. Call it outside the model")


def lower(graph: Graph, name: str, /, **arguments: Any) -> list[Any]:
    """The exporter's handles of the results."""
    if graph.opset < LEAST_OPSET:
        raise refused(name, f"it needs opset {LEAST_OPSET} or later, got {graph.opset}")
    try:
        return [each.handle for each in tree_leaves(LOWERINGS[name](**arguments))]
    except InexpressibleError as reason:
        raise refused(name, reason) from None
