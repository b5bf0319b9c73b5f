"""RoIAlign is linear, so it and its backward pass are each other's gradient, to any order."""

from collections.abc import Sequence
from typing import Any

from samebits.core.gradient import Form, Gradient


def _like_the_maps(grad: Any, maps: Sequence[Form], layout: str) -> tuple[Any, tuple[int, ...], str]:
    """What to ask for: `grad`, the maps' sizes in a row, and the layout.

    A gradient laid out like its tensor is quicker to make, and need not be copied.
    """
    sizes: tuple[int, ...] = ()
    if layout == "NCHW" and maps[0].channels_last:  # the finest map, which outweighs the rest
        for (images, channels, height, width), _, _ in maps:
            sizes += images, height, width, channels
        return grad.permute(0, 2, 3, 1), sizes, "NHWC"
    for each in maps:
        sizes += tuple(each.shape)
    return grad, sizes, layout


def _by_features(
    ops: Any,
    _wanted: Any,
    grad: Any,
    /,
    features: Sequence[Form],
    layout: str,
    output_size: Any = None,
    validate: bool = False,
    **sampling: Any,
) -> Any:
    grad, sizes, order = _like_the_maps(grad, features, layout)
    dtypes = " ".join([each.dtype for each in features])
    results = ops.multiscale_roi_align_backward(grad, shapes=sizes, dtypes=dtypes, layout=order, **sampling)
    return [results if order == layout else [each.permute(0, 3, 1, 2) for each in results]]


def _bins(grad: Form, layout: str) -> tuple[int, ...]:
    return grad.shape[1:3] if layout == "NHWC" else grad.shape[2:]


def _by_pyramid_grad(
    ops: Any, _wanted: Any, maps: Any, /, grad: Form, shapes: Any = None, dtypes: str = "", **sampling: Any
) -> Any:
    return [
        ops.multiscale_roi_align(
            maps, output_size=_bins(grad, sampling["layout"]), validate=False, **sampling
        )
    ]


def gradients_of(name: str) -> tuple[Gradient, Gradient]:
    """Those of the operator `name`, which pools one map, and of its backward pass."""

    def by_input(
        ops: Any,
        _wanted: Any,
        grad: Any,
        /,
        input: Form,
        layout: str,
        output_size: Any,
        validate: bool = False,
        **sampling: Any,
    ) -> Any:
        grad, sizes, order = _like_the_maps(grad, [input], layout)
        result = getattr(ops, f"{name}_backward")(grad, input_shape=sizes, layout=order, **sampling)
        return [result if order == layout else result.permute(0, 3, 1, 2)]

    def by_grad(ops: Any, _wanted: Any, maps: Any, /, grad: Form, input_shape: Any, **sampling: Any) -> Any:
        return [getattr(ops, name)(maps, output_size=_bins(grad, sampling["layout"]), **sampling)]

    return Gradient(("input",), by_input, linear=True), Gradient(("grad",), by_grad, linear=True)


ROI_ALIGN, ROI_ALIGN_BACKWARD = gradients_of("roi_align")
MULTISCALE_ROI_ALIGN = Gradient(("features",), _by_features, linear=True, replays=True)
MULTISCALE_ROI_ALIGN_BACKWARD = Gradient(("grad",), _by_pyramid_grad, linear=True)
