"""The shapes and options of sampling, checked and in the form that both back ends take."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

from samebits.core.options import finite_number, flag, integer, remembered, rounded
from samebits.core.planning import planned
from samebits.ops.layers.params import MAX_SIDE, Shape, check_image, check_length, check_range, image_shape

TAPS = {"nearest": 1, "nearest-exact": 1, "bilinear": 2, "bicubic": 4}
GRID_MODES = "bilinear", "nearest"
PADDING_MODES = "zeros", "border", "reflection"

# Both decide bits of `grid_sample`'s gradients.
PIECE = 32  # the samples of a cell that go through one chain
LANES = 8  # among which a sample's channels are shared out


class Resizing(NamedTuple):
    """One axis. Output `o` lies at `(o + half) * scale - half`, and reads pixels nearer than `support`."""

    size: int
    outputs: int
    taps: int  # at most
    scale: float
    half: float
    support: float
    shrink: float  # what a distance is multiplied by


@dataclass(frozen=True, eq=False)  # hashed by identity, which is quick
class InterpolateParams:
    x_shape: Shape
    shape: Shape
    height: Resizing
    width: Resizing
    order: int  # the taps of its filter: 1, 2 or 4
    antialias: bool


@dataclass(frozen=True, eq=False)
class GridParams:
    x_shape: Shape
    shape: Shape
    is_nearest: bool
    padding: int  # its place in `PADDING_MODES`
    align_corners: bool


def for_both_axes(name: str, value: Any) -> Any:
    """As a tuple that can be hashed, or None."""
    if value is None:
        return None
    values = value if isinstance(value, (tuple, list)) else (value, value)
    if len(values) != 2:
        raise ValueError(f"{name} must be one number or two, got {len(values)}")
    check, usual = (integer, int) if name == "size" else (finite_number, float)
    return tuple([each if type(each) is usual else check(name, each) for each in values])


def _chosen(name: str, value: Any, known: Any) -> str:
    if not isinstance(value, str) or value not in known:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, known))}, got {value!r}")
    return value


def _optional_flag(name: str, value: Any) -> bool:
    return value is not None and flag(name, value)


@remembered
def interpolate_options(
    mode: Any, align_corners: Any, recompute: Any, antialias: Any
) -> tuple[str, bool, bool, bool]:
    if TAPS[_chosen("mode", mode, TAPS)] == 1 and (align_corners is not None or flag("antialias", antialias)):
        raise ValueError(
            f"align_corners and antialias go only with 'bilinear' and 'bicubic', got mode={mode!r}"
        )
    aligned = _optional_flag("align_corners", align_corners)
    recomputed = _optional_flag("recompute_scale_factor", recompute)
    return mode, aligned, recomputed, flag("antialias", antialias)


@planned
def interpolate_params(
    shape: Shape,
    size: Shape | None,
    factors: tuple[float, ...] | None,
    options: tuple[str, bool, bool, bool],
    float64: bool,
) -> InterpolateParams:
    shape, (mode, aligned, recompute, antialias) = image_shape(shape), options
    if (size is None) == (factors is None) or (size is not None and recompute):
        raise ValueError("give either size, or scale_factor with or without recompute_scale_factor")
    if factors is not None:
        if not all(1 <= side * factor <= MAX_SIDE for side, factor in zip(shape[2:], factors, strict=True)):
            raise ValueError(
                f"scale_factor must leave from 1 to {MAX_SIDE:,} pixels of {shape[2:]}, got {factors}"
            )
        size = tuple(math.floor(side * factor) for side, factor in zip(shape[2:], factors, strict=True))
    assert size is not None
    check_range("size", size, 1)
    check_image("the result", result := (*shape[:2], *size))
    axes = []
    for axis, (side, outputs) in enumerate(zip(shape[2:], size, strict=True)):
        scale = side / outputs if factors is None or recompute else 1 / factors[axis]
        if aligned:
            scale = (side - 1) / (outputs - 1) if outputs > 1 else 0
        if side == outputs and (antialias or mode == "bilinear"):
            scale = 1
        (scale,) = rounded((scale,), float64 and TAPS[mode] > 1)
        stretch = max(scale, 1) if antialias else 1
        support = stretch * TAPS[mode] / 2
        half = 0 if mode == "nearest" or (aligned and not antialias) else 0.5
        taps = min(math.ceil(2 * support) + 1, side) if antialias else TAPS[mode]
        axes.append(
            Resizing(side, outputs, taps, scale, float(half), support, *rounded((1 / stretch,), float64))
        )
    check_image("the input at its new width", (*shape[:3], size[1]))
    return InterpolateParams(shape, result, axes[0], axes[1], TAPS[mode], antialias)


@remembered
def grid_options(mode: Any, padding_mode: Any, align_corners: Any) -> tuple[bool, int, bool]:
    padding = PADDING_MODES.index(_chosen("padding_mode", padding_mode, PADDING_MODES))
    return (
        _chosen("mode", mode, GRID_MODES) == "nearest",
        padding,
        _optional_flag("align_corners", align_corners),
    )


@planned
def grid_params(shape: Shape, grid: Shape, options: tuple[bool, int, bool]) -> GridParams:
    shape, grid = image_shape(shape), tuple(grid)
    if len(grid) != 4 or (grid[0], grid[3]) != (shape[0], 2):
        raise ValueError(
            f"grid must have shape ({shape[0]}, H, W, 2) to go with input of shape {shape}, got {grid}"
        )
    check_image("the result", (*shape[:2], max(grid[1], 1), max(grid[2], 1)))
    return GridParams(shape, (*shape[:2], *grid[1:3]), *options)


def check_grad(shape: Shape, params: InterpolateParams | GridParams) -> None:
    if shape != params.shape:
        raise ValueError(f"grad must have the result's shape {params.shape}, got {tuple(shape)}")


def cells_of(params: GridParams) -> int:
    """In each image. A cell is the square between four pixels, of which at least one is in the image."""
    images, _, height, width = params.x_shape
    cells = (height + 1) * (width + 1)
    check_length("the number of pixels in input, with one more row and column,", images * cells)
    return cells
