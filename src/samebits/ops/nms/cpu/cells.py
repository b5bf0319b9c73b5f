"""Cuts an axis into *cells* to suit a sample of values, at any scale and any clustering.

A greater value never has a lesser cell. No result depends on more than that.

Cells are equal if the sample is spread evenly. Otherwise they are equal within each *stretch*, which has an
eighth of the sample. An axis's *cuts* are a row that describes both.
"""

from typing import Any

import numpy as np

from samebits.runtime.cpu import integer_lanes, memory, shuffles, simd
from samebits.runtime.cpu.jit import helper, inlined
from samebits.runtime.cpu.simd import WIDTH

CELLS = WIDTH * WIDTH

# Starts count from the origin. A scale is the cells for each unit of length, and 0 stands for stretches.
_STARTS, _SCALES, _ORIGIN, _SCALE = 0, WIDTH, 2 * WIDTH, 2 * WIDTH + 1


@helper
def new_cuts(samples: np.ndarray) -> np.ndarray:
    """For each row of `samples`, which fill registers. A NaN is no sample."""
    cuts, ranked = np.empty((len(samples), _SCALE + 1), samples.dtype), np.empty_like(samples[0])
    for axis, own in enumerate(cuts):
        count = 0
        for place in range(len(ranked)):
            ranked[place] = np.nan
        for sample in samples[axis]:
            if sample == sample:
                rank = 0
                for first in range(0, len(ranked), WIDTH):
                    rank += integer_lanes.count(simd.load(samples, axis, first) < sample)
                ranked[np.uint64(rank)], count = sample, count + 1
        for place in range(1, count):  # ties left gaps
            ranked[place] = simd.maximum(ranked[place], ranked[place - 1])
        length, is_even = ranked[count - 1] - ranked[0], True
        for stretch in range(WIDTH):
            start, stop = ranked[count * stretch >> 3], ranked[min(count * (stretch + 1) >> 3, count - 1)]
            own[_STARTS + stretch], own[_SCALES + stretch] = start - ranked[0], WIDTH / (stop - start)
            is_even &= 3 * (stop - start) < length
        # A scale that became 0 only in the lanes would give an endless value a lesser cell than all others.
        own[_ORIGIN], own[_SCALE] = ranked[0], np.float32((CELLS - 2) / length if is_even else 0)
    return cuts


@inlined
def narrowed(values: Any) -> Any:
    return simd.convert(values, memory.zeros(np.float32(0), WIDTH))


@inlined
def within(places: Any, cells: int) -> Any:
    """Even a NaN gets a cell."""
    return simd.minimum(simd.maximum(places, 0.0), cells - 1.0)


@inlined
def cells_of(cuts: np.ndarray, axis: int, values: Any) -> Any:
    """For a register of values, floats whose whole parts are their cells."""
    own = np.uint64(axis)
    values = narrowed(values - cuts[own, _ORIGIN])
    if cuts[own, _SCALE] > 0:
        return within(values * cuts[own, _SCALE] + 1.0, CELLS)
    starts, found = narrowed(simd.load(cuts, axis, _STARTS)), memory.zeros(np.int32(0), WIDTH)
    for step in (4, 2, 1):
        further = integer_lanes.add(found, simd.convert(step, found))
        found = simd.where(shuffles.chosen(starts, further) <= values, further, found)
    scales = shuffles.chosen(narrowed(simd.load(cuts, axis, _SCALES)), found)
    return simd.convert(found, values) * float(WIDTH) + within(
        (values - shuffles.chosen(starts, found)) * scales, WIDTH
    )
