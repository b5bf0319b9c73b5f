"""Where samples lie, and what their pixels weigh. Whole numbers are floats here, of at most 23 bits."""

from samebits.formulas.fused_exp import at_least, at_most, to_whole
from samebits.formulas.primitives import Value, absolute, by_type, divide, fma, half, where


def floor(x: Value) -> Value:
    nearest = nearest_even(x)
    return where(nearest > x, nearest - 1.0, nearest)


def nearest_size(x: Value) -> Value:
    """The nearest whole number to one that is not negative, however large."""
    shift = by_type(x, 8388608.0, 4503599627370496.0)
    return where(x < shift, (x + shift) - shift, x)


def nearest_pixel(output: Value, scale: Value, shift: Value) -> Value:
    return floor((output + shift) * scale)


def position(output: Value, scale: Value, shift: Value) -> Value:
    return fma(output + shift, scale, shift * -1.0)


def clamped(x: Value, size: Value) -> Value:
    return at_most(at_least(x, 0.0), size - 1.0)


def window(place: Value, support: Value, size: Value) -> tuple[Value, Value]:
    """The first pixel of a widened filter, and the one after its last."""
    return floor(at_least(place - support, -1.0)) + 1.0, floor(at_most(place + support, size - 1.0)) + 1.0


def tent(offset: Value) -> Value:
    return at_least(1.0 - absolute(offset), 0.0)


def cubic(offset: Value, a: Value) -> Value:
    """Keys' kernel."""
    d = at_most(absolute(offset), 2.0)
    near = fma(fma(d, a + 2.0, -3.0 - a), d * d, 1.0)
    return where(d < 1.0, near, ((d - 1.0) * a) * ((d - 2.0) * (d - 2.0)))


def unnormalized(coordinate: Value, size: Value, inset: Value) -> tuple[Value, Value]:
    """The place, and its derivative. `inset` is 1 with aligned corners, and else 0."""
    slope = half(size - inset)
    return fma(coordinate + 1.0, slope, half(inset - 1.0)), slope


def reflected(place: Value, slope: Value, size: Value, inset: Value) -> tuple[Value, Value]:
    """Still to be clamped. `slope` is the derivative of the place, which each mirror turns."""
    edge, period = half(inset - 1.0), at_least(size - inset, 1.0) * 2.0
    distance = absolute(place - edge)
    rest = fma(nearest_size(divide(distance, period)), period * -1.0, distance)
    slope = where(place < edge, slope * -1.0, slope)
    return absolute(rest) + edge, where(rest < 0.0, slope * -1.0, slope)


def confined(place: Value, slope: Value, size: Value) -> tuple[Value, Value]:
    """As in PyTorch, a place on the edge counts as clamped."""
    return clamped(place, size), where((place > 0.0) & (place < size - 1.0), slope, 0.0)


def within_reach(place: Value, size: Value) -> Value:
    """Any further out, all that it reads is outside too."""
    return at_most(at_least(place, -2.0), size + 1.0)


def nearest_even(place: Value) -> Value:
    return where(place < 0.0, to_whole(place), nearest_size(place))


def index_of(whole: Value) -> Value:
    """NaN is outside every image."""
    return where(whole == whole, whole, -2.0)


def blended(first: Value, second: Value, fraction: Value) -> Value:
    return fma(second, fraction, first * (1.0 - fraction))


def rises(a: Value, b: Value, c: Value, d: Value, along: Value, down: Value) -> tuple[Value, Value]:
    """The derivatives by x and by y of a sample between the pixels a and b, and c and d below them."""
    return blended(b - a, d - c, down), blended(c - a, d - b, along)
