"""Chains on the CPU. A block of values stays in the first-level cache while each link passes over it."""

import math
from typing import Any, NamedTuple

from samebits.core.planning import planned
from samebits.ops.chains.cpu.links import LIKE, SIZE, address_of, run_link
from samebits.ops.chains.params import LINKS, MAX_LINKS, MAX_OPERANDS, Layout, Links, Walk, walk_of
from samebits.runtime.cpu import team
from samebits.runtime.cpu.jit import helper, inlined
from samebits.runtime.cpu.memory import read, write
from samebits.runtime.cpu.registers import measures, read_first, register, write_first

BLOCK = 1024  # values
BLOCKS_PER_TASK = 16
VALUES_PER_THREAD = 16384


class _Blocks(NamedTuple):
    """Each is some rows of the innermost axis, or a part of one."""

    rows: int
    columns: int
    down: int
    along: int
    total: int


@planned
def job(links: Links, arrays: tuple[Layout, ...], most_threads: int) -> team.Job:
    """It takes the result, the array that goes through the links, and the operands."""
    sizes, strides = walk_of(arrays)
    columns = min(sizes[0], BLOCK)
    rows = min(BLOCK // columns, sizes[1])
    grid = -(-sizes[1] // rows), -(-sizes[0] // columns)
    blocks = _Blocks(rows, columns, *grid, math.prod((*grid, *sizes[2:])))
    steps = [(address_of(name), LINKS[name].operands) for name in links] + [(0, 0)] * (MAX_LINKS - len(links))
    walk = Walk(sizes, (*strides, *[strides[0]] * (2 + MAX_OPERANDS - len(strides))))
    threads = min(max(math.prod(sizes) // VALUES_PER_THREAD, 1), most_threads)
    return _run_blocks((walk, blocks, tuple(steps), len(links)), -(-blocks.total // BLOCKS_PER_TASK), threads)


@helper
def _copy_block(source: Any, target: Any, rows: int, columns: int) -> None:
    """Each side is an address, and its strides along a row and between rows."""
    blank = register(LIKE, 1)
    for row in range(rows):
        start, to = source[0] + SIZE * row * source[2], target[0] + SIZE * row * target[2]
        if target[1] == 1 and source[1] == 0:
            repeated = register(read(LIKE, start), 1)
            for at in range(0, columns, measures(blank)[0]):
                write_first(to + SIZE * at, repeated, columns - at)
        elif target[1] == source[1] == 1:
            for at in range(0, columns, measures(blank)[0]):
                write_first(to + SIZE * at, read_first(blank, start + SIZE * at, columns - at), columns - at)
        else:
            for at in range(columns):
                write(to + SIZE * at * target[1], read(LIKE, start + SIZE * at * source[1]))


@inlined
def _side(address: int, strides: Any, place: Any) -> tuple[int, int, int]:
    for axis, index in enumerate(place):
        address += SIZE * index * strides[axis]
    return address, strides[0], strides[1]


@inlined
def _is_dense(side: Any, rows: int, columns: int) -> bool:
    return side[1] == 1 and (rows == 1 or side[2] == columns)


@inlined
def _densely(side: Any, rows: int, columns: int, spare: int) -> int:
    """Where the block's values lie side by side."""
    if _is_dense(side, rows, columns):
        return side[0]
    _copy_block(side, (spare, 1, columns), rows, columns)
    return spare


@team.shared
def _run_blocks(plan: Any, arrays: Any, index: int, scratch: int) -> None:
    (sizes, strides), blocks, steps, links = plan
    for block in range(index * BLOCKS_PER_TASK, min((index + 1) * BLOCKS_PER_TASK, blocks.total)):
        rest, along = divmod(block, blocks.along)
        rest, down = divmod(rest, blocks.down)
        rest, third = divmod(rest, sizes[2])
        place = along * blocks.columns, down * blocks.rows, third, rest % sizes[3], rest // sizes[3]
        rows, columns = min(blocks.rows, sizes[1] - place[1]), min(blocks.columns, sizes[0] - place[0])
        result, x = _side(arrays[0], strides[0], place), _side(arrays[1], strides[1], place)
        if not links:
            _copy_block(x, result, rows, columns)
            continue
        values, taken = _densely(x, rows, columns, scratch), 2
        for step in range(links):
            (link, operands), a, b = steps[step], 0, 0
            for operand in range(1, operands + 1):
                side = _side(arrays[taken], strides[taken], place)
                b = _densely(side, rows, columns, scratch + operand * BLOCK * SIZE)
                a, taken = a or b, taken + 1
            target = result[0] if step == links - 1 and _is_dense(result, rows, columns) else scratch
            run_link(link, values, a, b, target, rows * columns, scratch)
            values = target
        if values == scratch:
            _copy_block((scratch, 1, columns), result, rows, columns)
