"""`box_iou` on a GPU."""

import math

import torch
import triton.language as tl

from samebits.formulas import iou
from samebits.ops.box_iou import formulas
from samebits.ops.box_iou.cuda import rotated
from samebits.ops.box_iou.cuda.boxes import read_box, read_crowds
from samebits.ops.box_iou.params import IouParams
from samebits.runtime.cuda.formulas import compiled
from samebits.runtime.cuda.inputs import read_coordinates, read_number
from samebits.runtime.cuda.launch import Kernel, blocks
from samebits.runtime.cuda.outputs import write_number
from samebits.runtime.cuda.results import allocator

# A program's rows, columns and warps: the first whose columns the result fills. On an H200, 16 to 32 pairs
# per thread did best; 200 x 200,000 took 141 µs so, and 261 µs with tiles of 32 x 128.
TILES = ((4, 512, 4), (8, 128, 1), (32, 16, 1), (128, 1, 1))
MIN_PROGRAMS = 1024  # beyond which a program takes more rows
MAX_STEPS = 64

PARTNERS_AT_ONCE = 32  # a warp

_intersection_of, _overlap = map(compiled, (iou.intersection_of, iou.overlap))
_iou, _pair_gradient = map(compiled, (iou.iou, formulas.pair_gradient))
_as_xyxy, _as_xywh, _as_cxcywh = map(
    compiled, (formulas.gradient_as_xyxy, formulas.gradient_as_xywh, formulas.gradient_as_cxcywh)
)


def box_iou(
    boxes1: torch.Tensor,
    boxes2: torch.Tensor,
    crowd: torch.Tensor | None,
    shape: tuple[int, ...],
    params: IouParams,
) -> torch.Tensor:
    dtype = torch.float64 if params.float64_result else torch.float32
    if 0 in shape:
        return boxes1.new_empty(shape, dtype=dtype)
    first, second = _stack(boxes1, shape[:-2]), _stack(boxes2, shape[:-2])
    crowds = None if crowd is None else _stack(crowd[..., None], shape[:-2])[..., 0]
    result = allocator(shape, dtype)(boxes1)
    if params.is_rotated:
        rotated.fill(result, first, second, crowds, params)
        return result
    matrices, (height, width) = math.prod(shape[:-2]), shape[-2:]
    rows, columns, warps = next(tile for tile in TILES if tile[1] <= width)
    across = matrices * blocks(width, columns)
    band = rows * min(max(across * blocks(height, rows) // MIN_PROGRAMS, 1), MAX_STEPS)
    crowd_strides = (0, 0) if crowds is None else (0, *crowds.stride())[-2:]
    _fill_tiles.launch(
        (across * blocks(height, band), 1),
        warps,
        (result, first, second, result if crowds is None else crowds),
        (height, width, band, (0, *first.stride())[-3:], (0, *second.stride())[-3:], crowd_strides),
        (params.fmt, params.float64, params.by_smaller, crowds is not None, rows, columns),
    )
    return result


def box_iou_backward(
    boxes: torch.Tensor, partners: torch.Tensor, upstream: torch.Tensor, fmt: str, float64: bool
) -> torch.Tensor:
    sets, height, width = upstream.shape
    result = boxes.new_empty(boxes.shape)
    if result.numel():
        _sum_pairs.launch(
            (sets * height, 1),
            1,
            (result, boxes, partners, upstream),
            (height, width, boxes.stride(), partners.stride(), upstream.stride()),
            (fmt, float64, PARTNERS_AT_ONCE),
        )
    return result


def _stack(boxes: torch.Tensor, batch: tuple[int, ...]) -> torch.Tensor:
    """One set of boxes for each matrix of the result, or one set for all."""
    return boxes if boxes.ndim == 2 else boxes.detach().expand(*batch, -1, -1).flatten(0, -3)


@Kernel
def _fill_tiles(
    result: tl.tensor,
    boxes1: tl.tensor,
    boxes2: tl.tensor,
    crowds: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    band: tl.tensor,
    strides1: tl.tuple,
    strides2: tl.tuple,
    crowd_strides: tl.tuple,
    FORMAT: tl.constexpr,
    FLOAT64: tl.constexpr,
    BY_SMALLER: tl.constexpr,
    CROWDED: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """A program keeps the boxes of its columns, and walks down a `band` of rows."""
    down, across = tl.cdiv(height, band).to(tl.int32), tl.cdiv(width, COLUMNS).to(tl.int32)
    strip = tl.program_id(0) // across
    matrix, top = (strip // down).to(tl.int64), (strip % down).to(tl.int64) * band
    columns = (tl.program_id(0) % across).to(tl.int64) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    boxes1, boxes2 = boxes1 + matrix * strides1[0], boxes2 + matrix * strides2[0]
    second = read_box(boxes2, columns, strides2[1], strides2[2], columns < width, FORMAT, FLOAT64)
    is_crowd = read_crowds(crowds, matrix, columns, crowd_strides, columns < width, CROWDED)
    own = result + matrix * height * width + columns
    for done in range(0, tl.minimum(height - top, band).to(tl.int32), ROWS):
        rows = top + done + tl.arange(0, ROWS)[:, None]
        first = read_box(boxes1, rows, strides1[1], strides1[2], rows < height, FORMAT, FLOAT64)
        if BY_SMALLER or CROWDED:
            values = _overlap(first, second, _intersection_of(first, second), BY_SMALLER, is_crowd)
        else:
            values = _iou(first, second)
        tl.store(own + rows * width, values.to(result.dtype.element_ty), (rows < height) & (columns < width))


@Kernel
def _sum_pairs(
    result: tl.tensor,
    boxes: tl.tensor,
    partners: tl.tensor,
    upstream: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    box_strides: tl.tuple,
    partner_strides: tl.tuple,
    pair_strides: tl.tuple,
    FORMAT: tl.constexpr,
    FLOAT64: tl.constexpr,
    LANES: tl.constexpr,
) -> None:
    """A warp takes one box. It works out a run of pairs side by side, then adds them in order."""
    lanes, place = tl.arange(0, LANES), tl.program_id(0).to(tl.int64)
    matrix, rows = place // height, place % height + 0 * lanes
    boxes, partners = boxes + matrix * box_strides[0], partners + matrix * partner_strides[0]
    a, b, c, d = read_coordinates(boxes, rows, box_strides[1], box_strides[2], True, FLOAT64)
    box = read_box(boxes, rows, box_strides[1], box_strides[2], True, FORMAT, FLOAT64)
    pairs = upstream + matrix * pair_strides[0] + rows * pair_strides[1]
    totals = (tl.zeros_like(a),) * 4
    for start in range(0, width, LANES):
        columns = start + lanes
        other = read_box(
            partners, columns, partner_strides[1], partner_strides[2], columns < width, FORMAT, FLOAT64
        )
        pair = read_number(pairs + columns * pair_strides[2], columns < width).to(a.dtype)
        counts, by = _pair_gradient(box, other, pair)
        if FORMAT == "xyxy":
            terms = _as_xyxy(by, a, b, c, d)
        elif FORMAT == "xywh":
            terms = _as_xywh(by, a, b, c, d)
        else:
            terms = _as_cxcywh(by, a, b, c, d)
        for lane in tl.range(0, tl.max(tl.where(counts, lanes + 1, 0)), loop_unroll_factor=8):
            added: tl.tuple = ()
            for index in tl.static_range(4):
                added += (
                    totals[index] + tl.gather(tl.where(counts, terms[index], 0.0), 0 * lanes + lane, 0),
                )
            totals = added
    for index in tl.static_range(4):
        write_number(result + place * 4 + index + lanes, totals[index], lanes == 0)
