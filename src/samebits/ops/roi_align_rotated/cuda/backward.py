"""The gradient of rotated RoIAlign on a GPU. Once each pixel has its list, the sums are the upright ones."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from samebits.core.planning import planned
from samebits.ops.roi_align.cuda.backward import gradient_allocator, packed_bins, zero_gradient
from samebits.ops.roi_align.cuda.regions import SamplingParams, sampling_of
from samebits.ops.roi_align.cuda.sums import summing_launches
from samebits.ops.roi_align_rotated.cuda import contribution_plan
from samebits.ops.roi_align_rotated.cuda.contribution_lists import Listing
from samebits.ops.roi_align_rotated.cuda.regions import describe
from samebits.ops.roi_align_rotated.params import RoiAlignParams, Shape
from samebits.runtime.cuda.launch import Launch, blocks
from samebits.runtime.cuda.results import Allocator, allocator
from samebits.runtime.cuda.vectors import is_aligned


class Step(NamedTuple):
    """The launches of one pass."""

    listing: Listing
    sums: list[Launch]
    is_last: bool  # of all that add to its window


def roi_align_backward(
    grad: torch.Tensor,
    boxes: torch.Tensor,
    shapes: Sequence[Shape],
    dtypes: Sequence[str],
    params: RoiAlignParams,
) -> list[torch.Tensor]:
    (shape,), (dtype,), regions = shapes, dtypes, boxes.shape[0]
    if not grad.numel() or not shape.images:
        return [zero_gradient(grad, shape, dtype)]
    bins, at_once = packed_bins(grad, params), contribution_plan.REGIONS_AT_ONCE
    sampling = sampling_of(6, (0, 0), shape, params.levels[0], params)
    result: Any = None
    for first in range(0, regions, at_once):
        count = min(at_once, regions - first)
        table = describe(boxes if count == regions else boxes[first : first + count], shape.images, params)
        if params.ratio:
            extents, samples = None, count * params.bins[0] * params.bins[1] * params.ratio**2
        else:
            extents = contribution_plan.measure(table, sampling)
            samples = _rounded_up(int(extents[-1, -1]))
        run = first, count, first + count == regions
        new_scratch, new_result, steps = _plan(shape, sampling, *run, samples, dtype, is_aligned(bins))
        scratch = new_scratch(table)
        for listing, sums, is_last in steps:
            listing(scratch, table, extents)
            if result is None:  # only now, so that the device has work meanwhile
                result = totals = new_result(grad)
            if not is_last and totals.element_size() == 2:  # sums stay in float32 between chunks
                totals = torch.empty_like(result, dtype=torch.float32)
            for add in sums:
                add(result if is_last else totals, totals, bins, scratch)
        del scratch  # so that the next run reuses the memory
    return [result]


def _rounded_up(samples: int) -> int:
    """To five bits, so that the steps of a training run share a few plans. The spare samples add nothing."""
    unit = 1 << max(samples.bit_length() - 5, 0)
    return unit * blocks(samples, unit)


@planned
def _plan(
    shape: Shape,
    sampling: SamplingParams,
    first_region: int,
    regions: int,
    are_last: bool,
    samples: int,
    dtype: str,
    bins_are_aligned: bool,
) -> tuple[Allocator, Allocator, list[Step]]:
    """Scratch memory, the result, and the passes for a run of regions. A `Launch` holds for one `dtype`."""
    float64 = dtype == "float64"
    passes, steps = contribution_plan.passes(sampling, samples, float64), []
    for part in passes:
        window, chunk, sections, is_first, is_last = part
        resumes = first_region > 0 or not is_first
        sums = summing_launches(
            shape, sampling, window, sections, 4 * chunk.samples, resumes, float64, bins_are_aligned
        )
        listing = Listing(sampling, part, first_region, regions, float64)
        steps.append(Step(listing, sums, are_last and is_last))
    words = max(part.sections.end for part in passes)
    return allocator((blocks(words, 2),), torch.int64), gradient_allocator(shape, dtype), steps
