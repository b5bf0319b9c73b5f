"""Defines the operators in `torch.ops.samebits`, with their kernels.

Exported programs hold these names and arguments. Add arguments at the end, with defaults, and change none.
"""

from collections.abc import Callable
from typing import Any

import torch

from samebits.ops import box_iou, decode_boxes, roi_align
from samebits.ops.entry import EAGER
from samebits.ops.operands import receive
from samebits.ops.pooling import checked_shape
from samebits.ops.regions import receive_regions
from samebits.subnormals import keeps_subnormals

_SUPPRESSING = 'float iou_threshold, Scalar? score_threshold=None, SymInt? max_output=None, str metric="iou"'
_SAMPLING = 'float spatial_scale=1.0, int sampling_ratio=-1, bool aligned=False, str layout="NCHW"'
_REGIONS = "Tensor boxes, int[2] output_size"
_PYRAMID = (
    "float[] scales, int sampling_ratio, bool aligned, float canonical_scale, int canonical_level, str layout"
)
_CLIPPING = "Scalar[]? image_size=None, Tensor? image_sizes=None"  # as numbers, or as an array
_CODING = (
    "Tensor deltas, Tensor anchors, float[]? weights=None, float[]? variances=None, "
    f"float? max_exponent={decode_boxes.MAX_EXPONENT!r}, {_CLIPPING}"
)

SCHEMAS = {
    "nms": f"(Tensor boxes, Tensor scores, {_SUPPRESSING}) -> Tensor",
    "batched_nms": f"(Tensor boxes, Tensor scores, Tensor idxs, {_SUPPRESSING}) -> Tensor",
    "box_iou": '(Tensor boxes1, Tensor boxes2, str fmt="xyxy") -> Tensor',
    "box_iou_backward": "(Tensor grad, Tensor boxes1, Tensor boxes2, str fmt) -> Tensor",
    "roi_align": f"(Tensor input, {_REGIONS}, {_SAMPLING}, bool validate=False) -> Tensor",
    "roi_align_backward": f"(Tensor grad, Tensor boxes, SymInt[] input_shape, {_SAMPLING}) -> Tensor",
    "multiscale_roi_align": f"(Tensor[] features, {_REGIONS}, {_PYRAMID}, bool validate) -> Tensor",
    "multiscale_roi_align_backward": (
        f"(Tensor grad, Tensor boxes, SymInt[] shapes, str dtypes, {_PYRAMID}) -> Tensor[]"
    ),
    "join_regions": "(Tensor[] boxes, SymInt images, bool wide) -> Tensor",
    "decode_boxes": f"({_CODING}) -> Tensor",
    "decode_boxes_backward": f"(Tensor grad, {_CODING}) -> Tensor",
    "detect": (
        "(Tensor boxes, Tensor scores, float? score_threshold, float iou_threshold, SymInt max_detections, "
        'str fmt="xyxy", bool sigmoid=False, bool multi_label=False, float? min_size=None, '
        f'SymInt? pre_nms_top_k=None, bool class_agnostic=False, str metric="iou", {_CLIPPING}) '
        "-> (Tensor, Tensor, Tensor, Tensor, Tensor)"
    ),
    "multibox_prior": (
        "(Tensor data, float[] sizes=[1.0], float[] ratios=[1.0], bool clip=False, "
        "float[] steps=[-1.0, -1.0], float[] offsets=[0.5, 0.5]) -> Tensor"
    ),
    "multibox_detection": (
        "(Tensor cls_prob, Tensor loc_pred, Tensor anchor, bool clip=True, float threshold=0.01, "
        "int background_id=0, float nms_threshold=0.5, bool force_suppress=False, "
        "float[] variances=[0.1, 0.1, 0.2, 0.2], SymInt nms_topk=-1) -> Tensor"
    ),
    "proposal": (
        "(Tensor cls_prob, Tensor bbox_pred, Tensor im_info, SymInt rpn_pre_nms_top_n=6000, "
        "SymInt rpn_post_nms_top_n=300, float threshold=0.7, float rpn_min_size=16.0, "
        "float[] scales=[4.0, 8.0, 16.0, 32.0], float[] ratios=[0.5, 1.0, 2.0], int feature_stride=16, "
        "bool iou_loss=False) -> (Tensor, Tensor)"
    ),
    "reduce": '(Tensor src, int dim, str op="sum", ScalarType? dtype=None) -> Tensor',
}
_WAITING = {"nms", "batched_nms", "roi_align_backward", "multiscale_roi_align_backward"}  # or they may


@keeps_subnormals
def _pyramid_backward(
    grad: torch.Tensor, boxes: torch.Tensor, shapes: Any, dtypes: str, **options: Any
) -> Any:
    """`shapes` has four sizes for each map, and `dtypes` a name."""
    names = dtypes.split()
    bins = grad.shape[1:3] if options["layout"] == "NHWC" else grad.shape[2:]
    pooling = roi_align.pyramid_pooling(len(names), names[0] == "float64", tuple(bins), **options)
    maps = [
        checked_shape("shapes", shapes[4 * level : 4 * level + 4], pooling.axes)
        for level in range(len(names))
    ]
    regions = receive_regions(boxes, maps[0].images, pooling.wide)
    if {grad.shape} != {pooling.result_shape(len(regions.data), each.channels) for each in maps}:
        raise ValueError(
            f"grad must have a row for each box, and the maps' channels, got {tuple(grad.shape)}"
        )
    return roi_align.spread(receive("grad", grad), regions, maps, names, pooling)


_KERNELS: dict[str, Callable[..., Any]] = {
    **EAGER,
    "box_iou_backward": box_iou.box_iou_backward,
    "multiscale_roi_align_backward": _pyramid_backward,
    "join_regions": keeps_subnormals(lambda **arguments: torch.as_tensor(receive_regions(**arguments).data)),
    "decode_boxes_backward": decode_boxes.decode_boxes_backward,
    "proposal": lambda **arguments: EAGER["proposal"](**arguments, output_score=True),
}


def arguments_of(name: str) -> list[torch.Argument]:
    return getattr(torch.ops.samebits, name).default._schema.arguments


def _kernel(name: str) -> Callable[..., Any]:
    names = [argument.name for argument in arguments_of(name)]

    def kernel(*values: Any) -> Any:
        # PyTorch leaves out trailing defaults, which are also the function's own.
        arguments = {
            key: tuple(each) if type(each) is list else each for key, each in zip(names, values, strict=False)
        }
        if (sizes := arguments.pop("image_sizes", None)) is not None:
            arguments["image_size"] = sizes
        with torch.no_grad():
            result = _KERNELS[name](**arguments)
        if isinstance(result, torch.Tensor):
            return _own(result)
        return list(map(_own, result)) if isinstance(result, list) else tuple(map(_own, result))

    # After a graph break, Dynamo would trace into the kernel. Unlike `disable`, this loads it late.
    return torch._disable_dynamo(kernel)  # type: ignore[attr-defined]


def _own(result: torch.Tensor) -> torch.Tensor:
    """Compiled code takes each result for a fresh, aligned and contiguous allocation."""
    plain = (
        result._base is None
        and result.is_contiguous()
        and not result.storage_offset()
        and not result.data_ptr() % 16
    )
    return result if plain else result.clone(memory_format=torch.contiguous_format)


LIBRARY = torch.library.Library("samebits", "DEF")
for _name, _schema in SCHEMAS.items():
    _tags = [torch.Tag.pt2_compliant_tag, torch.Tag.flexible_layout] + [torch.Tag.cudagraph_unsafe] * (
        _name in _WAITING
    )
    LIBRARY.define(_name + _schema, tags=_tags)
    LIBRARY.impl(_name, _kernel(_name), "CompositeExplicitAutograd")
