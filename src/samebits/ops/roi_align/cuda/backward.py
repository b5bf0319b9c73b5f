"""The gradient of `roi_align` on a GPU: lists each pixel's contributions, and then adds them up."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from samebits.core.planning import planned
from samebits.ops.roi_align.cuda import contribution_plan, few_regions
from samebits.ops.roi_align.cuda.contribution_lists import listing_launches
from samebits.ops.roi_align.cuda.contribution_plan import Pass
from samebits.ops.roi_align.cuda.regions import SamplingParams, sampling_of
from samebits.ops.roi_align.cuda.sums import summing_launches
from samebits.ops.roi_align.params import NHWC, RoiAlignParams, Shape
from samebits.runtime.cuda.launch import Launch, blocks
from samebits.runtime.cuda.results import Allocator, allocator
from samebits.runtime.cuda.transpose import has_dense_planes, packing
from samebits.runtime.cuda.vectors import is_aligned


class Form(NamedTuple):
    """All of a call that its launches depend on."""

    shapes: tuple[Shape, ...]
    dtypes: tuple[str, ...]
    params: RoiAlignParams
    grad_type: torch.dtype
    box_shape: tuple[int, ...]
    box_strides: tuple[int, ...]
    box_type: torch.dtype

    def samplings(self) -> list[SamplingParams]:
        levels = zip(self.shapes, self.params.levels, strict=True)
        return [sampling_of(self.box_shape[1], self.box_strides, *each, self.params) for each in levels]


class Step(NamedTuple):
    part: Pass
    listing: tuple[Launch, Launch, Launch]
    sums: list[Launch]


Plan = tuple[Allocator, list[tuple[Allocator, list[Step]]]]  # for scratch memory, and for each level


def roi_align_backward(
    grad: torch.Tensor,
    boxes: torch.Tensor,
    shapes: Sequence[Shape],
    dtypes: Sequence[str],
    params: RoiAlignParams,
) -> list[torch.Tensor]:
    if not grad.numel() or not shapes[0].images:
        return [zero_gradient(grad, *each) for each in zip(shapes, dtypes, strict=True)]
    form = Form(tuple(shapes), tuple(dtypes), params, grad.dtype, boxes.shape, boxes.stride(), boxes.dtype)
    regions, step = form.box_shape[0], max(contribution_plan.MAX_MEASURED // len(shapes), 1)
    if few_regions.are_few(regions, params):
        results = []
        for new_result, write in _unlisted_plan(form, grad.stride()):
            write(result := new_result(grad), grad, boxes)
            results.append(result)
        return results
    sums: list[Any] = [(None, None)] * len(shapes)
    if params.ratio or regions <= step:
        _add_regions(sums, grad, boxes, form, True, True)
    else:
        for first in range(0, regions, step):
            run = grad[first : first + step], boxes[first : first + step]
            _add_regions(
                sums, *run, form._replace(box_shape=run[1].shape), not first, first + step >= regions
            )
    return [result for result, _ in sums]


def _add_regions(
    sums: list[Any], grad: torch.Tensor, boxes: torch.Tensor, form: Form, is_first: bool, is_last: bool
) -> None:
    """`sums` gets each level's result, and its totals so far. The flags are for this run of regions."""
    params = form.params
    all_bins = None if params.float64 else packed_bins(grad, params)
    bins_are_aligned = all_bins is not None and is_aligned(all_bins)
    if params.ratio:
        measured, (new_scratch, levels) = None, _fixed_plan(form, bins_are_aligned)
    else:
        samplings = form.samplings()
        measured = contribution_plan.measure(boxes, samplings, params.float64)
        passes = [
            contribution_plan.passes(sampling, form.box_shape[0], params.float64, known, is_first, is_last)
            for sampling, known in zip(samplings, measured.cpu().numpy(), strict=True)
        ]
        new_scratch, levels = _plan(form, bins_are_aligned, passes)

    scratch = new_scratch(boxes)
    for level, (new_result, steps) in enumerate(levels):
        extents = scratch if measured is None else measured[level]
        result, totals = sums[level]
        for part, (count, reserve, write), adding in steps:
            count(scratch, boxes, extents)
            reserve(scratch)
            write(scratch, boxes, extents)
            if result is None:  # only now, so that the device has work meanwhile
                result = totals = new_result(grad)
            if not part.is_last and totals.element_size() == 2:  # sums stay in float32 between chunks
                totals = torch.empty_like(result, dtype=torch.float32)
            bins = packed_bins(grad.narrow(0, *part.chunk[:2]), params) if all_bins is None else all_bins
            target = result if part.is_last else totals
            for add in adding:
                add(target, target if part.is_first else totals, bins, scratch)
            del bins  # so that the next pass reuses the memory
        sums[level] = result, totals


@planned
def _unlisted_plan(form: Form, grad_strides: tuple[int, ...]) -> list[tuple[Allocator, Launch]]:
    strides = tuple(grad_strides[axis] for axis in form.params.axes)
    return [
        (
            gradient_allocator(shape, dtype),
            few_regions.writing(shape, sampling, form.box_shape[0], strides, form.params.float64),
        )
        for shape, dtype, sampling in zip(form.shapes, form.dtypes, form.samplings(), strict=True)
    ]


@planned
def _fixed_plan(form: Form, bins_are_aligned: bool) -> Plan:
    passes = [
        contribution_plan.passes(each, form.box_shape[0], form.params.float64) for each in form.samplings()
    ]
    return _plan(form, bins_are_aligned, passes)


def _plan(form: Form, bins_are_aligned: bool, passes: list[list[Pass]]) -> Plan:
    """The passes share their scratch memory, since allocating takes as long as a launch."""
    float64 = form.params.float64

    def step(shape: Shape, sampling: SamplingParams, part: Pass) -> Step:
        window, chunk, sections, is_first, _ = part
        skipped = chunk.first_region * math.prod(form.params.bins) * shape.channels if float64 else 0
        options = not is_first, float64, bins_are_aligned, skipped
        sums = summing_launches(shape, sampling, window, sections, chunk.contributions, *options)
        return Step(part, listing_launches(sampling, part, float64), sums)

    words = max(part.sections.end for parts in passes for part in parts)
    return allocator((blocks(words, 2),), torch.int64), [
        (gradient_allocator(shape, dtype), [step(shape, sampling, part) for part in parts])
        for shape, dtype, sampling, parts in zip(
            form.shapes, form.dtypes, form.samplings(), passes, strict=True
        )
    ]


def _sizes(shape: Shape) -> tuple[int, int, int, int]:
    images, height, width, channels, channels_last = shape
    return (images, height, width, channels) if channels_last else (images, channels, height, width)


def gradient_allocator(shape: Shape, dtype: str) -> Allocator:
    return allocator(_sizes(shape), getattr(torch, dtype))


def zero_gradient(like: torch.Tensor, shape: Shape, dtype: str) -> torch.Tensor:
    return like.new_zeros(_sizes(shape), dtype=getattr(torch, dtype))


def packed_bins(grad: torch.Tensor, params: RoiAlignParams) -> torch.Tensor:
    """`grad` as it lies in memory when it is dense and in the order region, y, x, channel."""
    if params.axes == NHWC and grad.is_contiguous():
        return grad
    plan = _packing_plan(grad.shape, grad.stride(), grad.dtype, is_aligned(grad), params.axes)
    if plan is None:
        return grad.permute(params.axes).contiguous()
    new_bins, pack = plan
    pack(bins := new_bins(grad), grad)
    return bins


@planned
def _packing_plan(
    shape: tuple[int, ...], strides: tuple[int, ...], dtype: torch.dtype, aligned: bool, axes: tuple[int, ...]
) -> tuple[Allocator, Launch] | None:
    sizes, strides = (tuple(values[axis] for axis in axes) for values in (shape, strides))
    if sizes[3] == 1 or sizes[1] * sizes[2] == 1 or not has_dense_planes(sizes, strides):
        return None
    return allocator(sizes, dtype), packing(0, sizes, strides, aligned)
