"""Lists the contributions to each pixel's gradient in the contract's order, by counting and with no sort.

Along one axis a sample has two *hits*: a coordinate and a weight each. A contribution is a y hit paired with
an x hit of the same region. So a region gives a pixel (its y hits on that row) x (its x hits on that column)
contributions, and the place of each among those follows from counts along the two axes. Three launches:

1. `_count_hits`: for each region and coordinate, the number of hits and the first of them.
2. `_reserve_places`: each pixel walks the regions that reach it, in order, and notes where each one starts.
3. `_write_contributions`: each contribution goes straight to its place.

A sample on the last row or column hits one pixel twice, and such twins come out of order. One of them has a
weight of 0, so it adds either a zero or a NaN, and neither depends on its place in the sum.

Atomics here are on integers. They decide where a list lies in memory, and never its order.
"""

import triton
import triton.language as tl

from samebits.ops.roi_align import formulas
from samebits.ops.roi_align.cuda import contribution_plan
from samebits.ops.roi_align.cuda.contribution_plan import EXTENT_FIELDS, Pass
from samebits.ops.roi_align.cuda.regions import SamplingParams, read_region
from samebits.runtime.cuda.formulas import compiled
from samebits.runtime.cuda.launch import Kernel, Launch, blocks

HITS = 32
REGIONS_AHEAD = 4  # whose loads are in flight together
TILE_HEIGHT, TILE_WIDTH, REGIONS_AT_ONCE = 8, 16, 512

# The words of scratch memory that count the contributions placed, and the long lists.
PLACED, LONG_LISTS = tl.constexpr(0), tl.constexpr(1)
_IMAGE, _TOP, _BOTTOM, _LEFT, _RIGHT, _FIRST_PAIR, _X_HITS = map(tl.constexpr, range(7))

_position, _taps = map(compiled, (formulas.position, formulas.taps))


def listing_launches(sampling: SamplingParams, part: Pass, float64: bool) -> tuple[Launch, Launch, Launch]:
    """They write the lists of one pass into scratch memory, whatever it held."""
    window, chunk, sections, _, _ = part
    tiles = window.images * blocks(window.rows, TILE_HEIGHT) * blocks(sampling.width, TILE_WIDTH)
    return (
        Launch(_count_hits, (chunk.regions, 1), 1, (sections, sampling, chunk), (float64, HITS)),
        Launch(
            _reserve_places,
            (tiles, 1),
            4,
            (sections, window, chunk.regions, sampling.height, sampling.width),
            (TILE_HEIGHT, TILE_WIDTH, REGIONS_AT_ONCE, REGIONS_AHEAD, contribution_plan.LONG_LIST),
        ),
        Launch(
            _write_contributions,
            (chunk.regions, blocks(2 * (chunk.y_end - chunk.y_start), HITS)),
            4,
            (sections, sampling, chunk, window),
            (float64, contribution_plan.divides(sampling), HITS),
        ),
    )


@triton.jit
def words_of(scratch: tl.tensor) -> tl.tensor:
    return scratch.to(tl.pointer_type(tl.int32))


@triton.jit
def weights_of(scratch: tl.tensor, sections: tl.tuple, FLOAT64: tl.constexpr) -> tl.tensor:
    return (words_of(scratch) + sections.weights).to(tl.pointer_type(tl.float64 if FLOAT64 else tl.float32))


@triton.jit
def _read_piece(
    boxes: tl.tensor, extents: tl.tensor, sampling: tl.tuple, chunk: tl.tuple, FLOAT64: tl.constexpr
) -> tl.tuple:
    """This program's image or -1, its first pair, and for y and x: (axis, first sample, hits, pixels)."""
    region = chunk.first_region + tl.program_id(0)
    ratio = sampling.ratio.to(tl.int32)
    _, good, image, down, across = read_region(boxes, region, region >= 0, sampling, ratio, FLOAT64)
    y_start, y_end = chunk.y_start.to(tl.int32), chunk.y_end.to(tl.int32)
    x_start, x_end = chunk.x_start.to(tl.int32), chunk.x_end.to(tl.int32)
    first_pair = tl.program_id(0) * 4 * (y_end - y_start) * (x_end - x_start)
    if chunk.contributions_before >= 0:
        extent = extents + region.to(tl.int64) * EXTENT_FIELDS
        y_start, y_end = tl.load(extent).to(tl.int32), tl.load(extent + 1).to(tl.int32)
        x_start, x_end = tl.load(extent + 2).to(tl.int32), tl.load(extent + 3).to(tl.int32)
        first_pair = (tl.load(extent + EXTENT_FIELDS - 1) - chunk.contributions_before).to(tl.int32)
        first_pair -= 4 * (y_end - y_start) * (x_end - x_start)
    y = down, y_start, tl.where(good, 2 * (y_end - y_start), 0), sampling.height.to(tl.int32)
    x = across, x_start, tl.where(good, 2 * (x_end - x_start), 0), sampling.width.to(tl.int32)
    return tl.where(good, image, -1), first_pair, y, x


@triton.jit
def _hit(side: tl.tuple, hits: tl.tensor) -> tl.tuple:
    """Each hit's coordinate, or -1 if it is outside or does not exist, its weight and its bin."""
    axis, first_sample, count, pixels = side
    sample = first_sample + (hits >> 1)
    bins = sample // axis[2]
    inside, low, high, low_weight, high_weight = _taps(_position(axis, bins, sample - bins * axis[2]), pixels)
    is_low = hits & 1 == 0
    coordinate = tl.where(inside & (hits < count), tl.where(is_low, low, high), -1)
    return coordinate, tl.where(is_low, low_weight, high_weight), bins


@triton.jit
def _count_side(side: tl.tuple, counts: tl.tensor, firsts: tl.tensor, HITS: tl.constexpr) -> tl.tuple:
    """Returns the least and the greatest coordinate hit."""
    least, greatest = tl.full((HITS,), 0x7FFF_FFFF, tl.int32), tl.full((HITS,), -1, tl.int32)
    for start in range(0, side[2], HITS):
        hits = start + tl.arange(0, HITS)
        coordinate = _hit(side, hits)[0]
        tl.atomic_add(counts + coordinate, 1, coordinate >= 0, sem="relaxed")
        tl.atomic_min(firsts + coordinate, hits, coordinate >= 0, sem="relaxed")
        least = tl.where(coordinate >= 0, tl.minimum(least, coordinate), least)
        greatest = tl.maximum(greatest, coordinate)
    return tl.min(least), tl.max(greatest)


@Kernel
def _count_hits(
    scratch: tl.tensor,
    boxes: tl.tensor,
    extents: tl.tensor,
    sections: tl.tuple,
    sampling: tl.tuple,
    chunk: tl.tuple,
    FLOAT64: tl.constexpr,
    HITS: tl.constexpr,
) -> None:
    words, regions = words_of(scratch), tl.num_programs(0)
    if tl.program_id(0) == 0:
        tl.store(words + tl.arange(0, 2), 0)
    image, first_pair, y, x = _read_piece(boxes, extents, sampling, chunk, FLOAT64)
    record = words + sections.records + tl.program_id(0)
    tl.store(record + _IMAGE * regions, image)
    if image >= 0:
        coordinates = y[3] + x[3]
        counts = words + sections.hit_counts + tl.program_id(0) * coordinates
        firsts = words + sections.first_hits + tl.program_id(0) * coordinates
        for start in range(0, coordinates, 4 * HITS):
            coordinate = start + tl.arange(0, 4 * HITS)
            tl.store(counts + coordinate, 0, coordinate < coordinates)
            tl.store(firsts + coordinate, 0x7FFF_FFFF, coordinate < coordinates)
        tl.debug_barrier()
        top, bottom = _count_side(y, counts, firsts, HITS)
        left, right = _count_side(x, counts + y[3], firsts + y[3], HITS)
        fields = image, top, bottom, left, right, first_pair, x[2]
        for field in tl.static_range(1, 7):
            tl.store(record + field * regions, fields[field])


@Kernel
def _reserve_places(
    scratch: tl.tensor,
    sections: tl.tuple,
    window: tl.tuple,
    regions: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,
    REGIONS: tl.constexpr,
    AHEAD: tl.constexpr,
    LONG_LIST: tl.constexpr,
) -> None:
    """A program takes a tile of pixels."""
    words, regions, height, width = (
        words_of(scratch),
        regions.to(tl.int32),
        height.to(tl.int32),
        width.to(tl.int32),
    )
    rows, window_top = window.rows.to(tl.int32), window.top.to(tl.int32)
    strip, strips = tl.program_id(0) // tl.cdiv(width, WIDTH), tl.cdiv(rows, HEIGHT)
    image = window.first_image.to(tl.int32) + strip // strips
    top, left = window_top + strip % strips * HEIGHT, tl.program_id(0) % tl.cdiv(width, WIDTH) * WIDTH
    lanes = tl.arange(0, HEIGHT * WIDTH)
    y, x = top + lanes // WIDTH, left + lanes % WIDTH
    exists = (y < window_top + rows) & (x < width)

    records, counts, firsts = (
        words + sections.records,
        words + sections.hit_counts,
        words + sections.first_hits,
    )
    length = tl.zeros_like(lanes)
    for start in range(0, regions, REGIONS):
        others = start + tl.arange(0, REGIONS)
        near = tl.load(records + _IMAGE * regions + others, others < regions, -1) == image
        near = (
            (tl.load(records + _TOP * regions + others, near, 0) < top + HEIGHT)
            & (tl.load(records + _BOTTOM * regions + others, near, -1) >= top)
            & (tl.load(records + _LEFT * regions + others, near, 0) < left + WIDTH)
            & (tl.load(records + _RIGHT * regions + others, near, -1) >= left)
        )
        waiting = tl.where(near, others, regions)
        region = tl.min(waiting)
        while region < regions:
            found: tl.tuple = ()
            for _ in tl.static_range(AHEAD):
                is_region, own = region < regions, records + region
                row, column = region * (height + width) + y, region * (height + width) + height + x
                mask = exists & is_region
                found += (
                    (
                        tl.load(counts + row, mask, 0),
                        tl.load(counts + column, mask, 0),
                        tl.load(firsts + row, mask, 0),
                        tl.load(firsts + column, mask, 0),
                        tl.load(own + _X_HITS * regions, is_region, 0),
                        tl.load(own + _FIRST_PAIR * regions, is_region, 0),
                    ),
                )
                region = tl.min(tl.where(waiting > region, waiting, regions))  # while the loads are under way
            for i in tl.static_range(AHEAD):
                y_count, x_count, y_first, x_first, x_hits, first_pair = found[i]
                count, pair = y_count * x_count, first_pair + y_first * x_hits + x_first
                tl.store(words + sections.places + pair, length, count > 0)
                length += count

    pixel = (strip // strips * rows + y - window_top) * width + x
    reserve_lists(words, sections, pixel, length, exists, LONG_LIST)


@triton.jit
def reserve_lists(
    words: tl.tensor,
    sections: tl.tuple,
    pixel: tl.tensor,
    length: tl.tensor,
    exists: tl.tensor,
    LONG_LIST: tl.constexpr,
) -> None:
    """Find room for these pixels' lists, and note the long ones."""
    first = tl.atomic_add(words + PLACED, tl.sum(length), sem="relaxed")
    tl.store(words + sections.starts + pixel, first + tl.cumsum(length, 0) - length, exists)
    tl.store(words + sections.lengths + pixel, length, exists)
    slot = tl.atomic_add(words + LONG_LISTS + 0 * pixel, 1, length > LONG_LIST, sem="relaxed")
    tl.store(words + sections.long_lists + slot, pixel, length > LONG_LIST)


@triton.jit
def _ranked_hits(
    side: tl.tuple, start: tl.tensor, counts: tl.tensor, firsts: tl.tensor, HITS: tl.constexpr
) -> tl.tuple:
    """A block of hits, each set among those on its coordinate.

    After `_hit`'s three values come, of those hits: the first, their number, how many lie in earlier bins,
    how many in its own bin, and how many of the latter come before it.
    """
    hits = start + tl.arange(0, HITS)
    coordinate, weight, bins = _hit(side, hits)
    first = tl.load(firsts + coordinate, coordinate >= 0, 0x7FFF_FFFF)
    count = tl.load(counts + coordinate, coordinate >= 0, 0)
    earlier, own_bin, ahead = tl.zeros_like(hits), tl.zeros_like(hits), tl.zeros_like(hits)
    end = tl.minimum(start + HITS + 2 * side[0][2], side[2])  # past the last bin that this block reaches
    for other_start in range(tl.minimum(tl.min(first), end), end, HITS):
        others = other_start + tl.arange(0, HITS)
        other_coordinate, _, other_bins = _hit(side, others)
        same = coordinate[:, None] == other_coordinate[None, :]
        earlier += tl.sum((same & (other_bins[None, :] < bins[:, None])).to(tl.int32), 1)
        own_bin += tl.sum((same & (other_bins[None, :] == bins[:, None])).to(tl.int32), 1)
        ahead += tl.sum((same & (others[None, :] < hits[:, None])).to(tl.int32), 1)
    return coordinate, weight, bins, first, count, earlier, own_bin, ahead - earlier


@Kernel
def _write_contributions(
    scratch: tl.tensor,
    boxes: tl.tensor,
    extents: tl.tensor,
    sections: tl.tuple,
    sampling: tl.tuple,
    chunk: tl.tuple,
    window: tl.tuple,
    FLOAT64: tl.constexpr,
    DIVIDES: tl.constexpr,
    HITS: tl.constexpr,
) -> None:
    """A program pairs a block of one region's y hits with all its x hits."""
    image, first_pair, y_side, x_side = _read_piece(boxes, extents, sampling, chunk, FLOAT64)
    image -= window.first_image.to(tl.int32)
    if (image < 0) | (image >= window.images) | (tl.program_id(1) * HITS >= y_side[2]):
        return
    words, height, width = words_of(scratch), y_side[3], x_side[3]
    counts = words + sections.hit_counts + tl.program_id(0) * (height + width)
    firsts = words + sections.first_hits + tl.program_id(0) * (height + width)
    y, y_weight, y_bin, y_first, _, y_earlier, y_own_bin, y_ahead = _ranked_hits(
        y_side, tl.program_id(1) * HITS, counts, firsts, HITS
    )
    y -= window.top.to(tl.int32)
    rows, region = window.rows.to(tl.int32), chunk.first_region + tl.program_id(0)
    in_window = (y >= 0) & (y < rows)
    bin_row = ((region * sampling.bins_y + y_bin) * sampling.bins_x).to(tl.int32)
    for start in range(0, tl.max(tl.where(in_window, x_side[2], 0)), HITS):
        x, x_weight, x_bin, x_first, x_count, x_earlier, x_own_bin, x_ahead = _ranked_hits(
            x_side, start, counts + height, firsts + height, HITS
        )
        mask = in_window[:, None] & (x >= 0)[None, :]
        pixel, pair = (
            ((image * rows + y) * width)[:, None] + x[None, :],
            (y_first * x_side[2])[:, None] + x_first[None, :],
        )
        place = tl.load(words + sections.starts + pixel, mask, 0)
        place += tl.load(words + sections.places + first_pair + pair, mask, 0)
        place += y_earlier[:, None] * x_count[None, :] + y_own_bin[:, None] * x_earlier[None, :]
        place += y_ahead[:, None] * x_own_bin[None, :] + x_ahead[None, :]
        tl.store(weights_of(scratch, sections, FLOAT64) + place, y_weight[:, None] * x_weight[None, :], mask)
        tl.store(words + sections.bins + place, bin_row[:, None] + x_bin[None, :], mask)
        if DIVIDES:
            tl.store(words + sections.divisors + place, y_side[0][2] * x_side[0][2], mask)
