"""Cuts the rotated gradient into passes whose lists fit in scratch memory, keeping the order of every sum.

Samples are numbered in the contract's order, across regions. A pass takes a *chunk*, which is any run of
those numbers, and a *window* of pixels. With a fixed sampling ratio the host knows how many samples there
are. Adaptive sampling measures the rectangle of them that may reach the map, and waits for their number.
"""

import itertools
from typing import NamedTuple

import torch
import triton.language as tl

from samebits.ops.roi_align.cuda import contribution_plan as upright
from samebits.ops.roi_align.cuda.contribution_plan import Window, rectangle_near_map
from samebits.ops.roi_align.cuda.regions import SamplingParams
from samebits.ops.roi_align_rotated.cuda.regions import read_region, spans_of
from samebits.runtime.cuda.launch import Kernel, blocks

SCRATCH_BYTES = 58 * 10**6
REGIONS_AT_ONCE = 2**15  # their table and extents take up to another 4.5 MB
CROWD = 4096  # a cell with more samples is sorted by a search. On an H200, that takes 1 ns for each sample

# A measured region: the start and end of its samples that may reach the map, along each of its axes, and the
# number of such samples in all regions up to and including it.
EXTENT_FIELDS = tl.constexpr(5)


class Chunk(NamedTuple):
    first: int
    samples: int


class Sections(NamedTuple):
    """Where each array starts in scratch memory, in 32-bit words."""

    cell_counts: int  # cleared for each pass, with the four counters before it
    places: int  # by sample: the y of each, and then the x of each
    weights: int  # by contribution, as are the next two
    bins: int
    divisors: int
    sample_cells: int  # by sample, as are the next three
    sample_bins: int
    sample_divisors: int
    order: int
    cell_starts: int
    crowded_cells: int
    starts: int  # by pixel, as is the next
    lengths: int
    long_lists: int  # their pixels
    end: int


class Pass(NamedTuple):
    window: Window
    chunk: Chunk
    sections: Sections
    is_first: bool  # for its window, as is the next
    is_last: bool


def cells_of(window: Window, width: int) -> int:
    """Samples in the row above a window reach into it, so each of its images has a row more."""
    return window.images * (window.rows + 1) * width


def passes(sampling: SamplingParams, samples: int, float64: bool) -> list[Pass]:
    """In the order in which they must run. A window has at least one, for at least one sample."""
    found, samples = [], max(samples, 1)
    for window in upright.windows(sampling):
        one, two = (4 * _lay_out(count, window, sampling, float64).end for count in (0, 1))
        count = blocks(samples, max((SCRATCH_BYTES - one) // (two - one + 1), 1))
        edges = [samples * index // count for index in range(count + 1)]
        for first, end in itertools.pairwise(edges):
            sections = _lay_out(end - first, window, sampling, float64)
            found.append(Pass(window, Chunk(first, end - first), sections, first == 0, end == samples))
    return found


def _lay_out(samples: int, window: Window, sampling: SamplingParams, float64: bool) -> Sections:
    contributions, pixels = 4 * samples, window.images * window.rows * sampling.width
    overshoot, divides = 2 * upright.LONG_LIST, upright.divides(sampling)  # loads run ahead of the adds
    cells = cells_of(window, sampling.width)
    floats = 2 * samples << float64, contributions << float64
    by_contribution = contributions + overshoot, contributions * divides
    by_sample = samples, samples, samples * divides, samples
    rest = cells, samples // CROWD, pixels, pixels, contributions // upright.LONG_LIST
    return Sections._make(upright.starts_of(4, cells, *floats, *by_contribution, *by_sample, *rest))


def measure(table: torch.Tensor, sampling: SamplingParams) -> torch.Tensor:
    """(`EXTENT_FIELDS`, regions). A region that is bad or outside is empty."""
    extents = table.new_empty((EXTENT_FIELDS.value, table.shape[0]), dtype=torch.int64)
    _measure_rotated.launch((table.shape[0], 1), 1, (extents, table), (sampling,), (32,))
    extents[-1].cumsum_(0)
    return extents


@Kernel
def _measure_rotated(extents: tl.tensor, table: tl.tensor, sampling: tl.tuple, BINS: tl.constexpr) -> None:
    region = tl.program_id(0)
    good, _, down, across, frame = read_region(table, region, region >= 0, sampling.ratio.to(tl.int32))
    top, bottom, left, right = rectangle_near_map(
        good, down, across, spans_of(frame, sampling), sampling, BINS
    )
    fields = top, bottom, left, right, (bottom - top).to(tl.int64) * (right - left)
    for field in tl.static_range(EXTENT_FIELDS):
        tl.store(extents + field * tl.num_programs(0) + region, fields[field])
