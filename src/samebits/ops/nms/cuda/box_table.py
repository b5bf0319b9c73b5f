"""Ranked candidates as the NMS engine takes them, in one allocation of int64 words.

A table is cut into segments that never interact, each a run of columns in rank order. First comes a header
for each segment, then these rows: source (int64, -1 for a box that takes no part; those come last in their
segment), verdicts (see `verdicts`), label key (int64, only if labelled), and x1, y1, x2, y2, area in the
type of the arithmetic. For rotated boxes those are the hull, and the ten rows of the shape follow.

In the launch grid of a kernel that uses a table, the second axis is as long as there are segments.
"""

from dataclasses import dataclass

import torch
import triton
import triton.language as tl

from samebits.ops.box_iou.cuda import rotated_boxes
from samebits.runtime.cuda.results import scratch

TILE = 32  # boxes whose verdicts share a word
HEADER_WORDS = 16  # a cache line for each segment's atomic additions
TICKETS, COUNT, FRONTIER, _OFFSET, _SIZE = map(tl.constexpr, range(5))
UPRIGHT, RECTANGLES, QUADRILATERALS = map(tl.constexpr, range(3))
SHAPES = {"cxcywhr": RECTANGLES.value, "xywhr": RECTANGLES.value, "xyxyxyxy": QUADRILATERALS.value}
_TILE, _HEADER_WORDS = tl.constexpr(TILE), tl.constexpr(HEADER_WORDS)


@dataclass(slots=True)
class BoxTable:
    words: torch.Tensor
    segments: int
    columns: int
    longest: int  # the engine takes no more columns of a segment
    float64: bool
    labelled: bool
    shape: int


def new_table(
    segments: int,
    columns: int,
    longest: int,
    float64: bool,
    labelled: bool,
    like: torch.Tensor,
    shape: int = 0,
) -> BoxTable:
    """Any `shape` but upright needs `float64`."""
    words = scratch(like, words_for(segments, columns, float64, labelled, shape))
    return BoxTable(words, segments, columns, longest, float64, labelled, shape)


def words_for(segments: int, columns: int, float64: bool, labelled: bool, shape: int) -> int:
    numbers = (rotated_boxes.ROWS if shape else 5) * columns
    return segments * HEADER_WORDS + (2 + labelled) * columns + (numbers if float64 else (numbers + 1) // 2)


def rows_of(table: BoxTable) -> tuple[torch.Tensor, torch.Tensor | None, torch.Tensor]:
    """Views of the sources, the label keys and the rows of numbers."""
    words, columns = table.words[table.segments * HEADER_WORDS :], table.columns
    numbers = words[(2 + table.labelled) * columns :].view(torch.float64 if table.float64 else torch.float32)
    labels = words[2 * columns : 3 * columns] if table.labelled else None
    rows = rotated_boxes.ROWS if table.shape else 5
    return words[:columns], labels, numbers[: rows * columns].view(rows, columns)


@triton.jit
def header_of(words: tl.tensor, number: tl.tensor) -> tl.tensor:
    return words + number * _HEADER_WORDS


@triton.jit
def write_header(words: tl.tensor, offset: tl.tensor, size: tl.tensor) -> None:
    fields = tl.arange(0, 8)
    values = tl.where(fields == _OFFSET, offset, tl.where(fields == _SIZE, size, 0))
    tl.store(header_of(words, tl.program_id(1)) + fields, values)


@triton.jit
def read_header(header: tl.tensor) -> tl.tuple:
    """The segment's first column and its size."""
    return tl.load(header + _OFFSET), tl.load(header + _SIZE).to(tl.int32)


@triton.jit
def locate(
    words: tl.tensor,
    columns: tl.tensor,
    offset: tl.tensor,
    size: tl.tensor,
    FLOAT64: tl.constexpr,
    LABELLED: tl.constexpr,
) -> tl.tuple:
    """A segment as kernels take it: (sources, label keys, coordinates, size, distance between rows)."""
    sources = words + tl.num_programs(1) * _HEADER_WORDS
    labels = sources + 2 * columns
    coordinates = (labels + columns if LABELLED else labels).to(
        tl.pointer_type(tl.float64 if FLOAT64 else tl.float32)
    )
    return sources + offset, labels + offset, coordinates + offset, size, columns


@triton.jit
def open_image(
    words: tl.tensor, room: tl.tensor, size: tl.tensor, FLOAT64: tl.constexpr, LABELLED: tl.constexpr
) -> tl.tuple:
    """The segment to fill, in a table where each has `room` columns. Its first program writes the header."""
    offset = tl.program_id(1) * room
    if tl.program_id(0) == 0:
        write_header(words, offset, size)
    return locate(words, tl.num_programs(1) * room, offset, size, FLOAT64, LABELLED)


@triton.jit
def verdicts_of(segment: tl.tuple, ranks: tl.tensor) -> tl.tensor:
    """Each tile's word is in its first column. Spread out so, the words that programs poll share no line."""
    return segment[0] + segment[4] + (ranks & -_TILE)


@triton.jit
def put(
    segment: tl.tuple,
    ranks: tl.tensor,
    mask: tl.tensor,
    entry: tl.tuple,
    source: tl.tensor,
    LABELLED: tl.constexpr,
) -> None:
    """An entry is a box of `formulas.iou` followed by its label key."""
    sources, labels, coordinates, _, pitch = segment
    tl.store(sources + ranks, source, mask)
    tl.store(sources + pitch + ranks, 0, mask)
    for row in tl.static_range(5):
        tl.store(coordinates + row * pitch + ranks, entry[row], mask)
    if LABELLED:
        tl.store(labels + ranks, entry[5], mask)


@triton.jit
def get(segment: tl.tuple, ranks: tl.tensor, stop: tl.tensor, LABELLED: tl.constexpr) -> tl.tuple:
    """Ranks from `stop` on are not read, and give entries that overlap nothing. `stop` may be None."""
    _, labels, coordinates, _, pitch = segment
    mask = True if stop is None else ranks < stop
    return (
        tl.load(coordinates + ranks, mask, 0.0),
        tl.load(coordinates + pitch + ranks, mask, 0.0),
        tl.load(coordinates + 2 * pitch + ranks, mask, 0.0),
        tl.load(coordinates + 3 * pitch + ranks, mask, 0.0),
        tl.load(coordinates + 4 * pitch + ranks, mask, float("nan")),
        tl.load(labels + ranks, mask, 0) if LABELLED else ranks * 0,
    )
