"""Cuts the RoIAlign gradient into passes whose lists fit in scratch memory, keeping the order of every sum.

A pass takes a *chunk* of samples and a *window* of pixels. Samples are counted along each axis across all
of a region's bins. With a fixed sampling ratio the host knows their number. Adaptive sampling measures it,
for all levels together, and waits for the device once for each `MAX_MEASURED` extents.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
import triton
import triton.language as tl

from samebits.ops.roi_align.cuda.regions import SamplingParams, read_region, samples_to_visit, spans_of
from samebits.runtime.cuda.launch import Kernel, blocks

SCRATCH_BYTES = 60 * 10**6
MAX_MEASURED = 2**16  # regions times levels. Their extents take another 3.7 MB
LONG_LIST = 256  # a pixel with more contributions gets programs to itself
MAX_WINDOW_PIXELS = 2**21
MAX_SAMPLES_DOWN = 2**19  # a launch grid is limited in its second dimension

# A measured region: the start and end of its samples that reach the map, along y and along x; its samples per
# bin, along y and along x; and the contributions of all regions up to and including it.
EXTENT_FIELDS = tl.constexpr(7)


class Window(NamedTuple):
    """Whole images, or some rows of one."""

    first_image: int
    images: int
    top: int
    rows: int


class Chunk(NamedTuple):
    """The same rectangle of samples from each of a run of regions, or else each one's measured rectangle."""

    first_region: int
    regions: int
    contributions: int  # at most
    y_start: int
    y_end: int  # of measured rectangles, the height of the tallest
    x_start: int
    x_end: int
    contributions_before: int = -1  # not negative for measured rectangles


class Sections(NamedTuple):
    """Where each array starts in scratch memory, in 32-bit words."""

    weights: int  # by contribution, as are the next two
    bins: int
    divisors: int
    places: (
        int  # by a region's first pair of hits on a pixel: where its contributions start in that pixel's list
    )
    starts: int  # by pixel, as is the next
    lengths: int
    long_lists: int  # their pixels
    records: int  # seven fields, each by region
    hit_counts: int  # by region and coordinate, rows before columns, as is the next
    first_hits: int
    end: int


class Pass(NamedTuple):
    window: Window
    chunk: Chunk
    sections: Sections
    is_first: bool  # for its window, as is the next
    is_last: bool


def divides(sampling: SamplingParams) -> bool:
    """Whether contributions carry their bin's sample count. A power of two has an exact inverse instead."""
    return sampling.ratio.bit_count() != 1


def passes(
    sampling: SamplingParams,
    regions: int,
    float64: bool,
    extents: np.ndarray | None = None,
    is_first: bool = True,
    is_last: bool = True,
) -> list[Pass]:
    """In the order in which they must run. `extents` is one level of what `measure` returns.

    The flags say that no other regions come before these, and none after.
    """
    found = []
    for window in windows(sampling):
        chunks = _chunks(sampling, window, regions, float64, extents)
        for index, chunk in enumerate(chunks):
            sections = _lay_out(chunk, window, sampling, float64)
            ends = is_first and index == 0, is_last and index == len(chunks) - 1
            found.append(Pass(window, chunk, sections, *ends))
    return found


def _lay_out(chunk: Chunk, window: Window, sampling: SamplingParams, float64: bool) -> Sections:
    contributions, pixels = chunk.contributions, window.images * window.rows * sampling.width
    coordinates = chunk.regions * (sampling.height + sampling.width)
    overshoot = 2 * LONG_LIST  # loads run ahead of the adds, past the end of the last list too
    by_contribution = (
        contributions << float64,
        contributions + overshoot,
        contributions * divides(sampling),
        contributions,
    )
    rest = pixels, pixels, contributions // LONG_LIST, 7 * chunk.regions, coordinates, coordinates
    return Sections._make(starts_of(4, *by_contribution, *rest))


def starts_of(*sizes: int) -> Iterator[int]:
    """Of the sections after the first, in words. Each is aligned for a load of four."""
    return itertools.accumulate(4 * blocks(size, 4) for size in sizes)


def windows(sampling: SamplingParams) -> list[Window]:
    images, height = sampling.images, sampling.height
    rows = max(MAX_WINDOW_PIXELS // sampling.width, 1)
    if rows >= height:
        step = rows // height
        return [Window(first, min(step, images - first), 0, height) for first in range(0, images, step)]
    return [
        Window(image, 1, top, min(rows, height - top))
        for image in range(images)
        for top in range(0, height, rows)
    ]


def _chunks(
    sampling: SamplingParams, window: Window, regions: int, float64: bool, extents: np.ndarray | None
) -> list[Chunk]:
    """In order, and never none."""
    contribution_bytes = 12 + 4 * float64 + 4 * divides(sampling)
    # Half of a float64 gradient is copied at a time, which is no larger than all of a float32 one.
    max_regions = blocks(regions, 2) if float64 else regions
    budget = SCRATCH_BYTES - 8 * window.images * window.rows * sampling.width
    region_bytes = 8 * (sampling.height + sampling.width) + 28
    max_contributions = (budget - region_bytes) // contribution_bytes
    if extents is None:
        down, across = sampling.bins_y * sampling.ratio, sampling.bins_x * sampling.ratio
        contributions = 4 * down * across
        if contributions > max_contributions or down > MAX_SAMPLES_DOWN:
            extent = 0, down, 0, across, sampling.ratio, sampling.ratio
            return [
                piece
                for region in range(regions)
                for piece in _pieces(region, extent, max_contributions // 4)
            ]
        step = min(budget // (contributions * contribution_bytes + region_bytes), max_regions)
        counts = [(first, min(step, regions - first)) for first in range(0, regions, step)]
        return [Chunk(first, count, count * contributions, 0, down, 0, across) for first, count in counts]

    heights, contributions_before = extents[:, 1] - extents[:, 0], np.concatenate([[0], extents[:, -1]])
    costs = (
        np.minimum(np.diff(contributions_before), max_contributions + 1) * contribution_bytes + region_bytes
    )
    bytes_before = np.concatenate([[0], np.where(heights > MAX_SAMPLES_DOWN, budget + 1, costs).cumsum()])
    found: list[Chunk] = []
    first = 0
    while first < regions:
        end = int(bytes_before.searchsorted(bytes_before[first] + budget, "right")) - 1
        end = min(end, first + max_regions)
        if end == first:
            found += _pieces(first, extents[first, :6].tolist(), max_contributions // 4)
        else:
            before, tallest = int(contributions_before[first]), max(int(heights[first:end].max()), 1)
            found.append(
                Chunk(first, end - first, int(contributions_before[end]) - before, 0, tallest, 0, 0, before)
            )
        first = max(end, first + 1)
    return found


def _pieces(region: int, extent: Sequence[int], max_samples: int) -> Iterator[Chunk]:
    """A region too large for one chunk: runs of bins from one row of them, or strips of one bin."""
    y_start, y_end, x_start, x_end, down, across = extent
    for top, bottom in _cut(y_start, y_end, down):
        bins_at_once = max(max_samples // ((bottom - top) * across), 1)
        for left, right in _cut(x_start, x_end, bins_at_once * across):
            strip = max(max_samples // (right - left), 1)
            for first in range(top, bottom, strip):
                end = min(first + strip, bottom)
                yield Chunk(region, 1, 4 * (end - first) * (right - left), first, end, left, right)


def _cut(start: int, end: int, step: int) -> Iterator[tuple[int, int]]:
    """The range cut at the multiples of `step`."""
    return ((max(edge, start), min(edge + step, end)) for edge in range(start - start % step, end, step))


def measure(boxes: torch.Tensor, samplings: Sequence[SamplingParams], float64: bool) -> torch.Tensor:
    """(levels, regions, `EXTENT_FIELDS`). A region that is bad, outside or on another level is empty."""
    regions = boxes.shape[0]
    extents = boxes.new_empty((len(samplings), regions, EXTENT_FIELDS.value), dtype=torch.int64)
    for level, sampling in enumerate(samplings):
        _measure.launch((regions, 1), 1, (extents, boxes), (sampling, level * regions), (float64, 32))
    extents[..., -1].cumsum_(1)
    return extents


@triton.jit
def _reach(
    axis: tl.tuple, good: tl.tensor, bin_count: tl.tensor, span: tl.tuple, BINS: tl.constexpr
) -> tl.tuple:
    start, end = tl.full((BINS,), 0x7FFF_FFFF, tl.int32), tl.zeros((BINS,), tl.int32)
    for first_bin in range(0, bin_count.to(tl.int32), BINS):
        bins = first_bin + tl.arange(0, BINS)
        first, count = samples_to_visit(axis, bins, good & (bins < bin_count), span)
        start = tl.where(count > 0, tl.minimum(start, bins * axis[2] + first), start)
        end = tl.where(count > 0, bins * axis[2] + first + count, end)
    return tl.minimum(tl.min(start), tl.max(end)), tl.max(end)


@triton.jit
def rectangle_near_map(
    good: tl.tensor, down: tl.tuple, across: tl.tuple, spans: tl.tuple, sampling: tl.tuple, BINS: tl.constexpr
) -> tl.tuple:
    """The start and end of one region's samples that reach the map, along y and along x."""
    y_start, y_end = _reach(down, good, sampling.bins_y, spans[0], BINS)
    x_start, x_end = _reach(across, good & (y_end > 0), sampling.bins_x, spans[1], BINS)
    return y_start, tl.where(x_end > 0, y_end, y_start), x_start, x_end


@Kernel
def _measure(
    extents: tl.tensor,
    boxes: tl.tensor,
    sampling: tl.tuple,
    first_row: tl.tensor,
    FLOAT64: tl.constexpr,
    BINS: tl.constexpr,
) -> None:
    region = tl.program_id(0)
    _, good, _, down, across = read_region(
        boxes, region, region >= 0, sampling, sampling.ratio.to(tl.int32), FLOAT64
    )
    spans = spans_of(sampling, down[1])
    y_start, y_end, x_start, x_end = rectangle_near_map(good, down, across, spans, sampling, BINS)
    fields = (
        y_start,
        y_end,
        x_start,
        x_end,
        down[2],
        across[2],
        4 * (y_end - y_start).to(tl.int64) * (x_end - x_start),
    )
    for field in tl.static_range(EXTENT_FIELDS):
        tl.store(extents + (first_row + region) * EXTENT_FIELDS + field, fields[field])
