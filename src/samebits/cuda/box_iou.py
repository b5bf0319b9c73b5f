"""`box_iou` on a GPU."""

import torch
import triton.language as tl

from samebits.cuda.formulas import iou
from samebits.cuda.inputs import read_box
from samebits.cuda.launch import Kernel, blocks

# A program's rows, columns and warps: the first whose columns the result fills. On an H200, 16 to 32 pairs
# per thread did best; 200 x 200,000 took 141 µs so, and 261 µs with tiles of 32 x 128.
TILES = ((4, 512, 4), (8, 128, 1), (32, 16, 1), (128, 1, 1))

_iou = iou.iou


def box_iou(
    boxes1: torch.Tensor,
    boxes2: torch.Tensor,
    fmt: str,
    shape: tuple[int, ...],
    wide: bool,
    wide_result: bool,
) -> torch.Tensor:
    result = boxes1.new_empty(shape, dtype=torch.float64 if wide_result else torch.float32)
    pairs = result.numel()
    if pairs:
        height, width = shape[-2:]
        first, second = _stack(boxes1, shape[:-2]), _stack(boxes2, shape[:-2])
        rows, columns, warps = next(tile for tile in TILES if tile[1] <= width)
        _fill_tiles.launch(
            (pairs // (height * width) * blocks(height, rows) * blocks(width, columns), 1),
            warps,
            (result, first, second),
            (height, width, *(0, *first.stride())[-3:], *(0, *second.stride())[-3:]),
            (fmt, wide, rows, columns),
        )
    return result


def _stack(boxes: torch.Tensor, batch: tuple[int, ...]) -> torch.Tensor:
    """One set of boxes for each matrix of the result, or one set for all."""
    return boxes if boxes.ndim == 2 else boxes.detach().expand(*batch, -1, 4).flatten(0, -3)


@Kernel
def _fill_tiles(
    result: tl.tensor,
    boxes1: tl.tensor,
    boxes2: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    pitch1: tl.tensor,
    box_step1: tl.tensor,
    coordinate_step1: tl.tensor,
    pitch2: tl.tensor,
    box_step2: tl.tensor,
    coordinate_step2: tl.tensor,
    FORMAT: tl.constexpr,
    WIDE: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    down, across = tl.cdiv(height, ROWS).to(tl.int32), tl.cdiv(width, COLUMNS).to(tl.int32)
    band = tl.program_id(0) // across
    matrix = (band // down).to(tl.int64)
    rows = (band % down).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    columns = (tl.program_id(0) % across).to(tl.int64) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    first = read_box(boxes1 + matrix * pitch1, rows, box_step1, coordinate_step1, rows < height, FORMAT, WIDE)
    second = read_box(
        boxes2 + matrix * pitch2, columns, box_step2, coordinate_step2, columns < width, FORMAT, WIDE
    )
    values = _iou(first, second).to(result.dtype.element_ty)
    tl.store(result + (matrix * height + rows) * width + columns, values, (rows < height) & (columns < width))
