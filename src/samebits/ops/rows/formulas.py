"""The arithmetic of the norms that both back ends share."""

from samebits.formulas.primitives import Value, convert, divide, fma, square_root


def inverse_deviation(variance: Value, eps: Value) -> Value:
    return divide(convert(1, variance), square_root(variance + eps))


def scale_and_shift(
    mean: Value, variance: Value, weight: Value, bias: Value, eps: Value
) -> tuple[Value, Value]:
    """Of a channel, whose values then take one `fma` each."""
    scale = inverse_deviation(variance, eps) * weight
    return scale, fma(mean * -1.0, scale, bias)
