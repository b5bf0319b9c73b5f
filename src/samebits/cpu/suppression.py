"""The NMS engine: greedy suppression within each segment of a ranked list."""

import numpy as np

from samebits.cpu import grid, threads
from samebits.cpu.box_table import AREA, SUPPRESSED, end_table, get_box, new_table, put_box, suppress_run
from samebits.cpu.formulas import iou
from samebits.cpu.jit import inlined, kernel
from samebits.formulas.iou import PIXEL_IOU
from samebits.ops.options import KillTest

# A kept box either scans all later boxes or searches a grid. The first few scan, which often leaves little
# to index. On a 2.6 GHz Xeon the grid loses at 300 boxes (19 µs against 12) and breaks even at 600.
SCANS_BEFORE_GRID = 8
MOST_BOXES_WITHOUT_GRID = 500
BOXES_PER_THREAD = 4000

_from_xyxy, _from_pixels = iou.from_xyxy, iou.from_pixels


def suppress(boxes: np.ndarray, members: np.ndarray, test: KillTest, limit: int) -> int:
    """Move up to `limit` kept rows to the front of `members`, the rows in rank order. Returns how many."""
    return suppress_segment(boxes, members, *test, limit, SCANS_BEFORE_GRID, MOST_BOXES_WITHOUT_GRID)


def suppress_segments(
    boxes: np.ndarray, members: np.ndarray, bounds: np.ndarray, test: KillTest, limit: int
) -> np.ndarray:
    """`suppress` for each `members[bounds[s] : bounds[s + 1]]`, across threads. Returns the counts."""
    counts = np.zeros(len(bounds) - 1, np.int64)
    tuning = SCANS_BEFORE_GRID, MOST_BOXES_WITHOUT_GRID
    threads.share(
        lambda start, stop: _suppress_between(
            boxes, members, bounds, start, stop, *test, limit, tuning, counts
        ),
        len(members),
        BOXES_PER_THREAD,
    )
    return counts


@kernel
def _suppress_between(
    boxes: np.ndarray,
    members: np.ndarray,
    bounds: np.ndarray,
    start: int,
    stop: int,
    metric: int,
    threshold: float,
    limit: int,
    tuning: tuple[int, int],
    counts: np.ndarray,
) -> None:
    """Take the segments that begin in `members[start:stop]`."""
    for segment in range(len(counts)):
        if start <= bounds[segment] < stop:
            rows = members[bounds[segment] : bounds[segment + 1]]
            counts[segment] = suppress_segment(boxes, rows, metric, threshold, limit, tuning[0], tuning[1])


@kernel
def suppress_segment(
    boxes: np.ndarray,
    members: np.ndarray,
    metric: int,
    threshold: float,
    limit: int,
    scans_before_grid: int,
    most_without_grid: int,
) -> int:
    size, test = len(members), (metric, threshold)
    if threshold >= 1:  # how callers switch NMS off
        return min(size, limit)
    ranked = new_table(size, boxes)
    for rank in range(size):
        row = np.uint64(members[rank])
        x1, y1, x2, y2 = boxes[row, 0], boxes[row, 1], boxes[row, 2], boxes[row, 3]
        put_box(
            ranked, rank, _from_pixels(x1, y1, x2, y2) if metric == PIXEL_IOU else _from_xyxy(x1, y1, x2, y2)
        )
    end_table(ranked, size)

    # The front of `members` takes the kept rows. From `start` on, it lines up with the columns of `ranked`.
    start, count = _scan(ranked, members, 0, size, 0, min(limit, scans_before_grid), test)
    if count == limit:
        return count
    size = _drop_suppressed(ranked, members, start, size)
    if size - start <= most_without_grid or threshold < 0:  # below 0, boxes need not meet
        return _scan(ranked, members, start, size, count, limit, test)[1]

    gridded, index, slots = new_table(size, boxes), grid.new_grid(size), np.empty(size, np.int32)
    used = grid.build(index, ranked, start, size, test, gridded, slots)
    for rank in range(start, size):
        slot = slots[rank]
        if slot != grid.NOT_INDEXED:
            if gridded[AREA, slot] == SUPPRESSED:
                continue
            # This also marks the box itself, whose fate is settled and never read again.
            grid.suppress_near(index, used, gridded, get_box(gridded, slot), test)
        members[count] = members[rank]
        count += 1
        if count == limit:
            break
    return count


@inlined
def _scan(
    ranked: np.ndarray,
    members: np.ndarray,
    start: int,
    stop: int,
    count: int,
    limit: int,
    test: tuple[int, float],
) -> tuple[int, int]:
    """Keep boxes up to `limit`, testing each against all later ones. Returns the new start and count."""
    while start < stop and count < limit:
        if ranked[AREA, start] != SUPPRESSED:
            suppress_run(ranked, start + 1, stop, get_box(ranked, start), test)
            members[count] = members[start]
            count += 1
        start += 1
    return start, count


@inlined
def _drop_suppressed(ranked: np.ndarray, members: np.ndarray, start: int, stop: int) -> int:
    """Returns where the boxes now stop."""
    end = np.uint64(start)  # unsigned indices spare Numba's test for negative ones
    for rank in range(end, np.uint64(stop)):
        box = get_box(ranked, rank)
        put_box(ranked, end, box)  # type: ignore[arg-type]
        members[end] = members[rank]
        end += np.uint64(box[AREA] != SUPPRESSED)
    end_table(ranked, np.int64(end))  # type: ignore[arg-type]
    return np.int64(end)  # type: ignore[return-value]
