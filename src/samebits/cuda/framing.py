"""Reads a head's boxes inside kernels as clipped corners, whatever their format and strides."""

from typing import NamedTuple

import torch
import triton
import triton.language as tl

from samebits.cuda.formulas import coding
from samebits.cuda.inputs import read_coordinates, read_number
from samebits.cuda.scalars import from_bits, to_bits
from samebits.ops.heads import ImageSizes

_corners, _clip = coding.corners, coding.clip


class Layout(NamedTuple):
    image_step: int
    anchor_step: int
    class_step: int
    coordinate_step: int
    fmt: int


class Clipping(NamedTuple):
    clips: int = 0
    by_image: int = 0  # 1 if the sizes are in a tensor
    image_step: int = 0
    side_step: int = 0
    height: int = 0  # these two are bits, for sizes that are not
    width: int = 0


class Frame(NamedTuple):
    """Kernels take the four as arguments, and hand them on as one tuple."""

    boxes: torch.Tensor
    sizes: torch.Tensor
    layout: Layout
    clipping: Clipping


_NO_CLIPPING = Clipping()


def clipping_of(sizes: ImageSizes, stand_in: torch.Tensor) -> tuple[torch.Tensor, Clipping]:
    """`stand_in` is passed where there is no tensor of sizes, and is never read."""
    if sizes is None:
        return stand_in, _NO_CLIPPING
    if isinstance(sizes, tuple):
        return stand_in, Clipping(1, 0, 0, 0, *to_bits(*sizes))
    return sizes, Clipping(1, 1, *(0, *sizes.stride())[-2:])


def frame_of(boxes: torch.Tensor, fmt: int = 0, sizes: ImageSizes = None) -> Frame:
    """`boxes` is (B, A, 4) or (B, A, C, 4). Columns after the fourth are ignored."""
    steps, (tensor, clipping) = boxes.stride(), clipping_of(sizes, boxes)
    layout = Layout(steps[0], steps[1], steps[2] if len(steps) == 4 else 0, steps[-1], fmt)
    return Frame(boxes, tensor, layout, clipping)


@triton.jit
def read_limit(
    sizes: tl.tensor,
    clipping: tl.tuple,
    images: tl.tensor,
    axis: tl.tensor,
    mask: tl.tensor,
    WIDE: tl.constexpr,
) -> tl.tensor:
    """The width for axis 0, and the height for axis 1."""
    fixed = tl.where(axis == 0, from_bits(clipping.width, WIDE), from_bits(clipping.height, WIDE))
    offsets = images.to(tl.int64) * clipping.image_step + (1 - axis) * clipping.side_step
    own = read_number(sizes + offsets, mask & (clipping.by_image != 0)).to(fixed.dtype)
    return tl.where(clipping.by_image != 0, own, fixed)


@triton.jit
def clipped(ends: tl.tuple, limit: tl.tensor, clipping: tl.tuple) -> tl.tuple:
    clips = clipping.clips != 0
    return tl.where(clips, _clip(ends[0], limit), ends[0]), tl.where(clips, _clip(ends[1], limit), ends[1])


@triton.jit
def read_corners(
    frame: tl.tuple, anchors: tl.tensor, labels: tl.tensor, mask: tl.tensor, WIDE: tl.constexpr
) -> tl.tuple:
    """(x1, x2) and (y1, y2), in the image that the second axis of the launch grid names."""
    boxes, sizes, layout, clipping = frame
    image = tl.program_id(1)
    first = boxes + image.to(tl.int64) * layout.image_step + labels.to(tl.int64) * layout.class_step
    a, b, c, d = read_coordinates(
        first, anchors.to(tl.int64), layout.anchor_step, layout.coordinate_step, mask, WIDE
    )
    width = read_limit(sizes, clipping, image, 0, image >= 0, WIDE)
    height = read_limit(sizes, clipping, image, 1, image >= 0, WIDE)
    x, y = _corners(a, c, layout.fmt), _corners(b, d, layout.fmt)
    return clipped(x, width, clipping), clipped(y, height, clipping)
