"""All that follows from shapes, strides, types and options, kept because a call's time is the host's."""

import functools
import math
from typing import NamedTuple

import torch

from samebits.ops.detect.cuda.collecting import collect, collect_probable, windows_over
from samebits.ops.detect.cuda.softmax import Softmax
from samebits.ops.detect.cuda.writing import write_best, write_kept
from samebits.ops.detect.params import DetectParams
from samebits.ops.heads.cuda import classes
from samebits.ops.heads.cuda.box_loading import ClipParams, Layout
from samebits.ops.heads.cuda.selection import sorting_of
from samebits.runtime.cuda.launch import Integers, Launch, blocks
from samebits.runtime.cuda.results import Allocator, allocator
from samebits.runtime.cuda.scalars import to_bits

WRITING_BLOCK = 128
SOFTMAX_ANCHORS = 8  # to a program

_UNUSED = (0,)  # for a tuple that a kernel's variant does not read


class WayBack(NamedTuple):
    name: str = "none"
    size_form: tuple[int, ...] = _UNUSED  # how to read the size of the network's input
    original_form: tuple[int, ...] = _UNUSED


class Plan(NamedTuple):
    capacity: int  # of an image's list
    new_norms: Allocator | None  # for the softmax's peaks and sums
    collecting: list[Launch]
    sorting: list[Launch]  # only without NMS, which sorts for itself
    new_result: list[Allocator]
    writing: Launch


@functools.lru_cache(maxsize=1024)
def plan_for(
    params: DetectParams,
    shape: tuple[int, ...],
    strides: tuple[int, ...],
    loading: tuple[Layout, ClipParams],
    way: WayBack,
    dtypes: tuple[torch.dtype, ...],
) -> Plan:
    """`shape` and `strides` are the scores'. `dtypes` are those of boxes, scores and both kinds of sizes."""
    (images, anchors, _), scoring, top_k = shape, params.scoring, params.selection.top_k
    capacity = anchors * params.classes if scoring.every_class else anchors
    layout, dense = classes.describe(
        anchors, params.classes, strides, scoring, params.first_class * strides[2]
    )

    activation = "softmax" if params.softmax else "sigmoid" if scoring.sigmoid else "none"
    integers: Integers = (params.slots, top_k, layout, params.first_class, *loading, *way[1:])
    constants = activation, way.name, params.float64, params.columns
    steps: list[Launch] = []
    if params.suppresses:
        grid = blocks(params.slots, WRITING_BLOCK), images
        writing = Launch(write_kept, grid, 4, integers, (*constants, WRITING_BLOCK))
    else:
        steps, grid, runs, merging = sorting_of(images, capacity, scoring.float64, top_k)
        grid = max(grid[0], blocks(params.slots, 8 * WRITING_BLOCK)), images
        writing = Launch(write_best, grid, 4, (*integers, runs), (*constants, *merging))

    new_norms = allocator((images, anchors, 2), torch.float64) if params.softmax else None
    collecting = _collecting(params, images, (capacity, layout, *loading), layout, dense)
    return Plan(
        capacity, new_norms, collecting, steps, result_allocators(params, images, *dtypes[:2]), writing
    )


def result_allocators(
    params: DetectParams, images: int, box_type: torch.dtype, score_type: torch.dtype
) -> list[Allocator]:
    shape = images, params.slots
    return [
        allocator((*shape, params.columns), box_type if box_type.is_floating_point else torch.float64),
        allocator(shape, score_type),
        *(allocator(each, torch.int64) for each in (shape, shape, shape[:1])),
    ]


def _collecting(
    params: DetectParams, images: int, integers: Integers, layout: classes.Scores, dense: int
) -> list[Launch]:
    """One for each window of wanted classes."""
    every_class, softmax, first = params.scoring.every_class, params.softmax, params.first_class
    filters = params.wanted is not None, not math.isnan(params.min_size)
    constants = every_class, *filters, params.float64, params.columns, dense
    integers = (*integers, *to_bits(params.min_size))
    windows = [_UNUSED] if params.wanted is None else windows_over(params.wanted)
    if softmax is None:
        tile, sigmoid = (classes.ANCHOR_BLOCK, classes.CLASS_BLOCK), params.scoring.sigmoid
        across = blocks(layout.classes, tile[1]) if every_class else 1
        grid = blocks(layout.anchors, tile[0]) * across, images
        return [Launch(collect, grid, 4, (*integers, each), (*constants, *tile, sigmoid)) for each in windows]
    span = Softmax(-first, softmax.columns - first, *to_bits(softmax.min_gap))
    grid, tile = (blocks(layout.anchors, SOFTMAX_ANCHORS), images), (SOFTMAX_ANCHORS, classes.CLASS_BLOCK)
    return [
        Launch(collect_probable, grid, 4, (*integers, each, span), (*constants, *tile)) for each in windows
    ]
