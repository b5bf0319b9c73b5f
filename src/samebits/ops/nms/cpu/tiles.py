"""Cuts the plane into tiles with about as many boxes each. No result depends on where the cuts lie.

A box goes to every tile that its core meets. So two boxes of which one may suppress the other share a tile,
and a box that has only one tile finds all its rivals there. Tiles are rectangles of cells.
"""

from typing import Any

import numpy as np

from samebits.ops.nms.cpu import dealing
from samebits.ops.nms.cpu.cells import CELLS, cells_of, new_cuts
from samebits.ops.nms.cpu.cores import can_overlap, core_of
from samebits.ops.nms.cpu.engine import test_of
from samebits.ops.nms.cpu.fates import KEPT
from samebits.ops.nms.cpu.leaves import Rotation, made_from, numbers_of
from samebits.runtime.cpu import memory, simd
from samebits.runtime.cpu.jit import helper, inlined, kernel
from samebits.runtime.cpu.radix import ROW_MASK
from samebits.runtime.cpu.simd import WIDTH

SHARED = 1 << 30  # in a word, above any row of `nms`

_SAMPLES_FOR_CUTS = 128
_SAMPLES_PER_TILE = 64
_LEFT, _TOP, _RIGHT, _BOTTOM = range(4)


@inlined
def _outline(numbers: Any, rotation: Any) -> Any:
    """A hull around that of a rotated box, by far more than either rounds, and at most its area."""
    if rotation[1] is None:
        x, y, width, height, _ = numbers
        reach = simd.square_root(width * width + height * height) * (0.501 if rotation[0] else 1.001)
        reach = reach + (simd.absolute(x) + simd.absolute(y)) * 1e-12
        return x - reach, y - reach, x + reach, y + reach, width * height
    x1, y1, x2, y2 = numbers[0], numbers[1], numbers[0], numbers[1]
    for corner in (2, 4, 6):
        x1, y1 = simd.minimum(x1, numbers[corner]), simd.minimum(y1, numbers[corner + 1])
        x2, y2 = simd.maximum(x2, numbers[corner]), simd.maximum(y2, numbers[corner + 1])
    reach = (simd.absolute(x1) + simd.absolute(y1) + simd.absolute(x2) + simd.absolute(y2)) * 1e-12
    return x1 - reach, y1 - reach, x2 + reach, y2 + reach, simd.convert(1e-300, x1)


@inlined
def _cores(boxes: np.ndarray, words: np.ndarray, first: int, rotation: Rotation, test: Any) -> Any:
    """The sides of a register of them, and whether each box can overlap any."""
    if rotation is None:
        box = made_from(boxes, words, first, None, test[0])
    else:
        box = _outline(numbers_of(boxes, words, first, rotation), rotation)
    core = core_of(box, test)
    return (core[0], core[1], core[4], core[5]), can_overlap(box, test[0])


@helper
def _spans(
    boxes: np.ndarray, words: np.ndarray, rotation: Rotation, test: Any, cuts: np.ndarray
) -> np.ndarray:
    """A row for the cell of each side. A box that overlaps nothing has a negative left one."""
    spans, like = np.empty((4, len(words) + WIDTH), np.int8), memory.zeros(np.int8(0), WIDTH)
    for first in range(0, len(words), WIDTH):
        sides, counts = _cores(boxes, words, first, rotation, test)
        for side, values in enumerate(sides):
            cells = cells_of(cuts, side % 2, values)
            cells = simd.where(counts, cells, -1.0) if side == _LEFT else cells
            simd.store(spans, side, first, simd.convert(cells, like))
    return spans


@inlined
def sample_of(words: np.ndarray, count: int) -> np.ndarray:
    """One from each of `count` even parts, at a place that follows no period of the input."""
    sample, step = np.empty(count, np.int64), len(words) / count
    for number in range(count):
        sample[number] = words[int((number + (number * 40_503 & 0xFFFF) / 0x10000) * step)]
    return sample


@helper
def _best_cut(spans: np.ndarray, members: np.ndarray, tiles: int) -> tuple[int, int]:
    """The axis and the first cell past the cut, which is 0 if every cut crosses too many cores."""
    best, least, due = (0, 0), 0.6 * len(members), len(members) * (tiles // 2) / tiles
    for axis in range(2):
        lows, highs = np.zeros((2, CELLS), np.int32)
        for member in members:
            lows[np.uint8(spans[axis, member])] += 1
            highs[np.uint8(spans[axis + 2, member])] += 1
        begun = ended = 0
        for cell in range(1, CELLS):
            begun, ended = begun + lows[cell - 1], ended + highs[cell - 1]
            cost = 2 * (begun - ended) + abs((begun + ended) / 2 - due) / 2
            if cost < least and ended > 0 and begun < len(members):
                best, least = (axis, cell), cost
    return best


@kernel
def planned(
    engine: np.ndarray, boxes: np.ndarray, rotation: Rotation, words: np.ndarray, size: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Tiles of about `size` boxes: the cuts, each cell's tile, and each tile's first and last cells."""
    samples = np.empty((2, _SAMPLES_FOR_CUTS), boxes.dtype if rotation is None else np.float64)
    test, sample = test_of(engine), sample_of(words, _SAMPLES_FOR_CUTS)
    for first in range(0, _SAMPLES_FOR_CUTS, WIDTH):
        sides, counts = _cores(boxes, sample, first, rotation, test)
        for axis in (0, 1):
            simd.store(
                samples, axis, first, simd.nan_unless(counts, sides[axis] * 0.5 + sides[axis + 2] * 0.5)
            )
    cuts, sample = new_cuts(samples), sample_of(words, min(len(words) // size + 2, 1026) * _SAMPLES_PER_TILE)
    spans, weight = _spans(boxes, sample, rotation, test, cuts), len(words) / len(sample)
    members, count = np.empty(len(sample), np.uint32), 0
    for member in range(len(sample)):
        members[count], count = member, count + (spans[_LEFT, member] >= 0)

    # A tile that is cut keeps the first part. Each has the bounds of the members whose centres it holds.
    room = min(len(sample), CELLS * CELLS)
    edges, bounds = np.empty((room, 4), np.uint8), np.empty((room, 2), np.int64)
    grid = np.empty((CELLS, CELLS), np.uint16)
    edges[0, _LEFT], edges[0, _TOP], edges[0, _RIGHT], edges[0, _BOTTOM] = 0, 0, CELLS - 1, CELLS - 1
    bounds[0, 0], bounds[0, 1], tile, tiles = 0, count, 0, 1
    while tile < tiles:
        own = members[bounds[tile, 0] : bounds[tile, 1]]
        parts = int(len(own) * weight / size + 0.5)
        axis, cell = _best_cut(spans, own, parts) if parts > 1 else (0, 0)
        if edges[tile, axis] < cell <= edges[tile, axis + 2]:
            before = 0
            for place, member in enumerate(own):
                own[place], own[before] = own[before], member
                before += spans[axis, member] + spans[axis + 2, member] < 2 * cell
            for side in range(4):
                edges[tiles, side] = edges[tile, side]
            edges[tile, axis + 2], edges[tiles, axis] = cell - 1, cell
            bounds[tiles, 0], bounds[tiles, 1] = bounds[tile, 0] + before, bounds[tile, 1]
            bounds[tile, 1], tiles = bounds[tiles, 0], tiles + 1
            continue
        left, top, right, bottom = edges[tile]
        for y in range(top, bottom + 1):
            for x in range(left, right + 1):
                grid[y, x] = tile
        tile += 1
    return cuts, grid, edges[:tiles]


@kernel
def deal(
    engine: np.ndarray,
    boxes: np.ndarray,
    rotation: Rotation,
    cuts: np.ndarray,
    grid: np.ndarray,
    edges: np.ndarray,
    fates: np.ndarray,
    owners: np.ndarray,
    words: np.ndarray,
    row: np.ndarray,
    bounds: np.ndarray,
) -> None:
    """For `dealing`. If `row` is too short, the first of `bounds` becomes negative."""
    spans, cells = _spans(boxes, words, rotation, test_of(engine), cuts), grid.reshape(-1)
    room = len(row) + len(edges) + 1
    copies, piles = np.empty(room, np.int64), np.empty(room, np.uint16)
    count, (lefts, tops, rights, bottoms) = np.uint64(0), spans
    for place, word in enumerate(words):
        left, top, right, bottom = lefts[place], tops[place], rights[place], bottoms[place]
        if left < 0:
            fates[word & ROW_MASK] = KEPT
            if len(owners):
                owners[word & ROW_MASK] = word & ROW_MASK
            continue
        tile = cells[np.uint64(top * CELLS + left)]
        if tile == cells[np.uint64(bottom * CELLS + right)]:
            copies[count], piles[count], count = word, tile, count + np.uint64(1)
            continue
        y: Any = np.int64(top)
        while y <= bottom:
            x, below = np.int64(left), CELLS
            while x <= right:
                tile = cells[np.uint64(y * CELLS + x)]
                copies[count], piles[count] = word | SHARED, tile
                count += np.uint64(y == max(top, edges[tile, _TOP]))
                x, below = edges[tile, _RIGHT] + 1, min(below, edges[tile, _BOTTOM] + 1)
            y = below
        if np.int64(count) + len(words) - place - 1 > len(row):
            bounds[0] = -1
            return
    dealing.fill_row(copies[:count], piles[:count], row, bounds)
