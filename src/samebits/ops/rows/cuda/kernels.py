"""The kernels that sum rows. A program holds `ROWS` of them, each in `LANES` lanes.

A row that is not `LONG` is read once and stays in registers. `AXIS` is 1 if a row's terms are nearer in
memory than neighbouring rows are, and `DENSE` says that they are adjacent.
"""

import triton
import triton.language as tl

from samebits.formulas import fused_exp
from samebits.ops.layers.cuda.lines import folded, locate
from samebits.ops.rows import formulas
from samebits.runtime.cuda.formulas import compiled, divide, fma
from samebits.runtime.cuda.indices import narrow, offset
from samebits.runtime.cuda.inputs import read_number
from samebits.runtime.cuda.launch import Kernel
from samebits.runtime.cuda.outputs import write_number
from samebits.runtime.cuda.scalars import from_bits_like
from samebits.runtime.cuda.vectors import tile_at

STRETCH = tl.constexpr(128)

_decay, _inverse_deviation = map(compiled, (fused_exp.decay, formulas.inverse_deviation))


@triton.jit
def _stride(stride: tl.tensor, DENSE: tl.constexpr) -> tl.tensor:
    return tl.full((), 1, tl.int64) if DENSE else stride


@triton.jit
def _terms_at(
    array: tl.tensor, rows: tl.tuple, first: tl.tensor, AXIS: tl.constexpr, RUNS: tl.constexpr
) -> tl.tuple:
    starts, stride, is_row, lane, length = rows
    return tile_at(
        array + offset(first, stride),
        starts + offset(lane, stride),
        is_row,
        lane < length - first,
        AXIS,
        RUNS,
    )


@triton.jit
def _read(
    array: tl.tensor, rows: tl.tuple, first: tl.tensor, AXIS: tl.constexpr, RUNS: tl.constexpr
) -> tl.tuple:
    addresses, mask = _terms_at(array, rows, first, AXIS, RUNS)
    return read_number(addresses, mask), mask


@triton.jit
def _scores(
    source: tl.tuple, first: tl.tensor, WEIGHTING: tl.constexpr, AXIS: tl.constexpr, RUNS: tl.constexpr
) -> tl.tensor:
    """With -inf past the end of a row."""
    x, x_rows, mask, mask_rows, scale, last_seen = source
    values, inside = _read(x, x_rows, first, AXIS, RUNS)
    if WEIGHTING != "":
        values *= from_bits_like(scale, values)
        if WEIGHTING == "masked":
            given = _read(mask, mask_rows, first, AXIS, False)[0]
            values += given if given.dtype.is_floating() else tl.where(given != 0, 0.0, float("-inf"))
        values = tl.where(x_rows[3] + first > last_seen, values + float("-inf"), values)
    return tl.where(inside, values, float("-inf"))


@Kernel
def softmax_rows(
    x: tl.tensor,
    y: tl.tensor,
    mask: tl.tensor,
    outer: tl.tuple,
    middle: tl.tuple,
    inner: tl.tuple,
    line: tl.tuple,
    counts: tl.tuple,
    scale: tl.tensor,
    first_query: tl.tensor,
    WEIGHTING: tl.constexpr,
    WHOLE: tl.constexpr,
    ROWS: tl.constexpr,
    LANES: tl.constexpr,
    LONG: tl.constexpr,
    AXIS: tl.constexpr,
    RUNS: tl.constexpr,
    DENSE: tl.constexpr,
) -> None:
    """`WEIGHTING` is "plain" or "masked" for attention, whose inner axis is that of the queries.

    A row that is not `LONG` ends in the `STRETCH` lanes after the first `WHOLE`. Told so, the compiler masks
    only those, and drops the lanes beyond.
    """
    row, lane = (tl.program_id(0) * ROWS + tl.arange(0, ROWS))[:, None], tl.arange(0, LANES)[None, :]
    x_at, y_at, mask_at, query = locate(row, outer, middle, inner, counts)
    is_row, length = (row < narrow(counts.total)) | (ROWS == 1), narrow(line.size)
    if not LONG:
        length = (WHOLE | (length - 1) & (STRETCH - 1)) + 1
    last_seen = tl.where(first_query < 0, length, narrow(first_query) + query)
    x_rows = x_at, _stride(line.x_stride, DENSE), is_row, lane, length
    y_rows = y_at, _stride(line.y_stride, DENSE), is_row, lane, length
    source = x, x_rows, mask, (mask_at, line.mask_stride, is_row, lane, length), scale, last_seen

    values = _scores(source, 0, WEIGHTING, AXIS, RUNS)
    tops = values
    if LONG:
        for first in tl.range(LANES, length, LANES, loop_unroll_factor=4):
            tops = tl.maximum(tops, _scores(source, first, WEIGHTING, AXIS, RUNS))
    top = tl.max(tops, 1, keep_dims=True)  # whatever a NaN does to it, that NaN spoils the sum
    if WEIGHTING != "":
        top = tl.where(top == float("-inf"), 0.0, top)
    terms = tl.where(lane < WHOLE + STRETCH, _decay(values - top), 0.0)
    sums = terms
    if LONG:
        for first in tl.range(LANES, length, LANES, loop_unroll_factor=4):
            sums += _decay(_scores(source, first, WEIGHTING, AXIS, RUNS) - top)
    total = folded(sums)
    factor = divide(tl.full((), 1, total.dtype), tl.where(total == 0, 1.0, total))
    addresses, inside = _terms_at(y, y_rows, 0, AXIS, RUNS)
    write_number(addresses, terms * factor, inside)
    if LONG:
        for first in range(LANES, length, LANES):
            later = _decay(_scores(source, first, WEIGHTING, AXIS, RUNS) - top)
            addresses, inside = _terms_at(y, y_rows, first, AXIS, RUNS)
            write_number(addresses, later * factor, inside)


@triton.jit
def _moments(
    x: tl.tensor, rows: tl.tuple, LONG: tl.constexpr, AXIS: tl.constexpr, RUNS: tl.constexpr
) -> tl.tuple:
    """Also the first terms, less their mean."""
    values, inside = _read(x, rows, 0, AXIS, RUNS)
    LANES: tl.constexpr = values.shape[1]
    sums, length = values, rows[4]
    if LONG:
        for first in tl.range(LANES, length, LANES, loop_unroll_factor=4):
            sums += _read(x, rows, first, AXIS, RUNS)[0]
    mean = divide(folded(sums), length.to(values.dtype))
    offsets = tl.where(inside, values - mean, 0.0)
    sums = offsets * offsets
    if LONG:
        for first in tl.range(LANES, length, LANES, loop_unroll_factor=4):
            later, is_term = _read(x, rows, first, AXIS, RUNS)
            later = tl.where(is_term, later - mean, 0.0)
            sums += later * later
    return mean, divide(folded(sums), length.to(values.dtype)), offsets


@triton.jit
def read_or(
    array: tl.tensor, places: tl.tensor, inside: tl.tensor, is_given: tl.tensor, default: tl.constexpr
) -> tl.tensor:
    return tl.where(is_given != 0, read_number(array + places, inside & (is_given != 0)), default)


@triton.jit
def _write_normalized(
    values: tl.tensor, target: tl.tuple, first: tl.tensor, AXIS: tl.constexpr, RUNS: tl.constexpr
) -> None:
    y, rows, weight, bias, has_weight, has_bias = target
    places = first + rows[3]
    scale = read_or(weight, places, places < rows[4], has_weight, 1.0)
    addresses, inside = _terms_at(y, rows, first, AXIS, RUNS)
    write_number(
        addresses, fma(values, scale, read_or(bias, places, places < rows[4], has_bias, 0.0)), inside
    )


@Kernel
def normalize_rows(
    x: tl.tensor,
    y: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    outer: tl.tuple,
    middle: tl.tuple,
    inner: tl.tuple,
    line: tl.tuple,
    counts: tl.tuple,
    eps: tl.tensor,
    has_weight: tl.tensor,
    has_bias: tl.tensor,
    ROWS: tl.constexpr,
    LANES: tl.constexpr,
    LONG: tl.constexpr,
    AXIS: tl.constexpr,
    RUNS: tl.constexpr,
    DENSE: tl.constexpr,
) -> None:
    row, lane = (tl.program_id(0) * ROWS + tl.arange(0, ROWS))[:, None], tl.arange(0, LANES)[None, :]
    x_at, y_at, _, _ = locate(row, outer, middle, inner, counts)
    is_row, length = row < narrow(counts.total), narrow(line.size)
    x_rows = x_at, _stride(line.x_stride, DENSE), is_row, lane, length
    target = (
        y,
        (y_at, _stride(line.y_stride, DENSE), is_row, lane, length),
        weight,
        bias,
        has_weight,
        has_bias,
    )
    mean, variance, offsets = _moments(x, x_rows, LONG, AXIS, RUNS)
    factor = _inverse_deviation(variance, from_bits_like(eps, mean))
    _write_normalized(offsets * factor, target, 0, 1, RUNS)
    if LONG:
        for first in range(LANES, length, LANES):
            _write_normalized(
                (_read(x, x_rows, first, AXIS, RUNS)[0] - mean) * factor, target, first, 1, RUNS
            )


@Kernel
def measure_channels(
    x: tl.tensor,
    moments: tl.tensor,
    outer: tl.tuple,
    middle: tl.tuple,
    inner: tl.tuple,
    line: tl.tuple,
    counts: tl.tuple,
    ROWS: tl.constexpr,
    LANES: tl.constexpr,
    LONG: tl.constexpr,
    AXIS: tl.constexpr,
    RUNS: tl.constexpr,
    DENSE: tl.constexpr,
) -> None:
    """`moments` has all the means, and then the variances."""
    row, lane = (tl.program_id(0) * ROWS + tl.arange(0, ROWS))[:, None], tl.arange(0, LANES)[None, :]
    is_row = row < narrow(counts.total)
    rows = (
        locate(row, outer, middle, inner, counts)[0],
        _stride(line.x_stride, DENSE),
        is_row,
        lane,
        narrow(line.size),
    )
    mean, variance, _ = _moments(x, rows, LONG, AXIS, RUNS)
    tl.store(moments + row, mean, is_row)
    tl.store(moments + counts.total + row, variance, is_row)
