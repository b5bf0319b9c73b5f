"""The NMS engine: greedy suppression within each segment of a ranked list."""

import numpy as np

from samebits.cpu import grid, threads
from samebits.cpu.box_table import AREA, SUPPRESSED, end_table, get_box, new_table, put_box, suppress_run
from samebits.cpu.formulas import iou
from samebits.cpu.jit import kernel

# A kept box either scans all later boxes or searches a grid, which costs about 60 scans to build. So the
# first few always scan, which may leave nothing to index, and so does every box near the end.
SCANS_BEFORE_GRID = 8
MOST_BOXES_WITHOUT_GRID = 400
BOXES_PER_THREAD = 4000

_from_xyxy = iou.from_xyxy


def suppress(
    boxes: np.ndarray, members: np.ndarray, bounds: np.ndarray, threshold: float, limit: int
) -> tuple[np.ndarray, np.ndarray]:
    """Keep up to `limit` boxes of each segment.

    Segment s is `members[bounds[s] : bounds[s + 1]]`: rows of `boxes`, best first. Returns `kept` and
    `counts`; the segment's kept rows are `kept[bounds[s] : bounds[s] + counts[s]]`.
    """
    kept = np.empty(len(members), np.int64)
    counts = np.zeros(len(bounds) - 1, np.int64)
    tuning = SCANS_BEFORE_GRID, MOST_BOXES_WITHOUT_GRID
    if len(counts) == 1:
        _suppress_segments(boxes, members, bounds, threshold, limit, *tuning, kept, counts)
        return kept, counts

    def work(start: int, stop: int) -> None:
        first, last = bounds.searchsorted((start, stop))  # the segments that begin in this range
        part = bounds[first : last + 1]
        _suppress_segments(boxes, members, part, threshold, limit, *tuning, kept, counts[first:last])

    threads.share(work, len(members), BOXES_PER_THREAD)
    return kept, counts


@kernel
def _suppress_segments(
    boxes: np.ndarray,
    members: np.ndarray,
    bounds: np.ndarray,
    threshold: float,
    limit: int,
    scans_before_grid: int,
    most_without_grid: int,
    kept: np.ndarray,
    counts: np.ndarray,
) -> None:
    capacity = 0
    for segment in range(len(counts)):
        capacity = max(capacity, bounds[segment + 1] - bounds[segment])
    ranked, gridded = new_table(capacity, boxes), new_table(capacity, boxes)
    index = grid.new_grid(capacity)
    slots = np.empty(capacity, np.int32)

    for segment in range(len(counts)):
        start = bounds[segment]
        size = bounds[segment + 1] - start
        for rank in range(size):
            row = members[start + rank]
            put_box(ranked, rank, _from_xyxy(boxes[row, 0], boxes[row, 1], boxes[row, 2], boxes[row, 3]))
        end_table(ranked, size)

        count, has_grid, used = 0, False, (0, 0)
        for rank in range(size):
            if count == limit:
                break
            if ranked[AREA, rank] == SUPPRESSED:
                continue
            if not has_grid and count >= scans_before_grid and size - rank > most_without_grid:
                used = grid.build(index, ranked, rank, size, threshold, gridded, slots)
                has_grid = True
            if not has_grid:
                suppress_run(ranked, rank + 1, size, get_box(ranked, rank), threshold)
            elif slots[rank] != grid.NOT_INDEXED:
                if gridded[AREA, slots[rank]] == SUPPRESSED:
                    continue
                # This also marks the box itself, whose fate is settled and never read again.
                grid.suppress_near(index, used, gridded, get_box(ranked, rank), threshold)
            kept[start + count] = members[start + rank]
            count += 1
        counts[segment] = count
