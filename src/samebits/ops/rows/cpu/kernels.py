"""The tasks of softmax and the norms. Their scratch memory holds the lanes of a sum."""

from typing import Any

from samebits.formulas import fused_exp
from samebits.ops.rows import formulas
from samebits.ops.rows.cpu.walks import Walk, deal, lanes_at, padded, read_x, total_of, walk_at
from samebits.runtime.cpu import team
from samebits.runtime.cpu.formulas import compiled
from samebits.runtime.cpu.jit import inlined
from samebits.runtime.cpu.memory import read, write
from samebits.runtime.cpu.registers import measures, read_between, read_first, register, write_first
from samebits.runtime.cpu.simd import (
    convert,
    divide,
    fma,
    greatest,
    lane_numbers,
    maximum,
    one_nan,
    where,
    widen,
)

_decay = compiled(fused_exp.decay)
_inverse_deviation, _scale_and_shift = map(compiled, (formulas.inverse_deviation, formulas.scale_and_shift))
_LEAST = float("-inf")


@team.shared
def softmax_rows(plan: Any, arrays: Any, index: int, scratch: int) -> None:
    """For attention, the lanes run along a row, and the inner axis is that of the queries."""
    (walks, is_attention, (scale, first_query)), (x, y, mask) = plan, arrays[:3]
    blank = register(walks.like, 1)
    for each in range(index * walks.together, min((index + 1) * walks.together, walks.total)):
        walk, top = walk_at(walks, blank, each, x, y, mask), convert(_LEAST, blank)
        for at in range(walk.registers):
            values, count = read_x(walk, blank, at) * scale, lanes_at(walk, blank, at)
            if mask:
                values += read_between(
                    blank, walk.mask + at * walk.mask_step, walks.lines.line.mask_stride, 0, count
                )
            if first_query >= 0:
                seen = convert(first_query + walk.inner - at * walk.fewer, blank)
                values = where(lane_numbers(blank) > seen, values + _LEAST, values)
            write_first(walk.y + at * walk.y_step, values, count)
            top = maximum(padded(walk, at, values, _LEAST), top)
        top = top if walks.across else convert(greatest(top), blank)
        top = where(top == _LEAST, 0.0, top) if is_attention else top
        for at in range(walk.registers):
            place, count = walk.y + at * walk.y_step, lanes_at(walk, blank, at)
            terms = _decay(padded(walk, at, read_first(blank, place, count) - top, 0.0))
            write_first(place, terms, count)
            deal(walk, at, padded(walk, at, terms, 0.0), scratch)
        total = total_of(walk, blank, scratch)
        factor = divide(1.0, where(total == 0.0, 1.0, total))
        for at in range(walk.registers):
            place, count = walk.y + at * walk.y_step, lanes_at(walk, blank, at)
            write_first(place, one_nan(read_first(blank, place, count) * factor), count)


@inlined
def _moments(walk: Walk, blank: Any, length: int, scratch: int) -> tuple[Any, Any]:
    for at in range(walk.registers):
        deal(walk, at, read_x(walk, blank, at), scratch)
    mean = divide(total_of(walk, blank, scratch), convert(length, blank))
    for at in range(walk.registers):
        offsets = padded(walk, at, read_x(walk, blank, at) - mean, 0.0)
        deal(walk, at, offsets * offsets, scratch)
    return mean, divide(total_of(walk, blank, scratch), convert(length, blank))


@team.shared
def normalize_rows(plan: Any, arrays: Any, index: int, scratch: int) -> None:
    (walks, eps), (x, y, weight, bias) = plan, arrays[:4]
    blank = register(walks.like, 1)
    for each in range(index * walks.together, min((index + 1) * walks.together, walks.total)):
        walk = walk_at(walks, blank, each, x, y, 0)
        mean, variance = _moments(walk, blank, walks.lines.line.size, scratch)
        factor = _inverse_deviation(variance, eps)
        for at in range(walk.registers):
            place, count = at * walk.y_step, lanes_at(walk, blank, at)
            scale = read_first(blank, weight + place, count) if weight else blank + 1.0
            shift = read_first(blank, bias + place, count) if bias else blank
            write_first(
                walk.y + place, one_nan(fma((read_x(walk, blank, at) - mean) * factor, scale, shift)), count
            )


@team.shared
def measure_channels(walks: Any, arrays: Any, index: int, scratch: int) -> None:
    (x, means, variances), blank = arrays[:3], register(walks.like, 1)
    for each in range(index * walks.together, min((index + 1) * walks.together, walks.total)):
        walk = walk_at(walks, blank, each, x, 0, 0)
        mean, variance = _moments(walk, blank, walks.lines.line.size, scratch)
        write_first(means + walk.y, mean, walk.lanes if walks.across else 1)
        write_first(variances + walk.y, variance, walk.lanes if walks.across else 1)


@team.shared
def pool_groups(plan: Any, arrays: Any, index: int, scratch: int) -> None:
    """Gives every channel the moments of its group."""
    (like, members), (means, variances) = plan, arrays[:2]
    size, mean, variance = measures(register(like, 1))[1], 0.0, 0.0
    places = range(size * index * members, size * (index + 1) * members, size)
    for at in places:
        mean += widen(read(like, means + at))
    mean /= members
    for at in places:
        offset = widen(read(like, means + at)) - mean
        variance += widen(read(like, variances + at)) + offset * offset
    for at in places:
        write(means + at, convert(mean, like))
        write(variances + at, convert(variance / members, like))


@team.shared
def scale_channels(plan: Any, arrays: Any, index: int, scratch: int) -> None:
    """A task takes some pixels of some channels. The lanes are whichever are adjacent in the result."""
    like, (images, channels, pixels), moments_stride, eps, (wide, tall) = plan
    x, y, means, variances, weight, bias = arrays
    blank = register(like, 1)
    lanes, size = measures(blank)
    scales, shifts = scratch, scratch + team.SCRATCH_BYTES // 2
    rest, part = divmod(index, -(-pixels.size // tall))
    image, band = divmod(rest, -(-channels.size // wide))
    first, count = band * wide, min(wide, channels.size - band * wide)
    for at in range(0, count * size, lanes * size):
        left = count - at // size
        own = size * first + at
        moments = size * (image * moments_stride + first) + at
        mean = read_first(blank, means + moments, left)
        variance = read_first(blank, variances + moments, left)
        factor = read_first(blank, weight + own, left) if weight else blank + 1.0
        terms = _scale_and_shift(
            mean, variance, factor, read_first(blank, bias + own, left if bias else 0), eps
        )
        write(scales + at, terms[0])
        write(shifts + at, terms[1])

    x += size * (image * images.x_stride + first * channels.x_stride + part * tall * pixels.x_stride)
    y += size * (image * images.y_stride + first * channels.y_stride + part * tall * pixels.y_stride)
    length, is_packed = min(tall, pixels.size - part * tall), channels.y_stride == 1
    apart, near, lines, values = (
        (pixels, channels, length, count) if is_packed else (channels, pixels, count, length)
    )
    for line in range(lines):
        for at in range(0, values, lanes):
            if is_packed:
                scale, shift = read(blank, scales + size * at), read(blank, shifts + size * at)
            else:
                scale = register(read(like, scales + size * line), 1)
                shift = register(read(like, shifts + size * line), 1)
            source, used = x + size * (line * apart.x_stride + at * near.x_stride), min(values - at, lanes)
            result = fma(read_between(blank, source, near.x_stride, 0, used), scale, shift)
            write_first(y + size * (line * apart.y_stride + at), one_nan(result), used)
