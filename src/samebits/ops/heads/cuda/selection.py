"""From lists of candidates to what NMS keeps of their best, with no wait for the device.

The host does not know how long a list is, so it cannot size a sort to it. This merge sort has a launch for
each factor of `FAN_IN` in the lists' capacity, but does work only for the entries that are there, whatever
their scores. An entry's place in a merge is the number of entries before it, found by a binary search of each
run. Runs are cut at `top_k`, and the last merge writes straight into the table of the NMS engine.
"""

import functools
from typing import NamedTuple

import torch
import triton
import triton.language as tl

from samebits.formulas import iou
from samebits.ops.box_iou.cuda.rotated_boxes import put_numbers, read_rotated
from samebits.ops.heads.cuda.box_loading import BoxSource, address_of, read_corners
from samebits.ops.heads.cuda.candidates import (
    Candidates,
    comes_before,
    list_of,
    read_count,
    read_entries,
    write_entries,
)
from samebits.ops.heads.params import SelectionParams
from samebits.ops.nms import formulas as nms_formulas
from samebits.ops.nms.cuda import box_table
from samebits.ops.nms.cuda.suppression import suppress
from samebits.ops.nms.formulas import PIXEL_IOU
from samebits.runtime.cuda.formulas import compiled
from samebits.runtime.cuda.launch import Kernel, Launch, blocks

FAN_IN = 32  # a multiple of 4, and a power of two
MERGING_BLOCK = 128
FIRST_RUN = 1024  # an odd power of 4
MAX_ENTRIES_COUNTED = 2**16  # of all images. Counting starts sooner than merging, but takes longer for each
COUNTING_BLOCK, COUNTING_CHUNK, MAX_FIRST_PROGRAMS = 16, 128, 1056
MAX_ENTRIES_AT_ONCE = 2**18  # about what an H100 has threads for; programs loop over the rest

_from_xyxy, _from_pixels = map(compiled, (iou.from_xyxy, nms_formulas.from_pixels))


class Selected(NamedTuple):
    """The NMS engine's table, which kernels open with `open_selected`, and the sources that it kept.

    A source is a candidate's rank, above its 32-bit index.
    """

    words: torch.Tensor
    kept: torch.Tensor


class Sorting(NamedTuple):
    """All merges but the last, which take the lists, and then what a kernel needs for that one."""

    steps: list[Launch]
    grid: tuple[int, int]
    runs: tuple[int, int, int]  # the capacity, which list has the runs, and their length
    constants: tuple[bool, int, int]


def select(
    candidates: Candidates, loader: BoxSource, classes: int, selection: SelectionParams, float64: bool
) -> Selected:
    """`selection.limit` is not 0."""
    (lists, images, capacity, int64_keys), (top_k, test, labelled, limit, fmt) = candidates, selection
    steps, grid, runs, constants = sorting_of(images, capacity, int64_keys, top_k)
    for step in steps:
        step(lists)
    shape = box_table.SHAPES.get(fmt, 0)
    table = box_table.new_table(images, images * top_k, top_k, float64 or shape != 0, labelled, lists, shape)
    _merge_into_table.launch(
        grid,
        4,
        (lists, table.words, loader.boxes, loader.sizes),
        (*runs, top_k, classes, loader.layout, loader.clipping),
        (*constants, table.float64, labelled, test.metric == PIXEL_IOU, fmt),
    )
    suppress(table, test, limit, lists)  # whose entries have done their job
    return Selected(table.words, lists)


@functools.lru_cache(maxsize=256)
def sorting_of(images: int, capacity: int, int64_keys: bool, top_k: int) -> Sorting:
    at_once, run, which = min(capacity, blocks(MAX_ENTRIES_AT_ONCE, images)), FIRST_RUN, 1
    block, chunk = min(COUNTING_BLOCK, run), min(COUNTING_CHUNK, run)
    grid = min(blocks(at_once, block), blocks(MAX_FIRST_PROGRAMS, images)), images
    integers = capacity, MAX_ENTRIES_COUNTED // images
    steps = [Launch(_sort_tiles, grid, 4, integers, (int64_keys, run, block, chunk))]

    grid, constants = (blocks(at_once, MERGING_BLOCK), images), (int64_keys, FAN_IN, MERGING_BLOCK)
    while run * FAN_IN < capacity:
        steps.append(Launch(_merge_runs, grid, 4, (capacity, which, run, top_k), constants))
        run, which = run * FAN_IN, 1 - which
    return Sorting(steps, grid, (capacity, which, run), constants)


@triton.jit
def kept_of(words: tl.tensor, kept: tl.tensor) -> tl.tuple:
    """The image's kept sources and their number."""
    header = box_table.header_of(words, tl.program_id(1))
    return kept + box_table.read_header(header)[0], tl.load(header + box_table.COUNT).to(tl.int32)


@triton.jit
def open_selected(
    words: tl.tensor, kept: tl.tensor, top_k: tl.tensor, FLOAT64: tl.constexpr, LABELLED: tl.constexpr
) -> tl.tuple:
    """The image's segment, its kept sources and their number."""
    offset, size = box_table.read_header(box_table.header_of(words, tl.program_id(1)))
    segment = box_table.locate(
        words, top_k.to(tl.int64) * tl.num_programs(1), offset, size, FLOAT64, LABELLED
    )
    sources, count = kept_of(words, kept)
    return segment, sources, count


@triton.jit
def _search_step(
    search: tl.tuple, place: tl.tensor, stop: tl.tensor, step: tl.tensor, INT64_KEYS: tl.constexpr
) -> tl.tensor:
    entries, own, end = search
    passed = comes_before(entries, place + step - 1, place + step <= tl.minimum(stop, end), own, INT64_KEYS)
    return tl.where(passed, place + step, place)


@triton.jit
def merge(
    entries: tl.tensor,
    count: tl.tensor,
    start: tl.tensor,
    run: tl.tensor,
    top_k: tl.tensor,
    INT64_KEYS: tl.constexpr,
    FAN_IN: tl.constexpr,
    BLOCK: tl.constexpr,
) -> tl.tuple:
    """The entries from `start`, their places once each `FAN_IN` sorted runs are one, and which count."""
    places, length = start + tl.arange(0, BLOCK), tl.minimum(run, top_k)
    mask = (places < count) & ((places & (run - 1)) < length)
    own = read_entries(entries, places, mask, INT64_KEYS)
    search, group = (entries, own, tl.where(mask, count, 0)), places & -(run * FAN_IN)
    first_step = run
    while first_step > tl.minimum(length, count):
        first_step >>= 1

    length_of_all = tl.minimum(run * FAN_IN, count - (start & -(run * FAN_IN)))
    ahead = tl.where(length_of_all > run, 0, places - group)  # a single run needs no search
    # Each step of a search waits for a load, so four go side by side.
    offset = tl.where(length_of_all > run, 0, length_of_all)
    while offset < length_of_all:
        starts = group + offset, group + offset + run, group + offset + 2 * run, group + offset + 3 * run
        a, b, c, d = starts
        step = first_step
        while step > 0:
            a = _search_step(search, a, starts[0] + length, step, INT64_KEYS)
            b = _search_step(search, b, starts[1] + length, step, INT64_KEYS)
            c = _search_step(search, c, starts[2] + length, step, INT64_KEYS)
            d = _search_step(search, d, starts[3] + length, step, INT64_KEYS)
            step >>= 1
        ahead += (a - starts[0]) + (b - starts[1]) + (c - starts[2]) + (d - starts[3])
        offset += 4 * run
        if (offset < length_of_all) & (offset >= top_k):
            offset = tl.where(tl.min(tl.where(mask, ahead, top_k)) < top_k, offset, length_of_all)
    return own, group + ahead, mask & (ahead < top_k)


@Kernel
def _sort_tiles(
    lists: tl.tensor,
    capacity: tl.tensor,
    max_counted: tl.tensor,
    INT64_KEYS: tl.constexpr,
    RUN: tl.constexpr,
    BLOCK: tl.constexpr,
    CHUNK: tl.constexpr,
) -> None:
    """From the first list into runs in the second."""
    count = read_count(lists)
    if count <= max_counted:
        _count_runs(lists, capacity, count, INT64_KEYS, RUN, BLOCK, CHUNK)
    else:
        for start in range(tl.program_id(0) * RUN, count, tl.num_programs(0) * RUN):
            run, which = tl.full((), 1, tl.int32), tl.full((), 0, tl.int32)
            while run < RUN:
                source = list_of(lists, capacity, which, INT64_KEYS)
                entry, places, mask = merge(source, count, start, run, run * 4, INT64_KEYS, 4, RUN)
                run, which = run * 4, 1 - which
                write_entries(list_of(lists, capacity, which, INT64_KEYS), places, entry, mask, INT64_KEYS)
                tl.debug_barrier()


@triton.jit
def _count_runs(
    lists: tl.tensor,
    capacity: tl.tensor,
    count: tl.tensor,
    INT64_KEYS: tl.constexpr,
    RUN: tl.constexpr,
    BLOCK: tl.constexpr,
    CHUNK: tl.constexpr,
) -> None:
    """An entry's place is the number of those before it."""
    source = list_of(lists, capacity, 0, INT64_KEYS)
    for start in range(tl.program_id(0) * BLOCK, count, tl.num_programs(0) * BLOCK):
        places, first = start + tl.arange(0, BLOCK), start & -RUN
        word, index = read_entries(source, places, places < count, INT64_KEYS)
        ahead, own = tl.zeros((BLOCK, CHUNK), tl.int32), (word[:, None], index[:, None])
        for chunk in range(first, tl.minimum(first + RUN, count), CHUNK):
            others = chunk + tl.arange(0, CHUNK)[None, :]
            ahead += comes_before(source, others, others < count, own, INT64_KEYS).to(tl.int32)
        target = list_of(lists, capacity, 1, INT64_KEYS)
        write_entries(target, first + tl.sum(ahead, 1), (word, index), places < count, INT64_KEYS)


@Kernel
def _merge_runs(
    lists: tl.tensor,
    capacity: tl.tensor,
    which: tl.tensor,
    run: tl.tensor,
    top_k: tl.tensor,
    INT64_KEYS: tl.constexpr,
    FAN_IN: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    count, run, top_k = read_count(lists), run.to(tl.int32), top_k.to(tl.int32)
    source = list_of(lists, capacity, which, INT64_KEYS)
    target = list_of(lists, capacity, 1 - which, INT64_KEYS)
    for start in range(tl.program_id(0) * BLOCK, count, tl.num_programs(0) * BLOCK):
        if (start & (run - 1)) < top_k:
            entry, places, mask = merge(source, count, start, run, top_k, INT64_KEYS, FAN_IN, BLOCK)
            write_entries(target, places, entry, mask, INT64_KEYS)


@Kernel
def _merge_into_table(
    lists: tl.tensor,
    words: tl.tensor,
    boxes: tl.tensor,
    sizes: tl.tensor,
    capacity: tl.tensor,
    which: tl.tensor,
    run: tl.tensor,
    top_k: tl.tensor,
    classes: tl.tensor,
    layout: tl.tuple,
    clipping: tl.tuple,
    INT64_KEYS: tl.constexpr,
    FAN_IN: tl.constexpr,
    BLOCK: tl.constexpr,
    FLOAT64: tl.constexpr,
    LABELLED: tl.constexpr,
    PIXELS: tl.constexpr,
    FORMAT: tl.constexpr,
) -> None:
    count, source = read_count(lists), list_of(lists, capacity, which, INT64_KEYS)
    loader = boxes, sizes, layout, clipping
    segment = box_table.open_image(words, top_k, tl.minimum(top_k, count), FLOAT64, LABELLED)
    run, top_k, classes = run.to(tl.int32), top_k.to(tl.int32), classes.to(tl.int32)
    for start in range(tl.program_id(0) * BLOCK, count, tl.num_programs(0) * BLOCK):
        if (start & (run - 1)) < top_k:
            entry, ranks, mask = merge(source, count, start, run, top_k, INT64_KEYS, FAN_IN, BLOCK)
            anchors, labels = entry[1] // classes, entry[1] % classes
            if FORMAT == "xyxy":
                x, y = read_corners(loader, anchors, labels, mask, FLOAT64)
                box = _from_pixels(x[0], y[0], x[1], y[1]) if PIXELS else _from_xyxy(x[0], y[0], x[1], y[1])
            else:
                box = read_rotated(
                    address_of(loader, anchors, labels), layout.coordinate_stride, mask, FORMAT
                )
                put_numbers(segment[2] + ranks, segment[4], mask, box)
            origin = ranks.to(tl.int64) << 32 | entry[1]
            box_table.put(
                segment, ranks, mask, (box[0], box[1], box[2], box[3], box[4], labels), origin, LABELLED
            )
