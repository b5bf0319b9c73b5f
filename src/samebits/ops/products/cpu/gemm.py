"""The CPU's GEMM. A task takes a block of the result through all its pieces.

The columns are whichever of pixels and filters lie side by side in the result. For each piece they are
packed into panels, which stay in the cache while strips of rows are read where they lie. So a thread's
scratch memory is all that is needed, whatever the sizes.
"""

import itertools
from typing import Any, NamedTuple

from samebits.ops.chains.cpu.ending import end_rows, ending_plan
from samebits.ops.chains.params import Ending
from samebits.ops.layers.cpu.arrays import ZEROS, entry, set_entry
from samebits.ops.products.cpu import lines as line_steps
from samebits.ops.products.cpu.lines import LEFT, LINE_ENTRIES, RUN_ENTRIES, SOURCE, TARGET, TOP, Factor
from samebits.ops.products.cpu.tile import PANEL_BYTES, PANEL_PITCH, ROWS, TILE_BYTES, multiply_strip
from samebits.ops.products.params import PIECE, Axis, Product, Run
from samebits.runtime.cpu import team
from samebits.runtime.cpu.jit import helper, inlined
from samebits.runtime.cpu.memory import prefetch, read, write
from samebits.runtime.cpu.registers import measures, register

MAX_ROWS = 170 * ROWS
MAX_COLUMN_BYTES = 1024
MAX_BLOCK_BYTES = 2**18  # its totals and panels share the second-level cache
# In the time of one tile:
PACKING_COST = 3.0  # of a panel
FETCHING_COST = 0.4  # of a strip

# Where a task keeps what, in its scratch memory.
_PANELS, _TOTALS, _ROW_TABLE, _COLUMN_TABLE, _RUNS, _OFFSETS, _STEPS, _STRIP, _ROW_BIASES, _COLUMN_BIASES = (
    itertools.accumulate(
        [
            0,
            MAX_COLUMN_BYTES // PANEL_BYTES * PANEL_PITCH,
            MAX_BLOCK_BYTES,
            1024 * LINE_ENTRIES * 8,
            256 * LINE_ENTRIES * 8,
            256 * RUN_ENTRIES * 8,
            PIECE * 8,
            PIECE * 8,
            ROWS * 2 * PIECE * 8,
            1024 * 8,
        ]
    )
)


class Blocks(NamedTuple):
    rows: int
    columns: int
    down: int  # how many there are
    along: int
    terms: int
    groups: int
    outer_stride: int  # these three are the result's
    group_stride: int
    start: int
    across: int  # 1 if the pixels are the columns


def job(product: Product, size: int, threads: int, ending: Ending | None = None) -> team.Job:
    """The weights are a plain matrix. With an `ending`, there are several filters, side by side."""
    outer, group, images, height, width, channels, filters = product[:7]
    is_padded = height.is_padded or width.is_padded
    is_matrix = product.taps == 1 and width.outputs == product.pixels and not is_padded
    x_lines = Factor(
        *(product.pixels, product.x_start, outer.x_stride, group.x_stride, images, height, width),
        *(channels.size, channels.x_stride, int(is_padded), int(is_matrix)),
    )
    in_a_row = Run(), Axis(1, 0, 0, 1), Axis(filters.size, filters.w_stride, filters.y_stride, filters.size)
    w_lines = Factor(
        *(filters.size, product.w_start, outer.w_stride, group.w_stride, *in_a_row),
        *(product.terms, product.term_stride or 0, 0, 1),
    )
    across = filters.y_stride != 1 or (filters.size == 1 and width.y_stride == 1)
    rows, columns = (w_lines, x_lines) if across else (x_lines, w_lines)
    strips, panels = _block_for(
        -(-rows.total // ROWS), -(-columns.total * size // PANEL_BYTES), product, threads
    )
    block = strips * ROWS, panels * PANEL_BYTES // size
    grid = -(-rows.total // block[0]), -(-columns.total // block[1])
    result = outer.y_stride, group.y_stride, product.y_start
    blocks = Blocks(*block, *grid, product.terms, group.size, *result, int(across))
    plan = ZEROS[size], rows, columns, blocks, ending_plan(ending, group.size * filters.size)
    return _multiply_blocks(plan, product.batches * grid[0] * grid[1], threads)


def _block_for(strips: int, panels: int, product: Product, threads: int) -> tuple[int, int]:
    """Larger blocks pack and fetch less, and smaller ones share the work out more evenly."""

    def time_of(block: tuple[int, int]) -> float:
        tasks = product.batches * -(-strips // block[0]) * -(-panels // block[1])
        rounds = -(-tasks // threads) + 0.15 * (threads > 1)  # for a thread that is late or slow
        return rounds * (block[0] * block[1] + PACKING_COST * block[1] + FETCHING_COST * block[0])

    def even_parts(total: int, most: int) -> set[int]:
        fewest = -(-total // most)
        return {-(-total // parts) for parts in (*range(fewest, fewest + threads), 2 * fewest, 4 * fewest)}

    return min(
        (
            (tall, wide)
            for wide in even_parts(panels, MAX_COLUMN_BYTES // PANEL_BYTES)
            for tall in even_parts(strips, min(MAX_ROWS // ROWS, MAX_BLOCK_BYTES // (wide * TILE_BYTES)))
        ),
        key=time_of,
    )


@helper
def _multiply_strip(
    like: Any, rows: Any, terms: Any, width: int, totals: int, ends: Any, targets: Any, biases: Any
) -> None:
    multiply_strip(like, rows, terms, width, totals, ends, targets, biases)


@inlined
def _of_strip(table: int, count: int, base: int) -> tuple[int, ...]:
    """An entry for each of `ROWS` rows, plus `base`. Rows past `count` repeat the last, results and all."""
    return (
        base + entry(table, 0),
        base + entry(table, min(1, count - 1) * LINE_ENTRIES),
        base + entry(table, min(2, count - 1) * LINE_ENTRIES),
        base + entry(table, min(3, count - 1) * LINE_ENTRIES),
        base + entry(table, min(4, count - 1) * LINE_ENTRIES),
        base + entry(table, min(5, count - 1) * LINE_ENTRIES),
    )


@inlined
def _spaced(first: int, stride: int, count: int) -> tuple[int, ...]:
    last = first + (count - 1) * stride
    a, b, c = min(first + stride, last), min(first + 2 * stride, last), min(first + 3 * stride, last)
    return first, a, b, c, min(first + 4 * stride, last), last


@helper
def _copy_biases(like: Any, source: int, count: int, length: int, target: int) -> None:
    """Zeros if there is no `source`. Past `count`, the last one repeats."""
    size = measures(register(like, 1))[1]
    for at in range(length):
        write(target + at * size, read(like, source + min(at, count - 1) * size) if source else like)


@helper
def _piece(
    like: Any, rows: Factor, counts: Any, start: int, stop: int, ends: Any, result: Any, scratch: int
) -> None:
    """Takes each strip past all the panels. `result` is y, the ending, its table, and y's residual less y."""
    y, ending, ending_table, to_residual = result
    size, (row_count, column_count) = measures(register(like, 1))[1], counts
    totals, columns, per_panel = scratch + _TOTALS, scratch + _COLUMN_TABLE + 8 * TARGET, PANEL_BYTES // size
    for first in range(0, row_count, ROWS):
        table, count = scratch + _ROW_TABLE + first * LINE_ENTRIES * 8, min(ROWS, row_count - first)
        in_place = rows.channel_stride == 1 or rows.channels < 8  # far-apart terms would evict one another
        for at in range(0, count * LINE_ENTRIES * rows.is_padded, LINE_ENTRIES):
            in_place &= line_steps.is_inside(rows.height, entry(table, at + TOP))
            in_place &= line_steps.is_inside(rows.width, entry(table, at + LEFT))
        if in_place:
            sources, offsets = _of_strip(table + 8 * SOURCE, count, 0), scratch + _OFFSETS
        else:
            line_steps.gather_rows(like, rows, table, count, start, stop, scratch + _STRIP)
            sources, offsets = _spaced(scratch + _STRIP, 2 * PIECE * size, count), scratch + _STEPS
        for row in range(ROWS, min(2 * ROWS, row_count - first)):
            for term in range(0, stop - start, 64 // size):
                prefetch(entry(table, row * LINE_ENTRIES + SOURCE) + entry(scratch + _OFFSETS, term))

        has_ending, y_block = ends[1] and ending.filters > 0, y + entry(columns, 0)
        for row in range(count if has_ending and ending.residual else 0):
            for at in range(0, column_count * size, 64):
                prefetch(y_block + to_residual + entry(table, row * LINE_ENTRIES + TARGET) + at)

        column = 0
        while column < column_count:
            # The last piece goes straight to the result, wherever the columns are adjacent there.
            width, place = column_count - column, entry(columns, column * LINE_ENTRIES)
            is_dense = not ends[1] or _are_adjacent(columns, column, width, size)
            if not is_dense:
                width = min(width, per_panel)
                is_dense = _are_adjacent(columns, column, width, size)
            targets, kept = _of_strip(table + 8 * TARGET, count, y + place), totals + column * size * ROWS
            terms = offsets, scratch + _PANELS + column // per_panel * PANEL_PITCH, stop - start
            biases = scratch + _ROW_BIASES + first * size, scratch + _COLUMN_BIASES + column * size
            written = targets if is_dense else _spaced(kept, PANEL_BYTES, ROWS)
            _multiply_strip(like, sources, terms, width, kept, ends, written, biases)
            for row in range(0 if is_dense else count):
                for at in range(width):
                    target = targets[row] - place + entry(columns, (column + at) * LINE_ENTRIES)
                    write(target, read(like, kept + row * PANEL_BYTES + at * size))
            column += width
        # An activation waits long for its own steps, so short rows take it together.
        together = count if _are_adjacent(table + 8 * TARGET, 0, count, column_count * size) else 1
        for row in range(0, count if has_ending else 0, together):
            sums = y_block + entry(table, row * LINE_ENTRIES + TARGET)
            end_rows(ending, sums, ending_table, sums + to_residual, together, column_count, scratch)
        totals += -(-column_count // per_panel) * TILE_BYTES


@inlined
def _are_adjacent(columns: int, first: int, count: int, size: int) -> bool:
    last = entry(columns, (first + count - 1) * LINE_ENTRIES)
    return last - entry(columns, first * LINE_ENTRIES) == (count - 1) * size


@team.shared
def _multiply_blocks(plan: Any, arrays: Any, index: int, scratch: int) -> None:
    (like, rows, columns, blocks, ending), (x, w, bias, y, ending_table, residual) = plan, arrays
    size, to_residual = measures(register(like, 1))[1], residual - y
    rest, along = divmod(index, blocks.along)
    batch, down = divmod(rest, blocks.down)
    outer, group = divmod(batch, blocks.groups)
    first_row, first_column = down * blocks.rows, along * blocks.columns
    counts = min(blocks.rows, rows.total - first_row), min(blocks.columns, columns.total - first_column)
    y += size * (blocks.start + outer * blocks.outer_stride + group * blocks.group_stride)

    table, (row_source, column_source) = scratch + _COLUMN_TABLE, (w, x) if blocks.across else (x, w)
    row_source += size * (rows.start + outer * rows.outer_stride + group * rows.group_stride)
    column_source += size * (columns.start + outer * columns.outer_stride + group * columns.group_stride)
    line_steps.locate(rows, row_source, size, first_row, counts[0], scratch + _ROW_TABLE)
    line_steps.locate(columns, column_source, size, first_column, counts[1], table)
    by_row = bias + size * (group * rows.total + first_row) if bias and blocks.across else 0
    by_column = bias + size * (group * columns.total + first_column) if bias and not blocks.across else 0
    _copy_biases(like, by_row, counts[0], blocks.rows, scratch + _ROW_BIASES)
    _copy_biases(like, by_column, counts[1], blocks.columns, scratch + _COLUMN_BIASES)
    for term in range(PIECE):
        set_entry(scratch + _STEPS, term, term * size)

    ending_table += size * (group * columns.total + first_column) if ending_table else 0
    result = y, ending, ending_table, to_residual
    transposes = columns.is_matrix and columns.channel_stride == 1 and columns.width.x_stride != 1
    runs = 0 if transposes else line_steps.cut_into_runs(like, columns, table, counts[1], scratch + _RUNS)
    for start in range(0, max(blocks.terms, 1), PIECE):
        stop, panels = min(start + PIECE, blocks.terms), scratch + _PANELS
        if transposes:
            source = entry(table, SOURCE) + start * size
            line_steps.pack_transposed(like, columns, source, counts[1], stop - start, panels)
        else:
            line_steps.pack_runs(like, columns, table, scratch + _RUNS, runs, start, stop, panels)
        line_steps.list_terms(rows, size, start, stop, scratch + _OFFSETS)
        _piece(like, rows, counts, start, stop, (start == 0, stop == blocks.terms), result, scratch)
