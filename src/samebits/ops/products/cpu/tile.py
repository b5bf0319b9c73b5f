"""The register tile: `ROWS` rows, each read a value at a time and broadcast, by a panel of packed columns."""

import math
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from samebits.ops.products.params import PIECE
from samebits.runtime.cpu.memory import start_fetching
from samebits.runtime.cpu.registers import REGISTER_BYTES, REGISTERS, lanes_of, store_first
from samebits.runtime.cpu.simd import filled, fused, splat

ROWS = 6
VECTORS = REGISTERS // 8  # which leaves registers for one row of the panel and one broadcast
PANEL_BYTES = VECTORS * REGISTER_BYTES  # of one term
PANEL_PITCH = (PIECE + 1) * PANEL_BYTES  # packing stores whole registers, which may spill into the spare
TILE_BYTES = ROWS * PANEL_BYTES

_UNROLLED = 4
_WORD = ir.IntType(64)


class _Emitter:
    def __init__(self, builder: Any, kind: Any, vectors: int) -> None:
        self.builder, self.kind, self.vectors = builder, kind, range(vectors)
        zeros = ir.Constant(kind, None)
        self.tile = [[cgutils.alloca_once_value(builder, zeros) for _ in self.vectors] for _ in range(ROWS)]

    def at(self, address: Any, kind: Any, *offsets: Any) -> Any:
        pointer = self.builder.inttoptr(address, ir.IntType(8).as_pointer())
        for offset in offsets:
            pointer = self.builder.gep(pointer, [_WORD(offset) if isinstance(offset, int) else offset])
        return self.builder.bitcast(pointer, kind.as_pointer())

    def vector(self, address: Any, *offsets: Any) -> Any:
        return self.builder.load(self.at(address, self.kind, *offsets), align=1)

    def broadcast(self, address: Any, offset: Any) -> Any:
        value = self.builder.load(self.at(address, self.kind.element, offset), align=1)
        return splat(self.builder, value, self.kind.count)

    def fetch(self, address: Any, size: int) -> None:
        """So that it is in the cache when the chain ends."""
        for offset in range(0, size, 64):
            start_fetching(self.builder, self.builder.add(address, _WORD(offset)))

    def chain(self, rows: list[Any], offsets: Any, panel: Any, depth: Any) -> None:
        builder, most = self.builder, self.builder.and_(depth, _WORD(-_UNROLLED))
        for start, stop, step in (_WORD(0), most, _UNROLLED), (most, depth, 1):
            with cgutils.for_range_slice(builder, start, stop, _WORD(step)) as (term, _):
                listed, line = builder.mul(term, _WORD(8)), builder.mul(term, _WORD(PANEL_BYTES))
                for ahead in range(step):
                    offset = builder.load(self.at(offsets, _WORD, listed, 8 * ahead))
                    places = [ahead * PANEL_BYTES + vector * REGISTER_BYTES for vector in self.vectors]
                    columns = [self.vector(panel, line, place) for place in places]
                    for row, sums in zip(rows, self.tile, strict=True):
                        value = self.broadcast(row, offset)
                        for column, each in zip(columns, sums, strict=True):
                            builder.store(fused(builder, value, column, builder.load(each)), each)

    def total_at(self, totals: Any, row: int, vector: int) -> Any:
        return self.at(totals, self.kind, row * PANEL_BYTES + vector * REGISTER_BYTES)

    def add_totals(self, totals: Any) -> None:
        for row, sums in enumerate(self.tile):
            for vector, each in enumerate(sums):
                before = self.builder.load(self.total_at(totals, row, vector), align=1)
                self.builder.store(self.builder.fadd(before, self.builder.load(each)), each)

    def keep(self, totals: Any) -> None:
        for row, sums in enumerate(self.tile):
            for vector, each in enumerate(sums):
                self.builder.store(self.builder.load(each), self.total_at(totals, row, vector), align=1)

    def finish(self, targets: list[Any], biases: list[Any], width: Any) -> None:
        """One of the two biases is +0. Their sum is thus never -0, and so makes a zero +0."""
        builder, size = self.builder, REGISTER_BYTES // self.kind.count
        for row, (target, sums) in enumerate(zip(targets, self.tile, strict=True)):
            own = self.broadcast(biases[0], row * size)
            for vector, each in enumerate(sums):
                bias = builder.fadd(own, self.vector(biases[1], vector * REGISTER_BYTES))
                value = builder.fadd(builder.load(each), bias)
                value = builder.select(
                    builder.fcmp_ordered("==", value, value), value, filled(value, math.nan)
                )
                if vector < self.vectors[-1]:
                    builder.store(value, self.at(target, self.kind, vector * REGISTER_BYTES), align=1)
                else:
                    left = builder.sub(width, _WORD(vector * self.kind.count))
                    store_first(builder, builder.add(target, _WORD(vector * REGISTER_BYTES)), value, left)


@intrinsic
def multiply_strip(
    context: Any,
    like: Any,
    rows: Any,
    terms: Any,
    width: Any,
    totals: Any,
    ends: Any,
    targets: Any,
    biases: Any,
) -> Any:
    """One piece for `width` columns. `terms` is a table of offsets into a row, the panels, and a count.

    `ends` says whether the piece is the first and the last. Between pieces each tile's sums rest in `totals`.
    After the last they get `biases`, by row and by column, and go to the rows that start at `targets`.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.function.attributes.add("noinline")  # so that the tile has every register
        rows, terms, ends, targets, biases = (
            cgutils.unpack_tuple(builder, arguments[at]) for at in (1, 2, 5, 6, 7)
        )
        kind, (width, totals) = context.get_value_type(lanes_of(like)), arguments[3:5]

        def emit(vectors: int, panel: Any) -> None:
            def moved(address: Any, pitch: int) -> Any:
                return builder.add(address, builder.mul(panel, _WORD(pitch)))

            tile = _Emitter(builder, kind, vectors)
            with builder.if_then(builder.not_(builder.and_(*ends))):
                tile.fetch(moved(totals, TILE_BYTES), TILE_BYTES)
            with builder.if_then(ends[1]):
                for each in targets:
                    tile.fetch(moved(each, PANEL_BYTES), vectors * REGISTER_BYTES)
            tile.chain(rows, terms[0], moved(terms[1], PANEL_PITCH), terms[2])
            with builder.if_then(builder.not_(ends[0])):
                tile.add_totals(moved(totals, TILE_BYTES))
            with builder.if_else(ends[1]) as (last, earlier):
                with last:
                    places = [moved(each, PANEL_BYTES) for each in targets]
                    left = moved(width, -VECTORS * kind.count)
                    tile.finish(places, [biases[0], moved(biases[1], PANEL_BYTES)], left)
                with earlier:
                    tile.keep(moved(totals, TILE_BYTES))

        count = builder.udiv(builder.add(width, _WORD(kind.count - 1)), _WORD(kind.count))
        whole, end = builder.udiv(count, _WORD(VECTORS)), builder.append_basic_block()
        with cgutils.for_range(builder, whole) as loop:
            emit(VECTORS, loop.index)
        switch = builder.switch(builder.urem(count, _WORD(VECTORS)), end)
        for vectors in range(1, VECTORS):
            switch.add_case(vectors, block := builder.append_basic_block())
            builder.position_at_end(block)
            emit(vectors, whole)
            builder.branch(end)
        builder.position_at_end(end)

    return types.void(like, rows, terms, types.intp, types.intp, ends, targets, biases), generate
