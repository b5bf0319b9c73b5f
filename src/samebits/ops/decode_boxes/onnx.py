"""`decode_boxes` in ONNX."""

from typing import Any

from samebits.formulas import coding
from samebits.ops.decode_boxes.params import decode_params
from samebits.ops.heads.onnx import clipped, sizes_of
from samebits.runtime.onnx.formulas import compiled, one_nan
from samebits.runtime.onnx.graph import Value, arithmetic_type, from_columns
from samebits.runtime.onnx.operands import check_shape


def decode_boxes(
    deltas: Value, anchors: Value, weights: Any, variances: Any, max_exponent: float | None, image_size: Any
) -> Value:
    check_shape("deltas", deltas, "..., N, 4")
    check_shape("anchors", anchors, "..., 4")
    number = arithmetic_type(deltas, anchors)
    params = decode_params(weights, variances, max_exponent, number == "float64")
    by_column = anchors.to(number).columns(), deltas.to(number).columns(), params.factors
    (x1, x2), (y1, y2) = (
        compiled(coding.decode)(*(each[axis::2] for each in by_column), params.by_variance, params.cap)
        for axis in range(2)
    )
    corners: tuple[Value, ...] = x1, y1, x2, y2
    if image_size is not None:
        sizes = sizes_of(deltas.graph, "image_size", image_size)
        corners = clipped(corners, sizes.reshape(-1, *[1] * (len(deltas.shape) - 2), 2))
    return one_nan(from_columns(corners)).to(deltas.dtype if deltas.dtype == anchors.dtype else number)


LOWERINGS = {"decode_boxes": decode_boxes}
