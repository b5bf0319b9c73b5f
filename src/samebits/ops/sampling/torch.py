"""Sampling in `torch.ops.samebits`."""

from collections.abc import Callable
from typing import Any

from torch import Tensor, sym_int

from samebits.runtime.bindings import Binding, shape_of


def _fake_interpolate(input: Tensor, size: Any, scale_factor: Any, *_: Any) -> Tensor:
    shape = shape_of("input", input, 4)
    sides = size or [sym_int(side * factor) for side, factor in zip(shape[2:], scale_factor, strict=True)]
    return input.new_empty(*shape[:2], *sides)


def _traced_interpolate(call: Callable[..., Tensor], **arguments: Any) -> Tensor:
    for name in "size", "scale_factor":
        if arguments[name] is not None and not isinstance(arguments[name], (tuple, list)):
            arguments[name] = [arguments[name]] * 2
    return call(**arguments)


def _fake_grid_sample(input: Tensor, grid: Tensor, *_: Any) -> Tensor:
    return input.new_empty(*shape_of("input", input, 4)[:2], *shape_of("grid", grid, 4)[1:3])


def _fake_interpolate_backward(grad: Tensor, input_size: Any, *_: Any) -> Tensor:
    return grad.new_empty(*grad.shape[:2], *input_size)


def _fake_grid_sample_backward(
    _grad: Tensor, input: Tensor, grid: Tensor, *options: Any
) -> tuple[Tensor, ...]:
    return tuple(
        each.new_empty(each.shape[0] if wanted else 0, *each.shape[1:])
        for each, wanted in zip((input, grid), options[-2:], strict=True)
    )


BINDINGS = {
    "interpolate": Binding(_fake_interpolate, _traced_interpolate),
    "grid_sample": Binding(_fake_grid_sample),
    "interpolate_backward": Binding(_fake_interpolate_backward),
    "grid_sample_backward": Binding(_fake_grid_sample_backward),
}
