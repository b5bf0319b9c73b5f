"""Copies weights into matrices whose rows are the terms in order, and whose columns are the filters."""

from typing import NamedTuple

import triton.language as tl

from samebits.ops.products.params import Product, Run
from samebits.runtime.cuda.indices import narrow, offset, reciprocal, split
from samebits.runtime.cuda.launch import Kernel, Launch, blocks
from samebits.runtime.cuda.vectors import VECTOR, tile_at

SIDE = 32


class _Walk(NamedTuple):
    """The terms in the source's order: three axes, each with a step there and among the packed rows."""

    terms: int
    start: int
    pitch: int
    term_tiles: int
    filter_tiles: int
    outer_stride: int
    middle_stride: int
    inner_stride: int
    outer_rows: int
    middle_rows: int
    inner_rows: int
    middle: int
    inner: int
    per_middle: int
    per_inner: int


def packing(product: Product) -> tuple[Launch, int, Product]:
    """The launch, how many values it writes, and the product that reads those."""
    outer, group, _, height, width, channels, filters = product[:7]
    pitch = blocks(filters.size, VECTOR) * VECTOR
    matrix = product.terms * pitch
    outer_size, group_size = (run.size if run.w_stride else 1 for run in (outer, group))
    axes = [
        (height.taps, height.w_stride, width.taps * channels.size),
        (width.taps, width.w_stride, channels.size),
        (channels.size, channels.w_stride, 1),
    ]
    sizes, strides, rows = zip(*sorted(axes, key=lambda axis: -abs(axis[1])), strict=True)
    tiles = blocks(product.terms, SIDE), blocks(filters.size, SIDE)
    walk = _Walk(
        product.terms,
        product.w_start,
        pitch,
        *tiles,
        *strides,
        *rows,
        *sizes[1:],
        *map(reciprocal, sizes[1:]),
    )
    launch = Launch(
        _pack,
        (tiles[0] * tiles[1] * outer_size * group_size, 1),
        4,
        (outer, Run(group_size, 0, group.w_stride), filters, walk),
        (SIDE,),
    )
    packed = product._replace(
        outer=outer._replace(w_stride=matrix * group_size * (outer_size > 1)),
        group=group._replace(w_stride=matrix * (group_size > 1)),
        height=height._replace(w_stride=width.taps * channels.size * pitch),
        width=width._replace(w_stride=channels.size * pitch),
        channels=channels._replace(w_stride=pitch),
        filters=filters._replace(w_stride=1),
        w_start=0,
    )
    return launch, matrix * outer_size * group_size, packed


@Kernel
def _pack(
    w: tl.tensor,
    packed: tl.tensor,
    outer: tl.tuple,
    group: tl.tuple,
    filters: tl.tuple,
    walk: tl.tuple,
    SIDE: tl.constexpr,
) -> None:
    program, term_tiles, filter_tiles = tl.program_id(0), narrow(walk.term_tiles), narrow(walk.filter_tiles)
    batch = program // (term_tiles * filter_tiles)
    term = (program % term_tiles * SIDE + tl.arange(0, SIDE))[None, :]
    filter_at = (program // term_tiles % filter_tiles * SIDE + tl.arange(0, SIDE))[:, None]
    rest, inner_at = split(term, walk.inner, walk.per_inner)
    outer_at, middle_at = split(rest, walk.middle, walk.per_middle)

    w += walk.start + offset(batch // narrow(group.size), outer.w_stride)
    w += offset(batch % narrow(group.size), group.w_stride)
    source = offset(outer_at, walk.outer_stride) + offset(middle_at, walk.middle_stride)
    source += offset(inner_at, walk.inner_stride)
    is_term = term < narrow(walk.terms)
    source += offset(filter_at, filters.w_stride)
    at, mask = tile_at(w, source, is_term, filter_at < filters.size, 1, False)
    values = tl.load(at, mask, 0)

    row = offset(outer_at, walk.outer_rows) + offset(middle_at, walk.middle_rows)
    row += offset(inner_at, walk.inner_rows) + offset(batch, walk.terms)
    target, mask = tile_at(packed, row * walk.pitch + filter_at, is_term, filter_at < walk.pitch, 0, True)
    tl.store(target, values, mask)
