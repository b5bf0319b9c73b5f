"""The checks and the arithmetic on shapes that layers share."""

import math
from collections.abc import Sequence
from typing import Any

from samebits.core.options import integer

MAX_VALUES = 2**35  # of any array
MAX_LENGTH = 2**31 - 2**16  # of whatever a kernel counts in 32 bits, with room for a tile past the end
MAX_SIDE = 2**22  # of an image, a kernel, a stride or a padding: a float32 holds halves of these

Shape = tuple[int, ...]
Pair = tuple[int, int]


def pair(name: str, value: Any) -> Pair:
    """From one integer for both axes, or from one for each."""
    if type(value) is int:
        return value, value
    if type(value) is tuple and len(value) == 2 and type(value[0]) is type(value[1]) is int:
        return value
    values = value if isinstance(value, (tuple, list)) else [value]
    if len(values) not in (1, 2):
        raise ValueError(f"{name} must be one integer or two, got {len(values)}")
    return integer(name, values[0]), integer(name, values[-1])


def check_range(name: str, values: Sequence[int], least: int) -> None:
    if min(values) < least or max(values) > MAX_SIDE:
        raise ValueError(f"{name} must be from {least} to {MAX_SIDE:,}, got {tuple(values)}")


def check_size(name: str, shape: Sequence[int]) -> None:
    if math.prod(max(size, 1) for size in shape) > MAX_VALUES:
        raise ValueError(f"{name} must have at most {MAX_VALUES:,} values, got shape {tuple(shape)}")


def check_length(what: str, length: int) -> None:
    if length > MAX_LENGTH:
        raise ValueError(f"{what} must be at most {MAX_LENGTH:,}, got {length:,}")


def check_image(name: str, shape: Shape) -> None:
    """An (N, C, H, W) one, which may lack images or channels but not pixels."""
    check_range(f"the height and width of {name}", shape[2:], 1)
    check_size(name, shape)
    check_length(f"the number of pixels in {name}", shape[0] * shape[2] * shape[3])
    check_length(f"the number of channels in {name}", shape[1])


def image_shape(shape: Shape) -> Shape:
    if len(shape) != 4:
        raise ValueError(f"input must have shape (N, C, H, W), got {tuple(shape)}")
    check_image("input", shape)
    return tuple(shape)


def axis_of(dim: int, dimensions: int, name: str = "dim") -> int:
    """An array of no dimensions counts as a row of one value, as in PyTorch."""
    count = max(dimensions, 1)
    if not -count <= dim < count:
        raise ValueError(f"{name} must be from {-count} to {count - 1}, got {dim}")
    return dim % count


def is_channels_last(shape: Shape, strides: Shape) -> bool:
    """Whether an (N, C, H, W) image has its channels closer together than its pixels. A crop may, too."""
    pixel_strides = [abs(strides[axis]) for axis in (2, 3) if shape[axis] > 1]
    return shape[1] > 1 and bool(pixel_strides) and 0 < abs(strides[1]) < min(pixel_strides)


def broadcast_strides(shape: Shape, strides: Shape, dimensions: int) -> Shape:
    own = [stride if size > 1 else 0 for size, stride in zip(shape, strides, strict=True)]
    return (0,) * (dimensions - len(shape)) + tuple(own)


def broadcast_shape(*shapes: Shape) -> Shape | None:
    """None if they do not go together."""
    dimensions = max(map(len, shapes))
    columns = zip(*((1,) * (dimensions - len(shape)) + tuple(shape) for shape in shapes), strict=True)
    sizes = [set(column) - {1} or {1} for column in columns]
    return None if any(len(each) > 1 for each in sizes) else tuple(each.pop() for each in sizes)


def merged_axes(shape: Shape, *strides: Shape) -> list[tuple[int, ...]]:
    """The fewest axes that walk some arrays of one shape in the same order: each a size, then its strides."""
    axes: list[tuple[int, ...]] = []
    for size, *steps in zip(shape, *strides, strict=True):
        if axes and list(axes[-1][1:]) == [size * step for step in steps]:
            axes[-1] = (axes[-1][0] * size, *steps)
        elif size != 1:
            axes.append((size, *steps))
    return axes


def span(shape: Sequence[int], strides: Sequence[int]) -> int:
    """The distance from an array's first value to its last."""
    return sum(max(size - 1, 0) * abs(stride) for size, stride in zip(shape, strides, strict=True))
