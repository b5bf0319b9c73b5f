"""Reads a head's boxes inside kernels, whatever their strides: as clipped corners, or as given if rotated."""

from typing import NamedTuple

import torch
import triton
import triton.language as tl

from samebits.formulas import coding
from samebits.ops.heads.params import ImageSizes
from samebits.runtime.cuda.formulas import compiled
from samebits.runtime.cuda.inputs import read_coordinates, read_number
from samebits.runtime.cuda.scalars import from_bits, to_bits

_corners, _clip = map(compiled, (coding.corners, coding.clip))


class Layout(NamedTuple):
    start: int  # in the tensor
    image_stride: int
    anchor_stride: int
    class_stride: int
    coordinate_stride: int
    fmt: int


class ClipParams(NamedTuple):
    clips: int = 0
    by_image: int = 0  # 1 if the sizes are in a tensor
    image_stride: int = 0
    side_stride: int = 0
    height: int = 0  # these two are bits, for sizes that are not
    width: int = 0


class BoxSource(NamedTuple):
    """Kernels take the four as arguments, and hand them on as one tuple."""

    boxes: torch.Tensor
    sizes: torch.Tensor
    layout: Layout
    clipping: ClipParams


_NO_CLIPPING = ClipParams()


def clipping_of(sizes: ImageSizes, stand_in: torch.Tensor) -> tuple[torch.Tensor, ClipParams]:
    """`stand_in` is passed where there is no tensor of sizes, and is never read."""
    if sizes is None:
        return stand_in, _NO_CLIPPING
    if isinstance(sizes, tuple):
        return stand_in, ClipParams(1, 0, 0, 0, *to_bits(*sizes))
    return sizes, ClipParams(1, 1, *(0, *sizes.stride())[-2:])


def box_source(
    boxes: torch.Tensor, fmt: int = 0, sizes: ImageSizes = None, first_class: int = 0
) -> BoxSource:
    """`boxes` is (B, A, N) or (B, A, C, N). Columns after those of a box are ignored."""
    strides, (tensor, clipping) = boxes.stride(), clipping_of(sizes, boxes)
    class_stride = strides[2] if len(strides) == 4 else 0
    layout = Layout(first_class * class_stride, strides[0], strides[1], class_stride, strides[-1], fmt)
    return BoxSource(boxes, tensor, layout, clipping)


@triton.jit
def read_limit(
    sizes: tl.tensor,
    clipping: tl.tuple,
    images: tl.tensor,
    axis: tl.tensor,
    mask: tl.tensor,
    FLOAT64: tl.constexpr,
) -> tl.tensor:
    """The width for axis 0, and the height for axis 1."""
    fixed = tl.where(axis == 0, from_bits(clipping.width, FLOAT64), from_bits(clipping.height, FLOAT64))
    offsets = images.to(tl.int64) * clipping.image_stride + (1 - axis) * clipping.side_stride
    own = read_number(sizes + offsets, mask & (clipping.by_image != 0)).to(fixed.dtype)
    return tl.where(clipping.by_image != 0, own, fixed)


@triton.jit
def clipped(ends: tl.tuple, limit: tl.tensor, clipping: tl.tuple) -> tl.tuple:
    clips = clipping.clips != 0
    return tl.where(clips, _clip(ends[0], limit), ends[0]), tl.where(clips, _clip(ends[1], limit), ends[1])


@triton.jit
def address_of(loader: tl.tuple, anchors: tl.tensor, labels: tl.tensor) -> tl.tensor:
    """Of a box's first number, in the image that the second axis of the launch grid names."""
    boxes, _, layout, _ = loader
    first = boxes + layout.start + tl.program_id(1).to(tl.int64) * layout.image_stride
    return first + labels.to(tl.int64) * layout.class_stride + anchors.to(tl.int64) * layout.anchor_stride


@triton.jit
def read_corners(
    loader: tl.tuple, anchors: tl.tensor, labels: tl.tensor, mask: tl.tensor, FLOAT64: tl.constexpr
) -> tl.tuple:
    """(x1, x2) and (y1, y2)."""
    _, sizes, layout, clipping = loader
    image, first = tl.program_id(1), address_of(loader, anchors, labels)
    a, b, c, d = read_coordinates(first, 0, 0, layout.coordinate_stride, mask, FLOAT64)
    width = read_limit(sizes, clipping, image, 0, image >= 0, FLOAT64)
    height = read_limit(sizes, clipping, image, 1, image >= 0, FLOAT64)
    x, y = _corners(a, c, layout.fmt), _corners(b, d, layout.fmt)
    return clipped(x, width, clipping), clipped(y, height, clipping)


@triton.jit
def read_box(
    loader: tl.tuple,
    anchors: tl.tensor,
    labels: tl.tensor,
    mask: tl.tensor,
    FLOAT64: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> tl.tuple:
    """Its `COLUMNS` numbers as a head returns them."""
    if COLUMNS == 4:
        x, y = read_corners(loader, anchors, labels, mask, FLOAT64)
        box: tl.tuple = x[0], y[0], x[1], y[1]
    else:
        first, box = address_of(loader, anchors, labels), ()
        for column in tl.static_range(COLUMNS):
            number = read_number(first + column * loader[2].coordinate_stride, mask)
            box += (number.to(tl.float64 if FLOAT64 else tl.float32),)
    return box
