"""RoIAlign, on one map or a pyramid, and its gradient."""

import functools
import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from samebits.core.arrays import FLOATS, ArrayLike, ArrayT, Like
from samebits.core.operands import Operand, deliver, receive
from samebits.core.options import flag
from samebits.ops.roi_align.dispatch import pool, scatter
from samebits.ops.roi_align.params import (
    RoiAlignParams,
    check_region_count,
    check_result_size,
    checked_shape,
    pyramid_shapes,
    roi_align_params,
)
from samebits.ops.roi_align.pyramid import pyramid_params
from samebits.ops.roi_align.regions import receive_gradient, receive_regions
from samebits.runtime.backends import backends_of
from samebits.runtime.entry import helper_operator, operator, replayed

Layout = Literal["NCHW", "NHWC"]

_backend_for = backends_of("samebits.ops.roi_align")


@operator
@replayed
def roi_align(
    input: Like[ArrayT],
    boxes: ArrayLike,
    output_size: int | tuple[int, int],
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
    *,
    layout: Layout = "NCHW",
    validate: bool = False,
) -> ArrayT:
    """Cut each region into bins, and average bilinear samples of the map in each.

    For finite float32 and float64 input, the result and its gradient are those of
    `torchvision.ops.roi_align` on the CPU, on every device and in both layouts. Boxes get no gradient.

    A region is bad if its scaled corners or sides are not finite, its image does not exist, or it needs
    over 4,096 samples along a bin's side. It gives a row of NaN and no gradient.

    Args:
        input: (N, C, H, W) floats, with any strides, so a channels-last tensor is read in place. The
            arithmetic is float64 for float64, else float32.
        boxes: (K, 5) rows of image, x1, y1, x2, y2; or (K, 4), all in image 0; or a list with an (L, 4) for
            each image. They are converted to the type of the arithmetic.
        output_size: bins per region, as (PH, PW) or one number for both.
        spatial_scale: what to multiply box coordinates by, to get the map's.
        sampling_ratio: samples along a bin's side. 0 or less means the side's length, rounded up.
        aligned: shift regions by -0.5 pixel, so that pixel centres lie at halves. If false, a side is at
            least one pixel long.
        layout: "NHWC" takes (N, H, W, C) and returns (K, PH, PW, C). It is the faster one on a GPU.
        validate: raise `ValueError` for a bad region, naming its row. On a GPU this waits for the device.

    Returns:
        (K, C, PH, PW), contiguous, in the type of `input`. PyTorch can differentiate it by `input`, to any
        order. Autocast and `torch.use_deterministic_algorithms` change nothing.

    H and W are from 1 to 2^20, C is at most 2^20, and N 2^24. PH, PW and `sampling_ratio` are at most 4,096,
    and K x PH x PW 2^30. `input` and the result each hold at most 2^35 values.

    >>> roi_align([[[[0.0, 1.0], [2.0, 3.0]]]], [[0, 0, 0, 2, 2]], (1, 2), aligned=True)
    array([[[[1., 2.]]]])
    """
    maps = receive("input", input, FLOATS)
    params = roi_align_params(
        output_size, spatial_scale, sampling_ratio, aligned, layout, maps.dtype == "float64"
    )
    return pool(_backend_for, (input,), (maps,), _checked_regions((maps,), boxes, params, validate), params)


@operator
def multiscale_roi_align(
    features: Sequence[Like[ArrayT]],
    boxes: ArrayLike,
    output_size: int | tuple[int, int],
    scales: Sequence[float],
    sampling_ratio: int = -1,
    aligned: bool = False,
    *,
    canonical_scale: float = 224,
    canonical_level: int = 4,
    layout: Layout = "NCHW",
    validate: bool = False,
) -> ArrayT:
    """`roi_align` on a feature pyramid, where each box takes the map that suits its area.

    The first map is at level -log2 of its scale, and each later one a level higher. By default a box moves
    up from level 2 at the areas 12543.98, 50175.93 and 200703.67, where torchvision's CPU code moves it.

    Args:
        features: the maps, finest first, with the same N and C. All are float64, or none is.
        scales: the `spatial_scale` of each map.
        canonical_scale, canonical_level: a square of this side belongs to this level.

    The other arguments are those of `roi_align`. The result has a row for each box, in order, and the type
    of the first map. Its gradient comes through PyTorch.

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
    float64 = maps[0].dtype == "float64"
    if any((other.dtype == "float64") != float64 for other in maps):
        raise TypeError(
            f"all features or none must be float64, got {', '.join(other.dtype for other in maps)}"
        )
    params = pyramid_params(
        len(maps),
        float64,
        output_size,
        scales,
        sampling_ratio,
        aligned,
        canonical_scale,
        canonical_level,
        layout,
    )
    return pool(_backend_for, features, maps, _checked_regions(maps, boxes, params, validate), params)


@operator
@replayed
def roi_align_backward(
    grad: Like[ArrayT],
    boxes: ArrayLike,
    input_shape: Sequence[int],
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
    *,
    layout: Layout = "NCHW",
) -> ArrayT:
    """The gradient of `roi_align` by its input, for use without autograd.

    Each pixel adds its contributions in one order: region, bin row, bin column, sample row, sample column.

    Args:
        grad: the gradient by the result of `roi_align`, and of its shape.
        input_shape: the shape of the input, in the order that `layout` names.

    The other arguments are those of `roi_align`. The result is contiguous and has the type of `grad`.
    Scratch memory stays within 64 MB plus a float32 copy of the input and of the output. Boxes that come
    as a list are first joined into one table.

    >>> roi_align_backward([[[[8.0]]]], [[0, 0, 0, 2, 1]], (1, 1, 2, 2), aligned=True)
    array([[[[4., 4.],
             [0., 0.]]]])
    """
    options = input_shape, spatial_scale, sampling_ratio, aligned, layout
    bins, regions, shape, params = receive_gradient(grad, boxes, *options)
    return scatter(_backend_for, grad, bins, regions, (shape,), (bins.dtype,), params)[0]


@helper_operator
def multiscale_roi_align_backward(
    grad: Like[ArrayT], boxes: ArrayLike, shapes: Sequence[int], dtypes: str, **options: Any
) -> Sequence[ArrayT]:
    """The gradient by each map. `shapes` has four sizes for each, and `dtypes` a name."""
    bins, names = receive("grad", grad, FLOATS), dtypes.split()
    found = bins.data.shape
    size = found[1:3] if options["layout"] == "NHWC" else found[2:]
    params = pyramid_params(len(names), names[0] == "float64", tuple(size), **options)
    if len(shapes) != 4 * len(names):
        raise ValueError(f"shapes must have four sizes for each of the {len(names)} maps, got {shapes}")
    maps = pyramid_shapes(tuple(shapes), params.axes)
    check_count = functools.partial(check_result_size, maps[0].channels, params)
    regions = receive_regions(boxes, maps[0].images, params.float64, check_count)
    if {found} != {params.result_shape(regions.data.shape[0], each.channels) for each in maps}:
        raise ValueError(f"grad must have a row for each box, and the maps' channels, got {tuple(found)}")
    return scatter(_backend_for, grad, bins, regions, maps, names, params)


@helper_operator
def join_regions(boxes: Sequence[ArrayT], images: int, wide: bool) -> ArrayT:
    """Each image's boxes as one table, in float64 if `wide`."""
    regions = receive_regions(boxes, images, wide, check_region_count)
    return deliver(regions.data, (regions,))


def _checked_regions(
    maps: tuple[Operand, ...], boxes: ArrayLike, params: RoiAlignParams, validate: Any
) -> Operand:
    """Also checks the maps' shapes."""
    first = checked_shape(maps[0].name, maps[0].data.shape, params.axes)
    for level in maps[1:]:
        shape = checked_shape(level.name, level.data.shape, params.axes)
        if (shape.images, shape.channels) != (first.images, first.channels):
            raise ValueError(
                f"{maps[0].name} and {level.name} must have the same images and channels, "
                f"got {tuple(maps[0].data.shape)} and {tuple(level.data.shape)}"
            )
    check_count = functools.partial(check_result_size, first.channels, params)
    regions = receive_regions(boxes, first.images, params.float64, check_count)
    if flag("validate", validate):
        _refuse_bad_regions(maps, regions, first.images, params)
    return regions


def _refuse_bad_regions(
    maps: tuple[Operand, ...], regions: Operand, images: int, params: RoiAlignParams
) -> None:
    """On a map of zeros only bad regions give NaN, so the kernels themselves say which those are."""
    backend, size = _backend_for((*maps, regions)), (images, 1, 1, 1)
    zeros = np.zeros(size, np.float32) if regions.gpu is None else maps[0].data.new_zeros(size)
    probe = backend.roi_align([zeros] * len(maps), regions.data, params._replace(ratio=min(params.ratio, 1)))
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
            "" if params.ratio else ", or needs over 4,096 samples along a bin's side"
        )
    raise ValueError(f"boxes row {rows[0]} is bad, as {cause}: got {box} ({len(rows):,} bad in all)")
