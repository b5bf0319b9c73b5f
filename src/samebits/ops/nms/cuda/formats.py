"""Brings boxes that are not given as corners into a ranked table, so that ranking need not know formats."""

import torch
import triton.language as tl

from samebits.formulas import iou
from samebits.ops.box_iou.cuda.boxes import read_box
from samebits.ops.box_iou.cuda.rotated_boxes import put_numbers, read_rotated
from samebits.ops.nms.cuda.box_table import BoxTable, header_of, locate
from samebits.runtime.cuda.formulas import compiled
from samebits.runtime.cuda.launch import Kernel, blocks

BLOCK = 64

_from_xyxy = compiled(iou.from_xyxy)


def read_again(table: BoxTable, boxes: torch.Tensor, fmt: str) -> BoxTable:
    """The table's sources end in 32-bit rows of `boxes`, and its segments leave no column out."""
    if fmt != "xyxy":
        _read_again.launch(
            (blocks(table.columns, BLOCK), 1),
            2,
            (table.words, boxes),
            (table.segments, table.columns, boxes.stride()),
            (fmt, table.float64, table.labelled, BLOCK),
        )
    return table


@Kernel
def _read_again(
    words: tl.tensor,
    boxes: tl.tensor,
    segments: tl.tensor,
    size: tl.tensor,
    strides: tl.tuple,
    FORMAT: tl.constexpr,
    FLOAT64: tl.constexpr,
    LABELLED: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    columns = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    sources, _, numbers, _, _ = locate(header_of(words, segments - 1), size, 0, size, FLOAT64, LABELLED)
    rows = tl.load(sources + columns, columns < size, -1).to(tl.int32)
    if FORMAT == "xywh" or FORMAT == "cxcywh":
        x1, y1, x2, y2, _ = read_box(boxes, rows, strides[0], strides[1], rows >= 0, FORMAT, FLOAT64)
        box = _from_xyxy(x1, y1, x2, y2)
    else:
        box = read_rotated(boxes + rows * strides[0], strides[1], rows >= 0, FORMAT)
    put_numbers(numbers + columns, size, columns < size, box)
