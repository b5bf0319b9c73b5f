"""A spatial index that finds every box a kept box can suppress.

Boxes are sorted into levels by area, and each level into a grid by centre, row by row, so the cells of
one row are one contiguous run. The index only chooses which pairs meet the IoU formula; testing a pair
too many is harmless.

Why no suppression is missed
----------------------------
Let u <= 2^-24 be the unit roundoff and t the threshold. Take a kept box with rounded sides w, h and area
S, and a box w', h', S' that it suppresses; iw, ih, I and U are the formula's rounded values.

1. Rounding is monotonic, so iw <= min(w, w'), ih <= min(h, h') and I <= min(S, S'). Hence a box whose
   area is 0, infinite or NaN has IoU 0 with every box, and is left out of the index.
2. The rounded I/U exceeds t, which is representable, so I > tU exactly; and U >= max(S, S')(1 - 3u).
   With (1), S' lies between tS(1 - 3u) and S/(t(1 - 3u)). That bounds the levels.
3. If tS >= 2^-100, then I and max(S, S') are normal numbers, so iw * ih > t * max(wh, w'h')(1 - 6u), and
   with (1), iw > t * max(w, w')(1 - 6u). Otherwise we go on with t = 0, which says only that they meet.
4. The centres are at most (w + w')/2 - iw apart, to within 2u * max(w, w'). By (3), that is below
   (1 - t)w + max(1/2 - t, 0) * max(w' - w, 0), where w' is below both w/t and the level's longest side.
5. `_MARGIN` = 2^-12 shrinks t and stretches that reach, which covers the terms in u many times over. The
   centres are computed in float64, with an error that `_CENTRE_ERROR` covers.
6. Level and cell are monotonic functions of area and centre, so a range of values maps into the range of
   cells between its ends, however well or badly the grid fits the data.

That is for IoU. The other metrics bound no areas, so all levels are searched, and infinite areas are indexed
too. They need I > 0, so the boxes meet: exactly, because a rounded difference has the sign of the true one,
or for pixel sides to within 1. A box that meets the kept one has its centre within half the level's longest
side of it; (5) and (6) hold as before. A level with an infinite centre has one cell along that axis.
"""

import math
from typing import Any

import numpy as np

from samebits.ops.box_iou.cpu.box_table import AREA, end_table, get_box, put_box
from samebits.ops.nms.cpu.pairs import suppress_run
from samebits.ops.nms.formulas import IOU, PIXEL_IOU
from samebits.runtime.cpu.jit import helper, inlined

NOT_INDEXED = -1

_LEVELS = 128
_MARGIN = 2.0**-12
_CENTRE_ERROR = 2.0**-50
_SMALLEST_SURE_AREA = 2.0**-100

# A cell's sides as a fraction of the usual search window. Each row searched costs a mispredicted branch,
# whereas the cells of a row are free to join.
_CELL_WIDTH = 0.25
_CELL_HEIGHT = 0.75

# A level with a centre this many reaches out is surveyed again without the far boxes.
_FAR = 4
_MAX_SURVEYS = 6

_AXIS = np.dtype(
    [
        ("centres", "f8"),  # those within `reach` of the last survey's mean, as are the next three
        ("farthest", "f8"),
        ("centre_sum", "f8"),
        ("centre_squares", "f8"),
        ("mean", "f8"),
        ("reach", "f8"),
        ("side_sum", "f8"),
        ("longest_side", "f8"),
        ("origin", "f8"),
        ("cells_per_unit", "f8"),
        ("last_cell", "f8"),
    ]
)
_LEVEL = np.dtype([("boxes", "i8"), ("first_cell", "i8"), ("columns", "i8"), ("x", _AXIS), ("y", _AXIS)])


@helper
def new_grid(capacity: int) -> Any:
    """Room for the levels, and for the column at which each cell starts."""
    return np.empty(_LEVELS, _LEVEL), np.empty(capacity + 2, np.int32)


@inlined
def _level_of(area: float) -> int:
    """One level for each factor of four."""
    return np.int64(np.float32(area).view(np.int32) >> 24)  # type: ignore[return-value]


@inlined
def _centre(low: float, high: float) -> float:
    return np.float64(low) * 0.5 + np.float64(high) * 0.5


@inlined
def _cell(axis: Any, centre: float) -> int:
    position = (centre - axis.origin) * axis.cells_per_unit
    return int(min(position, axis.last_cell)) if position > 0 else 0


@inlined
def _clear(axis: Any, is_first: bool) -> None:
    axis.centres = axis.farthest = axis.centre_sum = axis.centre_squares = 0.0
    axis.side_sum = axis.longest_side = 0.0
    if is_first:
        axis.mean, axis.reach = 0.0, math.inf


@inlined
def _observe(axis: Any, low: float, high: float) -> None:
    offset, side = _centre(low, high) - axis.mean, np.float64(high - low)
    axis.side_sum += side
    axis.longest_side = max(axis.longest_side, side)
    if abs(offset) < axis.reach:
        axis.centres += 1
        axis.centre_sum += offset
        axis.centre_squares += offset * offset
        axis.farthest = max(axis.farthest, abs(offset))


@inlined
def _sum_up(axis: Any) -> bool:
    """Reach two deviations from the mean. Returns whether a few far boxes have stretched that."""
    shift = axis.centre_sum / axis.centres
    axis.mean += shift
    axis.reach = 2 * math.sqrt(axis.centre_squares / axis.centres - shift * shift)
    return bool(axis.farthest - abs(shift) > _FAR * axis.reach)


@inlined
def _survey(
    levels: np.ndarray, boxes: np.ndarray, size: int, metric: int, slots: np.ndarray, is_first: bool
) -> bool:
    """Note each box's level in `slots`, and sum the levels up. Returns whether to do so again."""
    for number in range(_LEVELS):
        levels[number].boxes = 0
    for box in range(np.uint64(size)):
        x1, y1, x2, y2, area = get_box(boxes, box)
        slots[box] = NOT_INDEXED
        if area > 0 and (area < math.inf or metric != IOU):
            slots[box] = _level_of(area)
            level = levels[np.uint64(_level_of(area))]
            if level.boxes == 0:
                _clear(level.x, is_first)
                _clear(level.y, is_first)
            level.boxes += 1
            _observe(level.x, x1, x2)
            _observe(level.y, y1, y2)
    is_stretched = False
    for number in range(_LEVELS):
        if levels[number].boxes:
            is_stretched |= _sum_up(levels[number].x) | _sum_up(levels[number].y)
    return is_stretched


@inlined
def _span(axis: Any, boxes: int, cell_fraction: float) -> float:
    """Cover the axis's reach; the edge cells take the rest. Returns the cells wanted."""
    extent = 2 * axis.reach
    if not 0 < extent < math.inf:
        axis.origin = axis.cells_per_unit = 0.0
        return 1.0
    axis.origin, axis.cells_per_unit = axis.mean - axis.reach, 1 / extent
    return float(max(1.0, min(extent * boxes / (axis.side_sum * cell_fraction), boxes)))


@inlined
def _divide(axis: Any, cells: int) -> None:
    axis.cells_per_unit *= cells
    axis.last_cell = cells - 1


@inlined
def _lay_out(level: Any, threshold: float) -> int:
    """Choose the level's cells, no more than it has boxes. Returns their number."""
    window = 2 * max(1 - threshold, 0.05)
    columns = _span(level.x, level.boxes, window * _CELL_WIDTH)
    rows = _span(level.y, level.boxes, window * _CELL_HEIGHT)
    coarsening = math.sqrt(max(1.0, columns * rows / level.boxes))
    row_count = max(1, int(rows / coarsening))
    level.columns = max(1, min(int(columns), level.boxes // row_count))
    _divide(level.x, level.columns)
    _divide(level.y, row_count)
    return int(level.columns * row_count)


@inlined
def build(
    grid: Any,
    boxes: np.ndarray,
    size: int,
    test: tuple[int, float],
    table: np.ndarray,
    slots: np.ndarray,
) -> tuple[int, int]:
    """Copy the boxes of `boxes[:, :size]` into `table`, cell by cell.

    `slots[i]` becomes the column that box i went to, or `NOT_INDEXED`. Returns the lowest and the
    highest level in use.
    """
    levels, cell_starts = grid
    metric, threshold = test
    for survey in range(_MAX_SURVEYS):
        if not _survey(levels, boxes, size, metric, slots, survey == 0):
            break

    cells, lowest, highest = 0, _LEVELS, 0
    for number in range(_LEVELS):
        if levels[number].boxes:
            lowest, highest = min(lowest, number), number
            levels[number].first_cell = cells
            cells += _lay_out(levels[number], threshold if metric == IOU else 0.0)

    # A counting sort. Counts sit two places up, so that filling the cells leaves their starts behind.
    for cell in range(cells + 2):
        cell_starts[cell] = 0
    for box in range(np.uint64(size)):
        if slots[box] != NOT_INDEXED:
            level = levels[slots[box]]
            column = _cell(level.x, _centre(boxes[0, box], boxes[2, box]))
            row = _cell(level.y, _centre(boxes[1, box], boxes[3, box]))
            slots[box] = level.first_cell + row * level.columns + column
            cell_starts[slots[box] + 2] += 1
    for cell in range(cells):
        cell_starts[cell + 2] += cell_starts[cell + 1]
    for box in range(np.uint64(size)):
        if slots[box] != NOT_INDEXED:
            cell = slots[box]
            slots[box] = cell_starts[cell + 1]
            cell_starts[cell + 1] += 1
            put_box(table, slots[box], get_box(boxes, box))
    end_table(table, cell_starts[cells + 1])
    return lowest, highest


@inlined
def _cells_in_reach(axis: Any, low: float, high: float, fraction: float, growth: float) -> tuple[int, int]:
    centre, side = _centre(low, high), np.float64(high - low)
    excess = max(min(axis.longest_side, side * growth) - side, 0.0)
    reach = ((1 - fraction) * side + max(0.5 - fraction, 0.0) * excess) * (1 + _MARGIN)
    reach += (abs(centre) + _SMALLEST_SURE_AREA) * _CENTRE_ERROR
    return _cell(axis, centre - reach), _cell(axis, centre + reach)


@inlined
def _cells_in_touch(axis: Any, low: float, high: float, gap: float) -> tuple[int, int]:
    reach = (axis.longest_side * 0.5 + gap) * (1 + _MARGIN)
    reach += (abs(np.float64(low)) + abs(np.float64(high)) + _SMALLEST_SURE_AREA) * _CENTRE_ERROR
    return _cell(axis, low - reach), _cell(axis, high + reach)


@inlined
def suppress_near(
    grid: Any, used: tuple[int, int], table: np.ndarray, box: Any, test: tuple[int, float]
) -> None:
    """Mark every box in `table` that the indexed `box` suppresses. `used` is what `build` returned."""
    levels, cell_starts = grid
    (metric, threshold), (lowest, highest) = test, used
    area, gap = np.float64(box[AREA]), 1.0 if metric == PIXEL_IOU else 0.0
    fraction = threshold * (1 - _MARGIN) if threshold * area >= _SMALLEST_SURE_AREA else 0.0
    growth = 1 / fraction
    if metric == IOU:
        lowest, highest = max(_level_of(area * fraction), lowest), min(_level_of(area * growth), highest)
    for number in range(lowest, highest + 1):
        level = levels[number]
        if level.boxes:
            if metric == IOU:
                left, right = _cells_in_reach(level.x, box[0], box[2], fraction, growth)
                top, bottom = _cells_in_reach(level.y, box[1], box[3], fraction, growth)
            else:
                left, right = _cells_in_touch(level.x, box[0], box[2], gap)
                top, bottom = _cells_in_touch(level.y, box[1], box[3], gap)
            for row in range(top, bottom + 1):
                first = level.first_cell + row * level.columns
                suppress_run(table, cell_starts[first + left], cell_starts[first + right + 1], box, test)
