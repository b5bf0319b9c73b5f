"""The sizes of images in ONNX, and clipping to them."""

from typing import Any

from samebits.formulas import coding
from samebits.ops.heads.params import size_pair
from samebits.runtime.onnx.formulas import compiled
from samebits.runtime.onnx.graph import Graph, Value


def sizes_of(graph: Graph, name: str, given: Any) -> Value:
    """float64 rows of height and width: one, or one for each image."""
    if isinstance(given, (list, tuple)) and all(isinstance(each, (int, float)) for each in given):
        given = size_pair(name, given)
    return graph.value(given, "float64").to("float64").reshape(-1, 2)


def clipped(corners: tuple[Value, ...], sizes: Value) -> tuple[Value, ...]:
    """The last axis of `sizes` has height and width, and the others broadcast to the corners."""
    height, width = sizes.to(corners[0].dtype).columns(2)
    return tuple(map(compiled(coding.clip), corners, (width, height, width, height)))
