"""The order of scores, as signed integer keys: a smaller key ranks first, and equal scores get equal keys.

Keys come from the bits alone, so no device's float comparison or sort has a say.
"""

from samebits.formulas.primitives import Value, where


def float_key(bits: Value, magnitude_mask: Value, infinity: Value) -> Value:
    magnitude = bits & magnitude_mask
    key = where(bits < 0, magnitude, -magnitude)  # -0 and +0 both give 0
    return where(magnitude > infinity, -magnitude_mask, key)  # every NaN ranks above +inf


def float32_key(bits: Value) -> Value:
    return float_key(bits, 0x7FFF_FFFF, 0x7F80_0000)


def float64_key(bits: Value) -> Value:
    return float_key(bits, 0x7FFF_FFFF_FFFF_FFFF, 0x7FF0_0000_0000_0000)


def int64_key(value: Value) -> Value:
    return ~value


def uint64_key(bits: Value) -> Value:
    """`bits` is the unsigned value read as an int64."""
    return bits ^ 0x7FFF_FFFF_FFFF_FFFF
