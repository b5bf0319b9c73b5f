"""One `chain` of tiles. As a script, it checks the order of terms in the PTX, with no GPU."""

import re

import torch
import triton.language as tl

from samebits.ops.products.cuda.tiles import LONG_TILES, TILES
from samebits.runtime.cuda import compiler
from samebits.runtime.cuda.fused import chain
from samebits.runtime.cuda.launch import Kernel


@Kernel
def _one_dot(a, b, total, ROWS: tl.constexpr, DEPTH: tl.constexpr, COLUMNS: tl.constexpr):
    rows, terms, columns = tl.arange(0, ROWS)[:, None], tl.arange(0, DEPTH), tl.arange(0, COLUMNS)[None, :]
    left, right = tl.load(a + rows * DEPTH + terms[None, :]), tl.load(b + terms[:, None] * COLUMNS + columns)
    total += rows * COLUMNS + columns
    tl.store(total, chain(left, right, tl.load(total)))


def one_dot(a, b, total, warps):
    _one_dot.launch((1, 1), warps, (a, b, total), (), (*a.shape, b.shape[1]))
    return total


def chains_in(ptx):
    """For each chain of fused steps, the places in shared memory of its second factors."""
    places, chains = {}, {}
    for targets, offset in re.findall(r"ld\.shared\S*\s+([^\[]+)\[\S+?(?:\+(\d+))?\];", ptx):
        places |= {name: int(offset or 0) + 4 * at for at, name in enumerate(re.findall(r"%\w+", targets))}
    for result, _, second, before in re.findall(r"fma\.rn\.f32\s+(%\w+), (%\w+), (%\w+), (%\w+);", ptx):
        chains[result] = [*chains.pop(before, []), places[second]]
    return list(chains.values())


if __name__ == "__main__":
    for tile in *TILES, *LONG_TILES:
        sizes = tile.rows, tile.depth, tile.columns
        found = chains_in(
            compiler.build(_one_dot.function, tile.warps, [torch.float32] * 3, (), sizes, None, 90).asm["ptx"]
        )
        assert len(found) == tile.rows * tile.columns // (32 * tile.warps), len(found)
        for places in found:
            assert places == [places[0] + 4 * tile.columns * term for term in range(tile.depth)], places
    print("in order")
