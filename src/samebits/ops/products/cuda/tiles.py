"""Chooses how the GEMM runs from a product's shape. No choice here decides a bit."""

from typing import NamedTuple

from samebits.ops.products.params import PIECE, Product
from samebits.runtime.cuda.launch import blocks


class Tile(NamedTuple):
    rows: int
    columns: int
    warps: int
    # µs for a step of `depth` terms, fitted to 300 shapes on an H200: alone, and among many on one processor.
    latency: float
    cost: float
    registers: int | None = None
    depth: int = 16
    stages: int = 3


# Eight more tiles gained under 1% between them, and each is a kernel to compile.
TILES = [
    Tile(64, 64, 4, 0.41, 0.41, 128),
    Tile(32, 64, 4, 0.37, 0.253),
    Tile(32, 32, 2, 0.38, 0.146),
    Tile(16, 32, 2, 0.28, 0.08),
]
# Twice the terms in a step halve what it costs besides its multiply-adds.
DEEP_TILES = {TILES[0]: TILES[0]._replace(registers=168, depth=32), TILES[1]: TILES[1]._replace(depth=32)}
MIN_TERMS_FOR_DEPTH = 512
GATHERING_COST = 1.7  # of a tile of 16 rows whose columns are read a value at a time
PROCESSORS = 132
MIN_STEPS_TO_PACK = 30_000_000  # multiply-adds. For fewer, one more launch costs more than it saves
MIN_PIXELS_TO_PACK = 32
MAX_OUTPUTS_IN_PIECES = 2**16  # more fill the GPU as they are
MIN_PIECES = 5


def tile_for(product: Product, across: bool, gathers: bool, parts: int) -> Tile:
    rows, columns = (
        (product.filters.size, product.pixels) if across else (product.pixels, product.filters.size)
    )

    def time_of(tile: Tile) -> float:
        programs = parts * product.batches * blocks(rows, tile.rows) * blocks(columns, tile.columns)
        cost = tile.cost * (GATHERING_COST if gathers and tile.rows < 32 else 1)
        return max(tile.latency, blocks(programs, PROCESSORS) * cost)

    tile = min(TILES, key=time_of)
    is_deep = (
        parts == 1 and product.terms >= MIN_TERMS_FOR_DEPTH and not product.channels.size % (2 * tile.depth)
    )
    return DEEP_TILES.get(tile, tile) if is_deep else tile


def is_in_pieces(product: Product) -> bool:
    """Whether each piece gets a program. Their sums may take the memory that packed weights would."""
    pieces, outputs = blocks(product.terms, PIECE), product.batches * product.pixels * product.filters.size
    fits = (pieces - 1) * product.pixels <= product.terms and pieces < 2**16
    return fits and pieces >= MIN_PIECES and outputs <= MAX_OUTPUTS_IN_PIECES


def is_worth_packing(product: Product) -> bool:
    steps = product.batches * product.pixels * product.filters.size * product.terms
    return steps >= MIN_STEPS_TO_PACK and product.pixels >= MIN_PIXELS_TO_PACK
