"""RoIAlign of rotated regions, and its gradient."""

import functools
from collections.abc import Sequence
from typing import Literal

from samebits.core.arrays import FLOATS, ArrayLike, ArrayT, Like
from samebits.core.operands import deliver, receive
from samebits.ops.roi_align.dispatch import pool, scatter
from samebits.ops.roi_align.regions import receive_gradient, receive_regions
from samebits.ops.roi_align_rotated.params import (
    check_region_count,
    check_result_size,
    checked_shape,
    roi_align_params,
)
from samebits.runtime.backends import backends_of
from samebits.runtime.entry import helper_operator, operator, replayed

_backend_for = backends_of("samebits.ops.roi_align_rotated")


@operator
@replayed
def roi_align_rotated(
    input: Like[ArrayT],
    boxes: ArrayLike,
    output_size: int | tuple[int, int],
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = True,
    *,
    layout: Literal["NCHW", "NHWC"] = "NCHW",
) -> ArrayT:
    """`roi_align` for rotated regions, with the sampling of detectron2's `ROIAlignRotated`.

    Bins are counted along the region's own sides, so the result shows its content upright. The sine and
    cosine are ours, and exact at multiples of 90 degrees. Boxes get no gradient.

    A region is bad if its angle, scaled centre or scaled sides are not finite, its image does not exist, or
    it needs over 4,096 samples along a bin's side. It gives a row of NaN and no gradient.

    Args:
        input: (N, C, H, W) floats, with any strides, so a channels-last tensor is read in place. The
            arithmetic is float64 for float64, else float32.
        boxes: (K, 6) rows of image, centre x, centre y, width, height and angle; or a list with an (L, 5)
            for each image. The angle is in degrees, counter-clockwise on an image whose y points down. They
            are converted to the type of the arithmetic.
        output_size: bins per region, as (PH, PW) or one number for both.
        spatial_scale: what to multiply centres and sides by, to get the map's.
        sampling_ratio: samples along a bin's side. 0 or less means the side's length, rounded up.
        aligned: shift regions by -0.5 pixel, so that pixel centres lie at halves, as detectron2 always does.
            If false, a side is at least one pixel long.
        layout: "NHWC" takes (N, H, W, C) and returns (K, PH, PW, C). It is the faster one.

    Returns:
        (K, C, PH, PW), contiguous, in the type of `input`. PyTorch can differentiate it by `input`, to any
        order, with the same bits on every device.

    The limits are those of `roi_align`.

    >>> roi_align_rotated([[[[0.0, 1.0], [2.0, 3.0]]]], [[0, 1, 1, 2, 2, 90]], 2)
    array([[[[2., 0.],
             [3., 1.]]]])
    """
    maps = receive("input", input, FLOATS)
    float64 = maps.dtype == "float64"
    params = roi_align_params(output_size, spatial_scale, sampling_ratio, aligned, layout, float64)
    shape = checked_shape("input", maps.data.shape, params.axes)
    check_count = functools.partial(check_result_size, shape.channels, params)
    regions = receive_regions(boxes, shape.images, float64, check_count, rotated=True)
    return pool(_backend_for, (input,), (maps,), regions, params)


@helper_operator
def roi_align_rotated_backward(
    grad: Like[ArrayT],
    boxes: ArrayLike,
    input_shape: Sequence[int],
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = True,
    *,
    layout: str = "NCHW",
) -> ArrayT:
    """The gradient by the input, as `roi_align_backward` is that of `roi_align`."""
    options = input_shape, spatial_scale, sampling_ratio, aligned, layout
    bins, regions, shape, params = receive_gradient(grad, boxes, *options, rotated=True)
    return scatter(_backend_for, grad, bins, regions, (shape,), (bins.dtype,), params)[0]


@helper_operator
def join_rotated_regions(boxes: Sequence[ArrayT], images: int, wide: bool) -> ArrayT:
    """Each image's boxes as one table, in float64 if `wide`."""
    regions = receive_regions(boxes, images, wide, check_region_count, rotated=True)
    return deliver(regions.data, (regions,))
