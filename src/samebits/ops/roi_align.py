"""RoIAlign, on one map or a pyramid, and its gradient."""

import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from samebits.ops.entry import operator
from samebits.ops.operands import FLOATS, Array, Operand, backend_for, deliver, receive, tracks_gradient
from samebits.ops.options import flag, remembered, whole_number
from samebits.ops.pooling import (
    NHWC,
    Pooling,
    Shape,
    axes_of,
    bin_counts,
    check_result_size,
    checked_pooling,
    checked_shape,
)
from samebits.ops.pyramid import checked_levels
from samebits.ops.regions import receive_regions

Layout = Literal["NCHW", "NHWC"]


@operator
def roi_align(
    input: Array,
    boxes: Array,
    output_size: int | tuple[int, int],
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
    *,
    layout: Layout = "NCHW",
    validate: bool = False,
) -> Array:
    """Cut each region into bins, and average bilinear samples of the map in each.

    For finite float32 and float64 input, the result and its gradient are those of
    `torchvision.ops.roi_align` on the CPU, on every device and in both layouts. Boxes get no gradient.

    A region is bad if its scaled corners or sides are not finite, its image does not exist, or it needs
    over 4,096 samples along a bin's side. It gives a row of NaN and no gradient.

    Args:
        input: (N, C, H, W) floats, with any strides. The arithmetic is float64 for float64, else float32.
        boxes: (K, 5) rows of image, x1, y1, x2, y2; or (K, 4), all in image 0; or a list with an (L, 4) for
            each image. They are converted to the type of the arithmetic.
        output_size: bins per region, as (PH, PW) or one number for both.
        spatial_scale: what to multiply box coordinates by, to get the map's.
        sampling_ratio: samples along a bin's side. 0 or less means the side's length, rounded up.
        aligned: shift regions by -0.5 pixel, so that pixel centres lie at halves. If false, a side is at
            least one pixel long.
        layout: "NHWC" takes (N, H, W, C) and returns (K, PH, PW, C).
        validate: raise `ValueError` for a bad region. On a GPU this waits for the device.

    Returns:
        (K, C, PH, PW), contiguous, in the type and on the device of `input`.

    >>> roi_align([[[[0.0, 1.0], [2.0, 3.0]]]], [[0, 0, 0, 2, 2]], (1, 2), aligned=True)
    array([[[[1., 2.]]]])
    """
    maps = receive("input", input, FLOATS)
    pooling = checked_pooling(
        output_size, spatial_scale, sampling_ratio, aligned, layout, maps.dtype == "float64"
    )
    return _pool_checked((input,), (maps,), boxes, pooling, validate)


@operator
def multiscale_roi_align(
    features: Sequence[Array],
    boxes: Array,
    output_size: int | tuple[int, int],
    scales: Sequence[float],
    sampling_ratio: int = -1,
    aligned: bool = False,
    *,
    canonical_scale: float = 224,
    canonical_level: int = 4,
    layout: Layout = "NCHW",
    validate: bool = False,
) -> Array:
    """`roi_align` on a feature pyramid, where each box takes the map that suits its area.

    The first map is at level -log2 of its scale, and each later one a level higher. By default a box moves
    up from level 2 at the areas 12543.98, 50175.93 and 200703.67, where torchvision's CPU code moves it.

    Args:
        features: the maps, finest first, with the same N and C. All are float64, or none is.
        scales: the `spatial_scale` of each map.
        canonical_scale, canonical_level: a square of this side belongs to this level.

    The other arguments are those of `roi_align`. The result has the type of the first map.

    >>> fine, coarse = [[[[1.0] * 8] * 8]], [[[[2.0] * 4] * 4]]
    >>> boxes = [[0, 0, 100, 100], [0, 0, 240, 240]]
    >>> multiscale_roi_align([fine, coarse], boxes, 1, [1 / 32, 1 / 64], canonical_level=6).ravel()
    array([1., 2.])
    """
    if not isinstance(features, (list, tuple)):
        raise TypeError(f"features must be a list of maps, got {type(features).__name__}")
    if not features:
        raise ValueError("features must hold at least one map, got none")
    maps = tuple(receive(f"features[{level}]", value, FLOATS) for level, value in enumerate(features))
    wide = maps[0].dtype == "float64"
    if any((other.dtype == "float64") != wide for other in maps):
        raise TypeError(
            f"all features or none must be float64, got {', '.join(other.dtype for other in maps)}"
        )
    pooling = pyramid_pooling(
        len(maps),
        wide,
        output_size,
        scales,
        sampling_ratio,
        aligned,
        canonical_scale,
        canonical_level,
        layout,
    )
    return _pool_checked(features, maps, boxes, pooling, validate)


@operator
def roi_align_backward(
    grad: Array,
    boxes: Array,
    input_shape: Sequence[int],
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
    *,
    layout: Layout = "NCHW",
) -> Array:
    """The gradient of `roi_align` by its input, for use without autograd.

    Each pixel adds its shares in one order: region, bin row, bin column, sample row, sample column.

    Args:
        grad: the gradient by the result of `roi_align`, and of its shape.
        input_shape: the shape of the input, in the order that `layout` names.

    The other arguments are those of `roi_align`. The result is contiguous and has the type of `grad`.

    >>> roi_align_backward([[[[8.0]]]], [[0, 0, 0, 2, 1]], (1, 1, 2, 2), aligned=True)
    array([[[[4., 4.],
             [0., 0.]]]])
    """
    bins = receive("grad", grad, FLOATS)
    wide, found = bins.dtype == "float64", bins.data.shape
    shape, size = _backward_sizes(found, input_shape, layout)
    pooling = checked_pooling(size, spatial_scale, sampling_ratio, aligned, layout, wide)
    regions = receive_regions(boxes, shape.images, wide)
    if regions.data.shape[0] != found[0]:
        raise ValueError(
            f"grad must have a row for each of the {len(regions.data)} boxes, got {tuple(found)}"
        )
    check_result_size(found[0], shape.channels, pooling)
    if tracks_gradient((grad,)):
        from samebits.torch.autograd import Spread

        return Spread.apply(pooling, regions, (shape,), (bins.dtype,), grad)[0]
    return spread(bins, regions, (shape,), (bins.dtype,), pooling)[0]


def pyramid_pooling(
    maps: int,
    wide: bool,
    bins: Any,
    scales: Any,
    sampling_ratio: Any,
    aligned: Any,
    canonical_scale: Any,
    canonical_level: Any,
    layout: Any,
) -> Pooling:
    levels = checked_levels(scales, maps, canonical_scale, canonical_level, wide)
    return checked_pooling(bins, 1, sampling_ratio, aligned, layout, wide)._replace(levels=levels)


def pool(maps: tuple[Operand, ...], regions: Operand, pooling: Pooling) -> Array:
    operands = *maps, regions
    result = backend_for(operands).roi_align([level.data for level in maps], regions.data, pooling)
    return deliver(result, operands, maps[0].dtype)


def spread(
    bins: Operand, regions: Operand, shapes: Sequence[Shape], dtypes: Sequence[str], pooling: Pooling
) -> list[Array]:
    """The gradient of `pool` by each map."""
    operands = bins, regions
    results = backend_for(operands).roi_align_backward(bins.data, regions.data, shapes, dtypes, pooling)
    return [deliver(result, operands, dtype) for result, dtype in zip(results, dtypes, strict=True)]


@remembered
def _backward_sizes(found: tuple[int, ...], input_shape: Any, layout: Any) -> tuple[Shape, tuple[int, int]]:
    """The maps' shape, and the bins of a gradient whose shape is `found`."""
    if not isinstance(input_shape, (tuple, list)):
        raise TypeError(f"input_shape must be a tuple, got {type(input_shape).__name__}")
    axes = axes_of(layout)
    shape = checked_shape(
        "input_shape", tuple(whole_number("input_shape", size) for size in input_shape), axes
    )
    if len(found) != 4 or found[axes[3]] != shape.channels:
        due = f"PH, PW, {shape.channels}" if axes == NHWC else f"{shape.channels}, PH, PW"
        raise ValueError(f"grad must have shape (K, {due}), got {tuple(found)}")
    return shape, bin_counts("the bins of grad", (found[axes[1]], found[axes[2]]))


def _pool_checked(
    features: Sequence[Array], maps: tuple[Operand, ...], boxes: Array, pooling: Pooling, validate: Any
) -> Array:
    first = checked_shape(maps[0].name, maps[0].data.shape, pooling.axes)
    shapes = [first]
    for level in maps[1:]:
        shapes.append(checked_shape(level.name, level.data.shape, pooling.axes))
        if (shapes[-1].images, shapes[-1].channels) != (first.images, first.channels):
            raise ValueError(
                f"{maps[0].name} and {level.name} must have the same images and channels, "
                f"got {tuple(maps[0].data.shape)} and {tuple(level.data.shape)}"
            )
    regions = receive_regions(boxes, first.images, pooling.wide)
    check_result_size(regions.data.shape[0], first.channels, pooling)
    if flag("validate", validate):
        _refuse_bad_regions(maps, regions, first.images, pooling)
    if tracks_gradient(features):
        from samebits.torch.autograd import Pool

        return Pool.apply(pooling, regions, shapes, maps, *features)
    return pool(maps, regions, pooling)


def _refuse_bad_regions(maps: tuple[Operand, ...], regions: Operand, images: int, pooling: Pooling) -> None:
    """On a map of zeros only bad regions give NaN, so the kernels themselves say which those are."""
    backend, size = backend_for((*maps, regions)), (images, 1, 1, 1)
    zeros = np.zeros(size, np.float32) if regions.gpu is None else maps[0].data.new_zeros(size)
    probe = backend.roi_align(
        [zeros] * len(maps), regions.data, pooling._replace(ratio=min(pooling.ratio, 1))
    )
    rows = [row for row, value in enumerate(probe[:, 0, 0, 0].tolist()) if math.isnan(value)]
    if not rows:
        return
    box = regions.data[rows[0]].tolist()
    if not -1 < (box[0] if len(box) == 5 else 0) < images:
        cause = f"its image is not one of the {images} in the batch"
    elif not all(map(math.isfinite, box)):
        cause = "a coordinate is not finite"
    else:
        cause = "it overflows when scaled" + (
            "" if pooling.ratio else ", or needs over 4,096 samples along a bin's side"
        )
    raise ValueError(f"boxes row {rows[0]} is bad, as {cause}: got {box} ({len(rows):,} bad in all)")
