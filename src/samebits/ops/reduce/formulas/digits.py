"""The exact stage of `reduce`: a sum as one long integer, in digits of 30 bits, and its rounding.

A term is (integer, position), and stands for integer * 2^(position - 1074), or 2^(position - 2148) in a sum
of squares. Back ends add up each digit of all terms, which for 2^31 values fits an int64. They `push` those
sums in, lowest first. Only the leading four digits and the sign of what follows are remembered.
"""

from samebits.formulas.primitives import Value, power_of_two, where, widen


def term_of(bits: Value) -> Value:
    """The magnitude of a finite float64."""
    exponent, fraction = (bits >> 52) & 0x7FF, bits & 0xF_FFFF_FFFF_FFFF
    return where(exponent > 0, fraction | 0x10_0000_0000_0000, fraction), where(exponent > 0, exponent - 1, 0)


def terms_of_square(term: Value) -> Value:
    upper, lower, position = term[0] >> 27, term[0] & 0x7FF_FFFF, 2 * term[1]
    return (lower * lower, position), (2 * upper * lower, position + 27), (upper * upper, position + 54)


def at_most(value: Value, limit: Value) -> Value:
    return where(value > limit, limit, value)


def at_least(value: Value, limit: Value) -> Value:
    return where(value < limit, limit, value)


def digit_of(term: Value, place: Value) -> Value:
    shift = term[1] - 30 * place
    lowered = (term[0] >> at_most(at_least(-shift, 0), 63)) & 0x3FFF_FFFF
    return (lowered << at_most(at_least(shift, 0), 30)) & 0x3FFF_FFFF


def no_digits(zero: Value) -> Value:
    """The carry; the last three digits, and the sign below them; likewise the leading four; their place."""
    return zero, (zero, zero, zero, zero), (zero, zero, zero, zero, zero), zero


def push(number: Value, digit_sum: Value, place: Value) -> Value:
    """Digits run from -2^29 to 2^29. So the leading one has the sign, even of a negative number."""
    carry, last, leading, leading_place = number
    carried = (carry + digit_sum + 0x2000_0000) >> 30
    digit = carry + digit_sum - carried * 0x4000_0000
    leads = digit != 0
    leading = (
        where(leads, digit, leading[0]),
        where(leads, last[0], leading[1]),
        where(leads, last[1], leading[2]),
        where(leads, last[2], leading[3]),
        where(leads, last[3], leading[4]),
    )
    last = digit, last[0], last[1], where(last[2] != 0, last[2], last[3])
    return carried, last, leading, where(leads, place, leading_place)


def longer_by(found: Value, step: Value) -> Value:
    over = (found[0] >> step) != 0
    return where(over, found[0] >> step, found[0]), where(over, found[1] + step, found[1])


def bit_length(value: Value) -> Value:
    found = longer_by(longer_by(longer_by((value, value * 0), 32), 16), 8)
    found = longer_by(longer_by(longer_by(found, 4), 2), 1)
    return found[0] + found[1]


def divided(leading: Value, count: Value) -> Value:
    """The magnitude over `count`, rounded down: two halves of 60 bits, and whether anything was lost."""
    sign = where(leading[0] < 0, -1, 1)
    lower = (leading[2] * 0x4000_0000 + leading[3]) * sign - where(leading[4] * sign < 0, 1, 0)
    upper = (leading[0] * 0x4000_0000 + leading[1]) * sign + (lower >> 60)
    second = ((upper % count) << 30) | ((lower >> 30) & 0x3FFF_FFFF)
    third = ((second % count) << 30) | (lower & 0x3FFF_FFFF)
    return (
        upper // count,
        ((second // count) << 30) | (third // count),
        (third % count != 0) | (leading[4] != 0),
    )


def to_float(number: Value, count: Value, bias: Value, to_odd: Value) -> Value:
    """The number over `count`. Rounded `to_odd`, it can be narrowed as if rounded only once."""
    leading = number[2]
    upper, lower, lost = divided(leading, count)  # at least 2^88 / 2^31, so there are bits to spare
    dropped = bit_length(upper)
    kept = (upper << (60 - dropped)) | (lower >> dropped)
    lost = lost | (((lower >> dropped) << dropped) != lower)

    unit = 30 * (number[3] - 3) + dropped - bias
    last_place = at_least(unit + bit_length(kept) - 53, -1074)
    cut = at_most(at_least(last_place - unit - 1, 0), 63)  # leaves one bit to round by
    lost = lost | (((kept >> cut) << cut) != kept)
    halfway, kept = ((kept >> cut) & 1) != 0, (kept >> cut) >> 1
    odd = (kept & 1) != 0
    kept += where(where(to_odd, (halfway | lost) & ((kept & 1) == 0), halfway & (lost | odd)), 1, 0)

    last_place = at_most(last_place, 1100)  # which already overflows
    size = (widen(kept) * power_of_two(widen(last_place >> 1))) * power_of_two(
        widen(last_place - (last_place >> 1))
    )
    return size * widen(where(leading[0] < 0, -1, 1))
