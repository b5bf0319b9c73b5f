"""The reference's fused multiply-add, and the interpreter's, against exact fractions."""

from fractions import Fraction

import numpy as np
import pytest

from samebits.core.generator import Generator
from samebits.ops.layers.reference import fma
from samebits.ops.reduce.reference import _rounded
from tests.devices import assert_same_bytes


def near_ties():
    """Products that lie halfway between two floats, and addends that float64 would lose beside them."""
    draw = Generator(1)
    a, b = (1 + (2 * draw.integers(2**9, 300) + 1) / 2**12 for _ in range(2))
    c = np.ldexp(draw.integers(3, 300) - 1.0, -30 - draw.integers(90, 300))
    return [each.astype("f4") for each in (a, b, c)]


def beside_ties():
    """The same products, and addends that move them by up to two of float64's steps, in eighths."""
    a, b, _ = near_ties()
    return [a, b, np.ldexp(np.arange(len(a)) % 33 - 16, -55).astype("f4")]


@pytest.mark.parametrize("owner", ["reference", "interpreter"])
def test_it_rounds_once(owner):
    function = (
        fma if owner == "reference" else pytest.importorskip("samebits.runtime.cuda.interpreted")._fused
    )
    for arrays in (
        near_ties(),
        beside_ties(),
        list(Generator(2).numbers("f4", 3, 300)),
        list(Generator(3).numbers("f8", 3, 300)),
    ):
        exact = [Fraction(a) * Fraction(b) + Fraction(c) for a, b, c in np.transpose(arrays).tolist()]
        expected = np.array([_rounded(each, arrays[0].dtype.name) for each in exact], arrays[0].dtype)
        assert_same_bytes(function(*arrays), expected)


def test_float64_alone_would_round_those_twice():
    a, b, c = near_ties()
    assert ((a.astype("f8") * b + c).astype("f4") != fma(a, b, c)).sum() > 30
