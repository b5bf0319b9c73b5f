"""Finds lines inside kernels, and adds their lanes."""

from typing import NamedTuple

import triton
import triton.language as tl

from samebits.ops.layers.lines import Lines
from samebits.runtime.cuda.indices import offset, reciprocal, split


class LineCounts(NamedTuple):
    total: int
    per_middle: int
    per_inner: int


def line_integers(lines: Lines) -> tuple[tuple[int, ...], ...]:
    """A kernel's `outer`, `middle`, `inner`, `line` and `counts`."""
    return (*lines, LineCounts(lines.total, reciprocal(lines.middle.size), reciprocal(lines.inner.size)))


@triton.jit
def locate(
    index: tl.tensor, outer: tl.tuple, middle: tl.tuple, inner: tl.tuple, counts: tl.tuple
) -> tl.tuple:
    """Each line's offset in the input, the result and the mask, and its index on the inner axis."""
    rest, third = split(index, inner.size, counts.per_inner)
    first, second = split(rest, middle.size, counts.per_middle)
    return (
        offset(first, outer.x_stride) + offset(second, middle.x_stride) + offset(third, inner.x_stride),
        offset(first, outer.y_stride) + offset(second, middle.y_stride) + offset(third, inner.y_stride),
        offset(first, outer.mask_stride)
        + offset(second, middle.mask_stride)
        + offset(third, inner.mask_stride),
        third,
    )


@triton.jit
def folded(lanes: tl.tensor) -> tl.tensor:
    """Each row's halves are added until one value is left. A sum of two has no order to get wrong."""
    for _ in tl.static_range(10):
        if lanes.shape[1] > 1:
            lanes = tl.sum(tl.reshape(lanes, (lanes.shape[0], 2, lanes.shape[1] // 2)), 1)
    return lanes + 0.0
