"""The gradients of sampling. Resizing is linear, so it and its backward pass are each other's gradient."""

from typing import Any

from samebits.core.gradient import Form, Gradient


def _by_image(ops: Any, _wanted: Any, grad: Any, /, input: Form, **options: Any) -> list[Any]:
    return [ops.interpolate_backward(grad, tuple(input.shape[2:]), **options)]


def _by_grad(ops: Any, _wanted: Any, image: Any, /, grad: Form, input_size: Any, **options: Any) -> list[Any]:
    return [ops.interpolate(image, **options)]


def _by_image_and_grid(
    ops: Any,
    wanted: Any,
    grad: Any,
    /,
    input: Any,
    grid: Any,
    mode: str,
    padding_mode: str,
    align_corners: bool | None,
) -> list[Any]:
    found = ops.grid_sample_backward(grad, input, grid, mode, padding_mode, align_corners, *wanted)
    return [found[0] if wanted[0] else None, found[1] if wanted[1] else None]


INTERPOLATE = Gradient(("input",), _by_image, linear=True)
INTERPOLATE_BACKWARD = Gradient(("grad",), _by_grad, linear=True)
GRID_SAMPLE = Gradient(("input", "grid"), _by_image_and_grid, copies=False)
