"""Shrinks a `topk` of long lines to two of short ones.

Cut a line into groups. Its best k values lie in the k groups whose own best are best, since those alone beat
every value of any other group. An *entry* is a key above its index, so no two tie.
"""

import math
from typing import NamedTuple

import torch
import triton
import triton.language as tl

from samebits.ops.layers.cuda.lines import line_integers, locate
from samebits.ops.layers.lines import Lines
from samebits.ops.ordering.params import OrderParams, order_params
from samebits.runtime.cuda.indices import narrow, offset
from samebits.runtime.cuda.inputs import key_of, read_number
from samebits.runtime.cuda.launch import Integers, Kernel, Launch, blocks
from samebits.runtime.cuda.outputs import write_number
from samebits.runtime.cuda.results import Allocator, allocator
from samebits.runtime.cuda.vectors import tile_at

MIN_VALUES = 2**19  # of all lines. Fewer take less time than the added launches
GROUP, GROUPS_TOGETHER = 16, 32
MIN_GROUPS_PER_KEPT = 4


class Stage(NamedTuple):
    """`fill` takes the entries, the input, and the earlier stage's best entries if there are any."""

    new_entries: Allocator
    fill: Launch
    params: OrderParams  # that find the best of them


def is_worth_it(lines: Lines, params: OrderParams, dtype: torch.dtype) -> bool:
    """An entry has room for the key of a float of up to 32 bits."""
    is_long = lines.line.size >= MIN_GROUPS_PER_KEPT * GROUP * params.kept > MIN_GROUPS_PER_KEPT * GROUP
    return (
        is_long and math.prod(params.x_shape) >= MIN_VALUES and dtype.is_floating_point and dtype.itemsize < 8
    )


def stages(lines: Lines, params: OrderParams) -> tuple[list[Stage], Launch]:
    """Also the launch that takes the input, the last best entries, the values and the indices."""
    integers, kept, found = line_integers(lines), params.kept, []
    for groups, are_chosen in (blocks(lines.line.size, GROUP), False), (kept, True):
        grid = blocks(lines.total * groups, GROUPS_TOGETHER), 1
        shape = lines.total, groups * GROUP if are_chosen else groups
        options: Integers = *integers, groups, params.descending - 1
        fill = Launch(_read_groups, grid, 4, options, (are_chosen, GROUPS_TOGETHER, GROUP))
        found.append(Stage(allocator(shape, torch.int64), fill, order_params(shape, 1, kept, False)))
    return found, Launch(_write_entries, (blocks(lines.total * kept, 128), 1), 4, (*integers, kept), (128,))


@triton.jit
def _index_of(entry: tl.tensor) -> tl.tensor:
    return narrow(entry & 0x7FFF_FFFF)


@Kernel
def _read_groups(
    entries: tl.tensor,
    x: tl.tensor,
    chosen: tl.tensor,
    outer: tl.tuple,
    middle: tl.tuple,
    inner: tl.tuple,
    line: tl.tuple,
    counts: tl.tuple,
    groups: tl.tensor,  # of each line
    flip: tl.tensor,
    ARE_CHOSEN: tl.constexpr,
    GROUPS: tl.constexpr,
    GROUP: tl.constexpr,
) -> None:
    """Writes each group's best entry, or else all entries of the groups that hold those `chosen`."""
    own = (tl.program_id(0).to(tl.int64) * GROUPS + tl.arange(0, GROUPS))[:, None]
    row, place = own // groups, tl.arange(0, GROUP)[None, :]
    exists = row < counts.total
    group = _index_of(tl.load(chosen + own, exists, 0)) // GROUP if ARE_CHOSEN else narrow(own - row * groups)
    first, index = x + locate(narrow(row), outer, middle, inner, counts)[0], group * GROUP + place
    addresses, mask = tile_at(first, offset(index, line.x_stride), exists, index < line.size, 1, False)
    key = key_of(read_number(addresses, mask)) ^ narrow(flip)
    entry = tl.where(mask, key.to(tl.int64) << 32 | index, 0x7FFF_FFFF_FFFF_FFFF)
    if ARE_CHOSEN:
        tl.store(entries + own * GROUP + place, entry, exists)
    else:
        tl.store(entries + own, tl.min(entry, 1, keep_dims=True), exists)


@Kernel
def _write_entries(
    x: tl.tensor,
    entries: tl.tensor,
    values: tl.tensor,
    indices: tl.tensor,
    outer: tl.tuple,
    middle: tl.tuple,
    inner: tl.tuple,
    line: tl.tuple,
    counts: tl.tuple,
    kept: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    own = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    exists = own // kept < counts.total
    index = _index_of(tl.load(entries + own, exists, 0))
    x_at, y_at, _mask_at, _inner_at = locate(narrow(own // kept), outer, middle, inner, counts)
    y_at += own % kept * line.y_stride
    tl.store(indices + y_at, index, exists)
    write_number(values + y_at, read_number(x + (x_at + offset(index, line.x_stride)), exists), exists)
