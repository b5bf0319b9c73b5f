"""`box_iou` in ONNX."""

from typing import Any

from samebits.formulas import iou
from samebits.ops.box_iou.params import iou_params, result_type
from samebits.runtime.onnx.formulas import compiled
from samebits.runtime.onnx.graph import Value
from samebits.runtime.onnx.operands import check_shape, check_upright

_READERS = {"xyxy": iou.from_xyxy, "xywh": iou.from_xywh, "cxcywh": iou.from_cxcywh}


def box_iou(boxes1: Value, boxes2: Value, fmt: str, metric: str, crowd: Any, dtype: Any) -> Value:
    check_upright(fmt)
    check_shape("boxes1", boxes1, "..., N, 4")
    check_shape("boxes2", boxes2, "..., M, 4")
    params = iou_params(
        boxes1.dtype, boxes2.dtype, fmt, metric, None if dtype is None else result_type(dtype)
    )
    first, second = (
        compiled(_READERS[fmt])(
            *boxes.to("float64" if params.float64 else "float32").unsqueeze(axis).columns()
        )
        for boxes, axis in ((boxes1, -2), (boxes2, -3))
    )
    if crowd is None and not params.by_smaller:
        result = compiled(iou.iou)(first, second)
    else:
        is_crowd = crowd is not None and ~(boxes1.graph.value(crowd).to("float64") == 0).unsqueeze(-2)
        intersection = compiled(iou.intersection_of)(first, second)
        result = compiled(iou.overlap)(first, second, intersection, params.by_smaller, is_crowd)
    return result.to("float64" if params.float64_result else "float32")


LOWERINGS = {"box_iou": box_iou}
