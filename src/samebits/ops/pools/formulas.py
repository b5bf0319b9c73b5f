"""Which pixels a window covers."""

from samebits.formulas.primitives import Value, maximum, minimum


def window(output: Value, axis: Value, parts: Value) -> tuple[Value, Value, Value]:
    """Its first pixel, the one after its last, and its length for the divisor."""
    start = output * axis.step // parts - axis.padding
    stop = (output * axis.step + axis.reach + parts - 1) // parts - axis.padding
    length = minimum(stop, axis.size + axis.counted) - maximum(start, 0 - axis.counted)
    return maximum(start, 0), minimum(stop, axis.size), length
