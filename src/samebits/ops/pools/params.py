"""The shapes and options of pools, checked and in the form that both back ends take."""

from dataclasses import dataclass
from typing import NamedTuple

from samebits.core.planning import planned
from samebits.ops.layers.params import MAX_LENGTH, Pair, Shape, check_image, check_range, image_shape


class Windows(NamedTuple):
    """One axis. Output `o` covers `o * step / parts` to `(o * step + reach) / parts`, with the padding."""

    size: int
    step: int
    reach: int
    parts: int
    padding: int
    counted: int  # how much of the padding counts toward the divisor
    longest: int


@dataclass(frozen=True, eq=False)  # hashed by identity, which is quick
class PoolParams:
    x_shape: Shape
    shape: Shape
    height: Windows
    width: Windows
    divisor: int = 0  # in place of the window's area


@planned
def fixed_pool(
    shape: Shape,
    kernel: Pair,
    stride: Pair,
    padding: Pair,
    ceil_mode: bool,
    counts_padding: bool,
    divisor: int | None,
) -> PoolParams:
    shape = image_shape(shape)
    check_range("kernel_size", kernel, 1)
    check_range("stride", stride, 1)
    if not all(0 <= 2 * pad <= taps for pad, taps in zip(padding, kernel, strict=True)):
        raise ValueError(f"padding must be from 0 to half of kernel_size, {kernel}, got {padding}")
    if divisor is not None and not 0 < abs(divisor) <= MAX_LENGTH:
        raise ValueError(
            f"divisor_override must not be 0, nor further from it than {MAX_LENGTH:,}, got {divisor}"
        )
    sides, axes = [], []
    for size, taps, step, pad in zip(shape[2:], kernel, stride, padding, strict=True):
        outputs = (size + 2 * pad - taps + (step - 1) * ceil_mode) // step + 1
        sides.append(outputs - (ceil_mode and (outputs - 1) * step >= size + pad))
        axes.append(Windows(size, step, taps, 1, pad, pad * counts_padding, min(taps, size)))
    if min(sides) < 1:
        raise ValueError(
            f"input of shape {shape} is too small for kernel_size={kernel} and padding={padding}"
        )
    check_image("the result", result := (*shape[:2], *sides))
    return PoolParams(shape, result, axes[0], axes[1], divisor or 0)


@planned
def adaptive_pool(shape: Shape, sides: Pair) -> PoolParams:
    shape = image_shape(shape)
    check_range("output_size", sides, 1)
    check_image("the result", result := (*shape[:2], *sides))
    height, width = (
        Windows(size, size, size, outputs, 0, 0, -(-size // outputs) + bool(size % outputs))
        for size, outputs in zip(shape[2:], sides, strict=True)
    )
    return PoolParams(shape, result, height, width)
