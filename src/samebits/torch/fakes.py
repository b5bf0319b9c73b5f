"""The shape and type of each operator's result, for sizes that may be symbolic.

Only what these need is checked here. The kernels check the rest, with their usual errors.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from samebits.ops.operands import type_name
from samebits.ops.reduce import default_type
from samebits.torch.library import LIBRARY

_NARROW = torch.float16, torch.bfloat16, torch.float32


def _fake(*names: str) -> Callable[[Callable[..., Any]], None]:
    def register(function: Callable[..., Any]) -> None:
        for name in names:
            torch.library.register_fake(f"samebits::{name}", function, lib=LIBRARY)

    return register


def _shape(name: str, tensor: Tensor, *dimensions: int) -> torch.Size:
    if tensor.ndim not in dimensions:
        raise ValueError(
            f"{name} must have {' or '.join(map(str, dimensions))} dimensions, got {tuple(tensor.shape)}"
        )
    return tensor.shape


def _arithmetic(*tensors: Tensor) -> torch.dtype:
    return torch.float32 if all(each.dtype in _NARROW for each in tensors) else torch.float64


def _pooled(maps: Tensor, boxes: Tensor, bins: list[int], layout: str) -> Tensor:
    shape, rows = _shape("the maps", maps, 4), _shape("boxes", boxes, 1, 2)[0]
    return maps.new_empty((rows, *bins, shape[3]) if layout == "NHWC" else (rows, shape[1], *bins))


@_fake("nms", "batched_nms")
def _kept(boxes: Tensor, *_: Any) -> Tensor:
    from torch.fx.experimental.symbolic_shapes import statically_known_true  # which loads SymPy

    # Inductor refuses to index an empty tensor with indices that might not be empty.
    none = statically_known_true(boxes.numel() == 0)
    return boxes.new_empty(0 if none else torch.library.get_ctx().new_dynamic_size(), dtype=torch.int64)


@_fake("box_iou")
def _overlaps(boxes1: Tensor, boxes2: Tensor, *_: Any) -> Tensor:
    one, other = (each.shape[:-1] if each.ndim > 1 else (0,) for each in (boxes1, boxes2))
    dtype = torch.float64 if torch.float64 in (boxes1.dtype, boxes2.dtype) else torch.float32
    return boxes1.new_empty((*torch.broadcast_shapes(one[:-1], other[:-1]), one[-1], other[-1]), dtype=dtype)


@_fake("box_iou_backward", "decode_boxes_backward")
def _gradient(_grad: Tensor, source: Tensor, *_: Any) -> Tensor:
    return source.new_empty(source.shape)


@_fake("join_regions")
def _table(boxes: list[Tensor], _images: int, wide: bool) -> Tensor:
    return boxes[0].new_empty(
        (sum(each.shape[0] for each in boxes), 5), dtype=torch.float64 if wide else torch.float32
    )


@_fake("roi_align")
def _regions(input: Tensor, boxes: Tensor, bins: list[int], *options: Any) -> Tensor:
    return _pooled(input, boxes, bins, options[3] if len(options) > 3 else "NCHW")


@_fake("roi_align_backward")
def _map(grad: Tensor, _boxes: Tensor, shape: list[int], *_: Any) -> Tensor:
    return grad.new_empty(shape)


@_fake("multiscale_roi_align")
def _pyramid_regions(features: list[Tensor], boxes: Tensor, bins: list[int], *options: Any) -> Tensor:
    return _pooled(features[0], boxes, bins, options[5])


@_fake("multiscale_roi_align_backward")
def _maps(grad: Tensor, _boxes: Tensor, shapes: list[int], dtypes: str, *_: Any) -> list[Tensor]:
    return [
        grad.new_empty(shapes[4 * level : 4 * level + 4], dtype=getattr(torch, name))
        for level, name in enumerate(dtypes.split())
    ]


@_fake("decode_boxes")
def _decoded(deltas: Tensor, anchors: Tensor, *_: Any) -> Tensor:
    return deltas.new_empty(
        deltas.shape, dtype=deltas.dtype if deltas.dtype == anchors.dtype else _arithmetic(deltas, anchors)
    )


@_fake("detect")
def _detections(
    boxes: Tensor, scores: Tensor, _score: Any, _iou: Any, slots: int, *_: Any
) -> tuple[Tensor, ...]:
    shape = _shape("scores", scores, 3)[0], slots
    corners = boxes.new_empty((*shape, 4), dtype=boxes.dtype if boxes.is_floating_point() else torch.float64)
    return (
        corners,
        scores.new_empty(shape),
        *(scores.new_empty(each, dtype=torch.int64) for each in (shape, shape, shape[:1])),
    )


@_fake("multibox_prior")
def _anchors(data: Tensor, sizes: Any = (1,), ratios: Any = (1,), *_: Any) -> Tensor:
    height, width = _shape("data", data, 4)[2:]
    return data.new_empty((1, height * width * (len(sizes) + len(ratios) - 1), 4), dtype=torch.float32)


@_fake("multibox_detection")
def _rows(cls_prob: Tensor, loc_pred: Tensor, anchor: Tensor, *_: Any) -> Tensor:
    shape = _shape("cls_prob", cls_prob, 3)
    return cls_prob.new_empty((shape[0], shape[2], 6), dtype=_arithmetic(cls_prob, loc_pred, anchor))


@_fake("proposal")
def _proposals(
    cls_prob: Tensor, bbox_pred: Tensor, _info: Tensor, _top: int = 0, slots: int = 300, *_: Any
) -> tuple[Tensor, ...]:
    rows, dtype = _shape("cls_prob", cls_prob, 4)[0] * slots, _arithmetic(cls_prob, bbox_pred)
    return cls_prob.new_empty((rows, 5), dtype=dtype), cls_prob.new_empty((rows, 1), dtype=dtype)


@_fake("reduce")
def _reduced(src: Tensor, dim: int, op: str = "sum", dtype: torch.dtype | None = None) -> Tensor:
    shape = [1 if axis == dim else size for axis, size in enumerate(_shape("src", src, 2, 3))]
    return src.new_empty(shape, dtype=dtype or getattr(torch, default_type(type_name(src.dtype), op)))
