"""Chooses how the GEMM runs from a product's shape. No choice here decides a bit."""

from typing import NamedTuple

from samebits.ops.products.params import PIECE, Product
from samebits.runtime.cuda.launch import blocks


class Time(NamedTuple):
    """µs for 16 terms, fitted to detectors' shapes on an H200."""

    latency: float
    per_warp: float  # on the busiest scheduler


class Tile(NamedTuple):
    rows: int
    columns: int
    warps: int
    in_runs: Time
    gathering: Time  # if its columns are read a value at a time
    registers: int | None = None
    depth: int = 16
    stages: int = 3


# Eleven more tiles gained under 2% between them, and each is a kernel to compile.
TILES = [
    Tile(64, 64, 4, Time(0.118, 0.38), Time(0.124, 0.383), 128),
    Tile(32, 32, 2, Time(0.036, 0.294), Time(0.14, 0.258)),
    Tile(16, 32, 2, Time(0.065, 0.156), Time(0.05, 0.237)),
]
# With more terms in a step or more sums in a thread, these spend less on loads, and take longer to start.
LONG_TILES = [
    Tile(64, 64, 2, Time(0.036, 0.808), Time(0.1, 0.73), 255),
    Tile(64, 64, 4, Time(0.074, 0.405), Time(0.107, 0.366), 168, 32),
    Tile(32, 64, 2, Time(0.047, 0.393), Time(0.358, 0.544), 168, 32),
    Tile(128, 32, 4, Time(0.138, 0.454), Time(0.135, 0.375), 168, 32),
]
MIN_LONG_TERMS = 512
LONG_CHANNELS = 32  # a multiple of these keeps each step within one tap
SCHEDULERS = 4  # in each processor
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
        time = tile.gathering if gathers else tile.in_runs
        return time.latency + time.per_warp * blocks(blocks(programs, PROCESSORS) * tile.warps, SCHEDULERS)

    is_long = parts == 1 and product.terms >= MIN_LONG_TERMS and not product.channels.size % LONG_CHANNELS
    return min(TILES + LONG_TILES if is_long else TILES, key=time_of)


def is_in_pieces(product: Product) -> bool:
    """Whether each piece gets a program. Their sums may take the memory that packed weights would."""
    pieces, outputs = blocks(product.terms, PIECE), product.batches * product.pixels * product.filters.size
    fits = (pieces - 1) * product.pixels <= product.terms and pieces < 2**16
    return fits and pieces >= MIN_PIECES and outputs <= MAX_OUTPUTS_IN_PIECES


def is_worth_packing(product: Product) -> bool:
    steps = product.batches * product.pixels * product.filters.size * product.terms
    return steps >= MIN_STEPS_TO_PACK and product.pixels >= MIN_PIXELS_TO_PACK
