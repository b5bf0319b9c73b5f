"""The overlaps of rotated boxes on a GPU.

A thread first compares the hulls of up to 32 pairs, and then works out those that meet, one after another.
So where few do, a warp runs the long formula once or twice, and not 32 times.
"""

import torch
import triton
import triton.language as tl

from samebits.formulas import iou
from samebits.ops.box_iou.cuda.boxes import read_crowds
from samebits.ops.box_iou.cuda.rotated_boxes import (
    ROWS,
    from_numbers,
    get_rotated,
    hulls_meet,
    intersection,
    put_numbers,
)
from samebits.ops.box_iou.params import IouParams
from samebits.runtime.cuda.bit_sets import lowest_bit
from samebits.runtime.cuda.formulas import compiled
from samebits.runtime.cuda.inputs import read_number
from samebits.runtime.cuda.launch import Kernel, blocks
from samebits.runtime.cuda.results import scratch

MIN_PROGRAMS = 4096  # a thread takes fewer pairs, rather than leave the device idle
BOXES_AT_ONCE = 64

_overlap = compiled(iou.overlap)


def fill(
    result: torch.Tensor,
    boxes1: torch.Tensor,
    boxes2: torch.Tensor,
    crowds: torch.Tensor | None,
    params: IouParams,
) -> None:
    """`boxes1`, `boxes2` and `crowds` have one set for each matrix of `result`, or one for all."""
    (height, width), pairs = result.shape[-2:], result.numel()
    table, count1, count2 = _table(boxes1, boxes2, params.fmt)
    shift = min((width - 1).bit_length(), 5)  # a narrow result has several rows in a warp
    steps = max(1, min(32, pairs // (32 * MIN_PROGRAMS)))
    tiles = blocks(height, steps << 5 - shift) * blocks(width, 1 << shift)
    _fill_rotated_tiles.launch(
        (pairs // (height * width) * tiles, 1),
        1,
        (result, table, result if crowds is None else crowds),
        (
            *(height, width, shift, steps, count1, count2),
            (0, 0) if crowds is None else (0, *crowds.stride())[-2:],
        ),
        (params.fmt == "xyxyxyxy", params.by_smaller, crowds is not None),
    )


def _table(boxes1: torch.Tensor, boxes2: torch.Tensor, fmt: str) -> tuple[torch.Tensor, int, int]:
    """Both sets, one after the other, and how many boxes each has."""
    count1, count2 = boxes1.numel() // boxes1.shape[-1], boxes2.numel() // boxes2.shape[-1]
    table = scratch(boxes1, ROWS * (count1 + count2), torch.float64)
    _write_table.launch(
        (blocks(count1 + count2, BOXES_AT_ONCE), 1),
        2,
        (table, boxes1, boxes2),
        (
            (count1, boxes1.shape[-2], *(0, *boxes1.stride())[-3:]),
            (count2, boxes2.shape[-2], *(0, *boxes2.stride())[-3:]),
        ),
        (fmt, BOXES_AT_ONCE),
    )
    return table, count1, count2


@triton.jit
def _number_of(boxes: tl.tensor, layout: tl.tuple, rows: tl.tensor, place: tl.constexpr) -> tl.tensor:
    count, length, pitch, box_stride, stride = layout
    address = boxes + rows // length * pitch + rows % length * box_stride + place * stride
    return read_number(address, (rows >= 0) & (rows < count)).to(tl.float64)


@Kernel
def _write_table(
    table: tl.tensor,
    boxes1: tl.tensor,
    boxes2: tl.tensor,
    layout1: tl.tuple,
    layout2: tl.tuple,
    FORMAT: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    columns, pitch = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK), layout1[0] + layout2[0]
    numbers: tl.tuple = ()
    for place in tl.static_range(8 if FORMAT == "xyxyxyxy" else 5):
        first = _number_of(boxes1, layout1, columns, place)
        numbers += (
            tl.where(columns < layout1[0], first, _number_of(boxes2, layout2, columns - layout1[0], place)),
        )
    put_numbers(table + columns, pitch, columns < pitch, from_numbers(numbers, FORMAT))


@Kernel
def _fill_rotated_tiles(
    result: tl.tensor,
    table: tl.tensor,
    crowds: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    shift: tl.tensor,
    steps: tl.tensor,
    count1: tl.tensor,
    count2: tl.tensor,
    crowd_strides: tl.tuple,
    CORNERS: tl.constexpr,
    BY_SMALLER: tl.constexpr,
    CROWDED: tl.constexpr,
) -> None:
    lanes, step = tl.arange(0, 32), 32 >> shift
    down, across = tl.cdiv(height, steps * step).to(tl.int32), tl.cdiv(width, 1 << shift).to(tl.int32)
    band = tl.program_id(0) // across
    matrix = (band // down).to(tl.int64)
    top = (band % down).to(tl.int64) * steps * step + (lanes >> shift)
    columns = ((tl.program_id(0) % across).to(tl.int64) << shift) + (lanes & (1 << shift) - 1)
    first, pitch = table + tl.where(count1 > height, matrix * height, 0), count1 + count2
    second = table + count1 + tl.where(count2 > width, matrix * width, 0)
    other = get_rotated(second + columns, pitch, columns < width)
    places, pending = result + matrix * height * width + columns, tl.zeros_like(lanes)
    for number in tl.range(0, steps.to(tl.int32), loop_unroll_factor=4):
        rows = top + number * step
        exists = (rows < height) & (columns < width)
        meets = hulls_meet(get_rotated(first + rows, pitch, exists), other) & exists
        pending |= meets.to(tl.int32) << number
        tl.store(places + rows * width, 0.0, exists & ~meets)

    is_crowd = read_crowds(crowds, matrix, columns, crowd_strides, columns < width, CROWDED)
    while tl.reduce_or(pending, 0) != 0:
        rows = top + lowest_bit(pending) * step
        box = get_rotated(first + rows, pitch, pending != 0)
        value = _overlap(box, other, intersection(box, other, CORNERS), BY_SMALLER, is_crowd)
        tl.store(places + rows * width, value.to(result.dtype.element_ty), pending != 0)
        pending &= pending - 1
