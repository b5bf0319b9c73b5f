"""RoIAlign in ONNX.

`RoiAlign` has our arithmetic. Each map's node gets only its own regions, already scaled, and no bad one.
"""

import math
from collections.abc import Sequence
from typing import Any

from samebits.ops.roi_align.params import MAX_SAMPLING_RATIO, NHWC, Level, RoiAlignParams, roi_align_params
from samebits.ops.roi_align.pyramid import pyramid_params
from samebits.runtime.onnx.formulas import where
from samebits.runtime.onnx.graph import InexpressibleError, Value, arithmetic_type, concatenate, from_columns
from samebits.runtime.onnx.operands import check_shape
from samebits.runtime.onnx.rows import rows_where, up_to, with_rows


def roi_align(
    input: Value,
    boxes: Any,
    output_size: Any,
    spatial_scale: float,
    sampling_ratio: int,
    aligned: bool,
    layout: str,
    validate: bool,
) -> Value:
    float64 = input.dtype == "float64"
    params = roi_align_params(output_size, spatial_scale, sampling_ratio, aligned, layout, float64)
    return _pooled([input], boxes, params, validate)


def multiscale_roi_align(features: Sequence[Value], boxes: Any, validate: bool, **options: Any) -> Value:
    params = pyramid_params(len(features), features[0].dtype == "float64", **options)
    return _pooled(features, boxes, params, validate)


def join_regions(boxes: Sequence[Value], images: Any, wide: bool) -> Value:
    number = "float64" if wide else "float32"
    tables = [
        concatenate([each.graph.full((each.size(), 1), image, number), each.to(number)], 1)
        for image, each in enumerate(boxes)
        if len(each.shape) > 1  # else it is what a list of no boxes turns into
    ]
    return concatenate(tables) if tables else boxes[0].graph.full((0, 5), 0, number)


def _pooled(
    features: Sequence[Value], boxes: Value | Sequence[Value], params: RoiAlignParams, validate: bool
) -> Value:
    graph, number = features[0].graph, arithmetic_type(features[0])
    if validate:
        raise InexpressibleError("a graph cannot raise an error, got validate=True")
    if params.aligned and graph.opset < 16:
        raise InexpressibleError(f"aligned=True needs opset 16 or later, got {graph.opset}")
    if isinstance(boxes, Value) and boxes.shape != (0,):
        check_shape("boxes", boxes, "K, 5", "K, 4")
    if not isinstance(boxes, Value) or boxes.shape[1:] not in ((5,), (None,)):
        boxes = join_regions([boxes] if isinstance(boxes, Value) else boxes, None, params.float64)
    image, *corners = boxes.to(number).columns(5)
    area = (corners[2] - corners[0]) * (corners[3] - corners[1])
    has_image = (image > -1) & (image < features[0].size().to(number))
    maps = [each.to(number) for each in features]
    if params.axes == NHWC:
        maps = [each.then("Transpose", perm=[0, 3, 1, 2]) for each in maps]
    parts, rows = [], []
    for own, level in zip(maps, params.levels, strict=True):
        regions, is_good = _scaled(corners, level.scale, params)
        rows.append(rows_where(_within(level, area, has_image & is_good)))
        parts.append(_node(own, regions[rows[-1]], image[rows[-1]].to("int64"), params))
    # A region that no map took reads the row of NaN before the others.
    table = concatenate([graph.full((1, maps[0].size(1), *params.bins), math.nan, number), *parts])
    taken = concatenate(rows)
    result = table[with_rows(graph.full((image.size(),), 0, "int64"), taken, up_to(taken.size()) + 1)]
    return (result.then("Transpose", perm=[0, 2, 3, 1]) if params.axes == NHWC else result).to(
        features[0].dtype
    )


def _within(level: Level, area: Value, mask: Value) -> Value:
    if not math.isnan(level.min_area):
        mask &= area >= level.min_area
    return mask if math.isnan(level.area_limit) else mask & ~(area >= level.area_limit)


def _scaled(corners: Sequence[Value], scale: float, params: RoiAlignParams) -> tuple[Value, Value]:
    """The regions, and whether each is good."""
    scaled = [each * scale for each in corners]
    x1, y1, x2, y2 = (each - 0.5 for each in scaled) if params.aligned else scaled
    width, height = x2 - x1, y2 - y1
    regions, is_good = from_columns(scaled), (width.then("Abs") < math.inf) & (height.then("Abs") < math.inf)
    if not params.ratio:
        is_good &= ~(
            (height / params.bins[0] > MAX_SAMPLING_RATIO) | (width / params.bins[1] > MAX_SAMPLING_RATIO)
        )
        if params.aligned:  # onnxruntime fails at a negative count of samples, where none gives the same +0
            regions = where(((width < 0) | (height < 0)).unsqueeze(1), 0, regions)
    return regions, is_good


def _node(maps: Value, regions: Value, images: Value, params: RoiAlignParams) -> Value:
    options: dict[str, Any] = {"output_height": params.bins[0], "output_width": params.bins[1]}
    if maps.graph.opset >= 16:
        options["coordinate_transformation_mode"] = "half_pixel" if params.aligned else "output_half_pixel"
    return maps.then("RoiAlign", regions, images, sampling_ratio=params.ratio, **options)


LOWERINGS = {
    "roi_align": roi_align,
    "multiscale_roi_align": multiscale_roi_align,
    "join_regions": join_regions,
}
