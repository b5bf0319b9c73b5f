"""The checksum that tells when weights have changed: each 32-bit word times its key, summed in 64 bits.

A key is odd, so a change of one word always shows. Keys follow no line, so changes do not cancel by pattern.
"""

from samebits.formulas.primitives import Value

WORDS_PER_PART = 2**14


def key_of(place: Value) -> Value:
    """Only its lowest 32 bits count."""
    spread = (place + 1) * 0x61C8_8647 & 0x7FFF_FFFF
    return (spread ^ spread >> 15) * 0x2C1B_3C6D | 1
