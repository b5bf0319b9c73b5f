"""RoIAlign's two directions on validated arguments. One map is a pyramid of one level.

`backends` picks the back end of the family that calls, upright or rotated.
"""

import functools
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

from samebits.core.operands import Operand, deliver, given, receive, tracks_gradient
from samebits.ops.roi_align import gradient
from samebits.ops.roi_align.params import RoiAlignParams, Shape, axes_of, pyramid_shapes
from samebits.runtime.entry import differentiable

Backends = Callable[[tuple[Operand, ...]], ModuleType]


def pool(
    backends: Backends,
    features: Sequence[Any],
    maps: tuple[Operand, ...],
    regions: Operand,
    params: RoiAlignParams,
) -> Any:
    """`maps` were made of `features`."""
    if not tracks_gradient(features):
        return _pooled(backends, maps, regions, params)
    return differentiable(
        gradient.MULTISCALE_ROI_ALIGN,
        _Ops,
        functools.partial(_pooled, backends, maps, regions, params),
        features=list(map(given, features, maps)),
        boxes=regions.data,
        layout=params.layout,
        params=params,
        backends=backends,
    )


def scatter(
    backends: Backends,
    grad: Any,
    bins: Operand,
    regions: Operand,
    shapes: Sequence[Shape],
    dtypes: Sequence[str],
    params: RoiAlignParams,
) -> Any:
    """The gradient of `pool` by each map. `bins` was made of `grad`."""
    if not tracks_gradient((grad,)):
        return _scattered(backends, bins, regions, shapes, dtypes, params)
    return differentiable(
        gradient.MULTISCALE_ROI_ALIGN_BACKWARD,
        _Ops,
        functools.partial(_scattered, backends, bins, regions, shapes, dtypes, params),
        grad=grad,
        boxes=regions.data,
        layout=params.layout,
        params=params,
        backends=backends,
    )


def _pooled(backends: Backends, maps: tuple[Operand, ...], regions: Operand, params: RoiAlignParams) -> Any:
    operands = *maps, regions
    result = backends(operands).roi_align([level.data for level in maps], regions.data, params)
    return deliver(result, operands, maps[0].dtype)


def _scattered(
    backends: Backends,
    bins: Operand,
    regions: Operand,
    shapes: Sequence[Shape],
    dtypes: Sequence[str],
    params: RoiAlignParams,
) -> list[Any]:
    operands = bins, regions
    results = backends(operands).roi_align_backward(bins.data, regions.data, shapes, dtypes, params)
    return [deliver(result, operands, dtype) for result, dtype in zip(results, dtypes, strict=True)]


def _pool_op(
    features: Sequence[Any], boxes: Any, params: RoiAlignParams, backends: Backends, **_: Any
) -> Any:
    maps = tuple([receive("grad", each) for each in features])
    return pool(backends, features, maps, receive("boxes", boxes), params)


def _scatter_op(
    grad: Any,
    shapes: tuple[int, ...],
    dtypes: str,
    layout: str,
    boxes: Any,
    params: RoiAlignParams,
    backends: Backends,
) -> Any:
    if layout != params.layout:
        params = params._replace(axes=axes_of(layout))
    bins, maps = receive("grad", grad), pyramid_shapes(shapes, params.axes)
    regions = Operand("boxes", boxes, "", bins.gpu, False)  # only the back end looks at them again
    return scatter(backends, grad, bins, regions, maps, dtypes.split(), params)


class _Ops:
    multiscale_roi_align, multiscale_roi_align_backward = _pool_op, _scatter_op
