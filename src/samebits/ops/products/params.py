"""Checks the shapes and options of products, and brings every kind to the one form that back ends run."""

import itertools
import math
from dataclasses import dataclass
from typing import NamedTuple

from samebits.core.planning import dense_strides, planned
from samebits.ops.layers.params import (
    Pair,
    Shape,
    broadcast_shape,
    broadcast_strides,
    check_image,
    check_length,
    check_range,
    check_size,
    is_channels_last,
    merged_axes,
)

PIECE = 128  # terms in one chain of fused multiply-adds. This decides bits
MAX_PHASES = 4096  # of a transposed convolution: its two strides multiplied. Each is a product of its own


class Axis(NamedTuple):
    """A product's height or width. Tap `t` of output `o` reads pixel `origin + o * step + t * gap`."""

    outputs: int
    x_stride: int
    y_stride: int
    size: int
    taps: int = 1
    w_stride: int = 0
    origin: int = 0
    step: int = 1
    gap: int = 1

    @property
    def is_padded(self) -> bool:
        first, last = sorted([self.origin, self.origin + (self.taps - 1) * self.gap])
        return first < 0 or last + (self.outputs - 1) * self.step >= self.size


class Run(NamedTuple):
    """An axis that two or three of the arrays share. Strides count values."""

    size: int = 1
    x_stride: int = 0
    w_stride: int = 0
    y_stride: int = 0


class Product(NamedTuple):
    """Convolutions of images `x` with weights `w` into `y`, one for each index of `outer` and `group`."""

    outer: Run
    group: Run  # each has biases of its own
    images: Run
    height: Axis
    width: Axis
    channels: Run  # the terms of one tap
    filters: Run
    x_start: int = 0
    w_start: int = 0
    y_start: int = 0

    @property
    def pixels(self) -> int:
        return self.images.size * self.height.outputs * self.width.outputs

    @property
    def taps(self) -> int:
        return self.height.taps * self.width.taps

    @property
    def terms(self) -> int:
        return self.taps * self.channels.size

    @property
    def batches(self) -> int:
        return self.outer.size * self.group.size

    @property
    def is_depthwise(self) -> bool:
        return self.channels.size == self.filters.size == self.outer.size == 1 < self.group.size

    @property
    def term_stride(self) -> int | None:
        """That of the weights, if they are a plain matrix."""
        sizes = self.height.taps, self.width.taps, self.channels.size
        axes = merged_axes(sizes, (self.height.w_stride, self.width.w_stride, self.channels.w_stride))
        return None if len(axes) > 1 else axes[0][1] if axes else 1


class Layout(NamedTuple):
    products: list[Product]  # which between them write all of the result
    channels_last: bool


@dataclass(frozen=True, eq=False)  # hashed by identity, which is quick
class Convolution:
    x_shape: Shape
    w_shape: Shape
    shape: Shape
    stride: Pair
    padding: Pair  # before the first pixel
    dilation: Pair
    groups: int
    transposed: bool

    @property
    def terms(self) -> int:
        """At most, in one sum."""
        return self.x_shape[1] // self.groups * self.w_shape[2] * self.w_shape[3]

    def layout(self, x_strides: Shape, w_strides: Shape, filters_last: bool = False) -> Layout:
        channels_last = filters_last or is_channels_last(self.x_shape, x_strides)
        y_strides = dense_strides(self.shape, channels_last)
        channels, filters = self.x_shape[1] // self.groups, self.shape[1] // self.groups
        w_filter, w_channel = w_strides[1::-1] if self.transposed else w_strides[:2]
        w_group = (channels if self.transposed else filters) * w_strides[0]
        group = Run(self.groups, channels * x_strides[1], w_group, filters * y_strides[1])
        planes = Run(channels, x_strides[1], w_channel), Run(filters, 0, w_filter, y_strides[1])
        images = Run(self.shape[0], x_strides[0], 0, y_strides[0])
        phases = [self._phases(axis, x_strides[axis], w_strides[axis], y_strides[axis]) for axis in (2, 3)]
        products = []
        for (height, *above), (width, *beside) in itertools.product(*phases):
            starts = 0, above[0] + beside[0], above[1] + beside[1]
            products.append(_flattened(Product(Run(), group, images, height, width, *planes, *starts)))
        return Layout(products, channels_last)

    def _phases(self, axis: int, x_stride: int, w_stride: int, y_stride: int) -> list[tuple[Axis, int, int]]:
        """Each with its start in the weights and in the result.

        In a transposed convolution, outputs a stride apart share their taps, and so make a plain one.
        """
        size, taps, outputs = self.x_shape[axis], self.w_shape[axis], self.shape[axis]
        stride, padding, gap = self.stride[axis - 2], self.padding[axis - 2], self.dilation[axis - 2]
        if not self.transposed:
            return [(Axis(outputs, x_stride, y_stride, size, taps, w_stride, -padding, stride, gap), 0, 0)]
        skip, phases = stride // math.gcd(stride, gap), []
        first_taps = {(tap * gap - padding) % stride: tap for tap in range(min(skip, taps))}
        for phase in range(min(stride, outputs)):
            first = first_taps.get(phase, taps)
            count, origin = len(range(first, taps, skip)), (phase + padding - first * gap) // stride
            reach = count, w_stride * skip, origin, 1, -gap * skip // stride
            own = Axis(len(range(phase, outputs, stride)), x_stride, y_stride * stride, size, *reach)
            phases.append((own, first * w_stride * (count > 0), phase * y_stride))
        return phases


def _flattened(product: Product) -> Product:
    """Where each output reads one pixel, the rows of pixels become as long as the strides allow."""
    images, height, width = product.images, product.height, product.width
    if product.taps != 1 or height.is_padded or width.is_padded:
        return product
    axes = merged_axes(
        (images.size, height.outputs, width.outputs),
        (images.x_stride, height.x_stride * height.step, width.x_stride * width.step),
        (images.y_stride, height.y_stride, width.y_stride),
    )
    x_start = height.origin * height.x_stride + width.origin * width.x_stride
    return product._replace(x_start=x_start, **_pixel_axes(axes))  # type: ignore[arg-type]


def _pixel_axes(axes: list[tuple[int, ...]]) -> dict[str, Run | Axis]:
    """From up to three, each a size and its strides in `x` and `y`."""
    (count, x_stride, y_stride), height, width = [*[(1, 0, 0)] * 3, *axes][-3:]
    return {
        "images": Run(count, x_stride, 0, y_stride),
        "height": Axis(height[0], height[1], height[2], height[0]),
        "width": Axis(width[0], width[1], width[2], width[0]),
    }


@dataclass(frozen=True, eq=False)
class Multiplication:
    x_shape: Shape
    w_shape: Shape
    shape: Shape
    transposed: bool  # the last axis of `w` has the terms

    @property
    def terms(self) -> int:
        return self.x_shape[-1]

    def layout(self, x_strides: Shape, w_strides: Shape, filters_last: bool = True) -> Layout:
        x_shape, w_shape = self.x_shape, self.w_shape
        if len(x_shape) == 1:
            x_shape, x_strides = (1, *x_shape), (0, *x_strides)
        if len(w_shape) == 1:
            w_shape, w_strides = (*w_shape, 1), (*w_strides, 0)
        elif self.transposed:
            w_shape, w_strides = (*w_shape[:-2], *w_shape[:-3:-1]), (*w_strides[:-2], *w_strides[:-3:-1])
        shape = (*(broadcast_shape(x_shape[:-2], w_shape[:-2]) or ()), x_shape[-2])
        axes = merged_axes(
            shape,
            broadcast_strides(x_shape[:-1], x_strides[:-1], len(shape)),
            (*broadcast_strides(w_shape[:-2], w_strides[:-2], len(shape) - 1), 0),
            dense_strides((*shape, w_shape[-1]))[:-1],
        )
        # Rows that share their weights are the pixels of one product. The longest other axes are its batches.
        pixels = [axis for axis in axes if axis[2] == 0][-3:]
        *looped, outer, group = [Run(), Run(), *sorted(Run(*axis) for axis in axes if axis not in pixels)]
        product = Product(
            outer=outer,
            group=group,
            channels=Run(x_shape[-1], x_strides[-1], w_strides[-2]),
            filters=Run(w_shape[-1], 0, w_strides[-1], 1),
            **_pixel_axes([(size, x, y) for size, x, _, y in pixels]),  # type: ignore[arg-type]
        )
        products = []
        for index in itertools.product(*(range(run.size) for run in looped)):
            x, w, y = (sum(at * run[of] for at, run in zip(index, looped, strict=True)) for of in (1, 2, 3))
            products.append(product._replace(x_start=x, w_start=w, y_start=y))
        return Layout(products, False)


ProductParams = Convolution | Multiplication


@planned
def convolution(
    x_shape: Shape,
    w_shape: Shape,
    bias_shape: Shape | None,
    stride: Pair,
    padding: Pair | str,
    dilation: Pair,
    groups: int,
    output_padding: Pair | None,
) -> Convolution:
    """`output_padding` is None unless it is transposed."""
    x_shape, w_shape, transposed = tuple(x_shape), tuple(w_shape), output_padding is not None
    if len(x_shape) != 4:
        raise ValueError(f"input must have shape (N, C, H, W) or (C, H, W), got {x_shape}")
    if len(w_shape) != 4 or min(w_shape) < 1:
        raise ValueError(f"weight must have 4 dimensions, none of them empty, got shape {w_shape}")
    if groups < 1 or w_shape[0] % groups:
        raise ValueError(f"groups must be positive and divide the {w_shape[0]} rows of weight, got {groups}")
    channels, filters = (w_shape[0], w_shape[1] * groups) if transposed else (w_shape[1] * groups, w_shape[0])
    if x_shape[1] != channels:
        raise ValueError(
            f"input must have {channels} channels to go with weight of shape {w_shape} and groups={groups}, "
            f"got shape {x_shape}"
        )
    _check_bias(bias_shape, filters, w_shape)
    check_image("input", x_shape)
    check_size("weight", w_shape)
    check_length("the number of terms in a sum", channels // groups * w_shape[2] * w_shape[3])
    check_range("stride", stride, 1)
    check_range("dilation", dilation, 1)
    reach = [gap * (taps - 1) for gap, taps in zip(dilation, w_shape[2:], strict=True)]
    check_range("the dilated size of the kernel", [each + 1 for each in reach], 1)

    if isinstance(padding, str):
        if padding not in ("same", "valid") or (padding == "same" and stride != (1, 1)):
            raise ValueError(f"padding must be numbers, 'valid', or 'same' at a stride of 1, got {padding!r}")
        added = reach if padding == "same" else [0, 0]
    else:
        check_range("padding", padding, 0)
        added = [2 * each for each in padding]
    axes = list(zip(x_shape[2:], added, reach, stride, strict=True))
    if output_padding is None:
        sides = [(size + pad - extent - 1) // step + 1 for size, pad, extent, step in axes]
    else:
        if math.prod(stride) > MAX_PHASES:
            raise ValueError(f"the two strides must multiply to at most {MAX_PHASES:,}, got {stride}")
        if not all(0 <= output_padding[axis] < max(stride[axis], dilation[axis]) for axis in (0, 1)):
            raise ValueError(
                f"output_padding must be 0 or more, and less than stride or dilation, got {output_padding}"
            )
        sides = [(size - 1) * step - pad + extent + 1 for size, pad, extent, step in axes]
        sides = [side + extra for side, extra in zip(sides, output_padding, strict=True)]
    if min(sides) < 1:
        raise ValueError(
            f"input of shape {x_shape} is too small for weight of shape {w_shape}, "
            f"with padding={padding!r} and dilation={dilation}"
        )
    shape = (x_shape[0], filters, *sides)
    check_image("the result", shape)
    before = added[0] // 2, added[1] // 2
    return Convolution(x_shape, w_shape, shape, stride, before, dilation, groups, transposed)


@planned
def linear_map(x_shape: Shape, w_shape: Shape, bias_shape: Shape | None) -> Multiplication:
    x_shape, w_shape = tuple(x_shape), tuple(w_shape)
    if len(w_shape) not in (1, 2):
        raise ValueError(f"weight must have shape (outputs, inputs) or (inputs,), got {w_shape}")
    if x_shape[-1:] != w_shape[-1:]:
        raise ValueError(
            f"input must have shape (..., {w_shape[-1]}) to go with weight of shape {w_shape}, got {x_shape}"
        )
    _check_bias(bias_shape, math.prod(w_shape[:-1]), w_shape)
    return _multiplication(x_shape, w_shape, (*x_shape[:-1], *w_shape[:-1]), True)


@planned
def matrix_product(x_shape: Shape, w_shape: Shape, transposed: bool = False) -> Multiplication:
    x_shape, w_shape = tuple(x_shape), tuple(w_shape)
    if not x_shape or not w_shape:
        raise ValueError(f"input and other must each have a dimension, got shapes {x_shape} and {w_shape}")
    terms, *columns = w_shape[-2:][:: -1 if transposed else 1]
    batch = broadcast_shape(x_shape[:-2], w_shape[:-2])
    if x_shape[-1] != terms or batch is None:
        raise ValueError(f"input of shape {x_shape} cannot be multiplied by other of shape {w_shape}")
    return _multiplication(x_shape, w_shape, (*batch, *x_shape[-2:-1], *columns), transposed)


def _multiplication(x_shape: Shape, w_shape: Shape, shape: Shape, transposed: bool) -> Multiplication:
    for name, each in ("input", x_shape), ("the second factor", w_shape), ("the result", shape):
        check_size(name, each)
        check_length(f"each dimension of {name}", max(each, default=0))
    check_length("the number of rows in the result", math.prod(shape[: -1 if len(w_shape) > 1 else None]))
    return Multiplication(x_shape, w_shape, shape, transposed)


def _check_bias(shape: Shape | None, filters: int, w_shape: Shape) -> None:
    if shape is not None and shape != (filters,):
        raise ValueError(
            f"bias must have shape ({filters},) to go with weight of shape {w_shape}, got {tuple(shape)}"
        )
