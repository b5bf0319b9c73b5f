"""Writes results inside kernels: rounded once to the tensor's type, and every NaN as the one NaN."""

import triton
import triton.language as tl


@triton.jit
def _rounded_to_odd(value: tl.tensor) -> tl.tensor:
    """float64 as a float32 that rounds to 16 bits as the original would."""
    nearest = value.to(tl.float32)
    back = nearest.to(tl.float64)
    bits = nearest.to(tl.int32, bitcast=True) - (tl.abs(back) > tl.abs(value)).to(tl.int32)
    return (bits | (back != value).to(tl.int32)).to(tl.float32, bitcast=True)


@triton.jit
def write_number(addresses: tl.tensor, value: tl.tensor, mask: tl.tensor) -> None:
    kind: tl.constexpr = addresses.dtype.element_ty
    is_nan = value != value
    if value.dtype == tl.float64 and kind.primitive_bitwidth == 16:
        value = _rounded_to_odd(value)
    if kind == tl.bfloat16:  # by bits: the interpreter's cast does not round to nearest
        whole = value.to(tl.uint32, bitcast=True)
        bits = tl.where(is_nan, 0x7FC0, (whole + 0x7FFF + ((whole >> 16) & 1)) >> 16).to(tl.int16)
    elif kind == tl.float16:
        bits = tl.where(is_nan, 0x7E00, value.to(kind).to(tl.int16, bitcast=True))
    elif kind == tl.float32:
        bits = tl.where(is_nan, 0x7FC0_0000, value.to(kind).to(tl.int32, bitcast=True))
    else:
        bits = tl.where(is_nan, 0x7FF8_0000_0000_0000, value.to(tl.int64, bitcast=True))
    tl.store(addresses.to(tl.pointer_type(bits.dtype)), bits, mask)


@triton.jit
def _down_columns(tile: tl.tensor) -> tl.tensor:
    return tl.reshape(tl.trans(tile), (tile.shape[0] * tile.shape[1],))


@triton.jit
def write_tile(
    rows: tl.tensor, columns: tl.tensor, value: tl.tensor, mask: tl.tensor, BY_COLUMN: tl.constexpr
) -> None:
    """Write at `rows + columns`. `BY_COLUMN` says that neighbours in a column are neighbours in memory."""
    if BY_COLUMN:  # in one dimension, Triton has no other way to spread the threads
        mask = tl.broadcast(mask, value)[0]
        write_number(_down_columns(rows + columns), _down_columns(value), _down_columns(mask))
    else:
        write_number(rows + columns, value, mask)
