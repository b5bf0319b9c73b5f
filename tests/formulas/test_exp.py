"""`exp` and `sigmoid` on both back ends. `every_float32.py` is the exhaustive check."""

import decimal
import math

import numpy as np
import pytest

from samebits.core.generator import Generator
from samebits.formulas.exp import far_below
from samebits.ops.heads import reference
from samebits.ops.heads.reference import one_nan
from tests.devices import CPU, assert_same_bytes

every_float32 = pytest.importorskip("tests.formulas.every_float32", reason="needs Triton")

# Of all float32 inputs, these have the exp that lies nearest to a tie.
HARDEST = "-1.d2259ap3 -1.e1dbe2p-8 1.fdff02p-17 -1p-25 -1.c1c4b8p-10 1.8d7cb6p-12 1.cd3982p-14 1.344e9cp-5"
PRECISE = decimal.Context(60)


def evaluate(device, values):
    with device.quiet():
        return (
            every_float32.on_cpu(values) if device is CPU else every_float32.on_gpu(device.put(values), 8192)
        )


def samples(dtype, count):
    draw, reach = Generator(1), 110 if dtype == "f4" else 760
    return (draw.uniform(-reach, reach, count) / (1 << draw.integers(16, count))).astype(dtype)


def errors_in_last_places(results, truths):
    pairs = zip(results.tolist(), np.spacing(results).tolist(), truths, strict=True)
    return [abs(decimal.Decimal(result) - truth) / decimal.Decimal(unit) for result, unit, truth in pairs]


def test_float32_exp_is_correctly_rounded(device):
    hardest = np.float32([float.fromhex(text) for text in HARDEST.split()])
    values = np.concatenate([hardest, samples("f4", 6000), np.arange(0, 2**32, 2**21, "u4").view("f4")])
    expected, near_ties = every_float32.correctly_rounded_exp(values)
    assert near_ties >= len(hardest)
    assert_same_bytes(evaluate(device, values)[0], expected)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_the_kernels_equal_the_reference(device, dtype):
    values = Generator(2).spoiled(samples(dtype, 8000))
    expected = one_nan(np.stack([reference.exp(values), reference.sigmoid(values)]))
    assert_same_bytes(evaluate(device, values), expected)


@pytest.mark.parametrize(
    ("dtype", "value", "exp", "sigmoid"),
    [
        ("f4", -0.0, 1, 0.5),
        ("f4", 1e-45, 1, 0.5),
        ("f4", math.inf, math.inf, 1),
        ("f4", -math.inf, 0, 0),
        ("f4", -math.nan, math.nan, math.nan),
        ("f4", 88.72283, 3.4027985e38, 1),
        ("f4", 88.72284, math.inf, 1),
        ("f4", -103.97207, 1e-45, 1e-45),
        ("f4", -103.97209, 0, 0),
        ("f8", 709.782712893384, 1.7976931348622732e308, 1),
        ("f8", 709.7827128933841, math.inf, 1),
        ("f8", -709, 1.216780750623423e-308, 1.216780750623423e-308),
        ("f8", -740, 4.2e-322, 0),  # the contract's 1 / (1 + exp(-x)) overflows
        ("f8", -745.1332191019411, 5e-324, 0),
        ("f8", -745.1332191019412, 0, 0),
        ("f8", 1e308, math.inf, 1),
    ],
)
def test_the_ends_of_the_range(device, dtype, value, exp, sigmoid):
    assert_same_bytes(evaluate(device, np.array([value], dtype))[:, 0], np.array([exp, sigmoid], dtype))


@pytest.mark.parametrize(("dtype", "exp_bound", "sigmoid_bound"), [("f4", 0.5, 0.5000001), ("f8", 1, 2.5)])
def test_errors_against_60_digits(dtype, exp_bound, sigmoid_bound):
    values = samples(dtype, 6000)
    values = values[(values < math.log(np.finfo(dtype).max)) & (values > -709)]
    truths = [PRECISE.exp(decimal.Decimal(value)) for value in values.tolist()]
    exps, sigmoids = every_float32.on_cpu(values)
    assert max(errors_in_last_places(exps, truths)) < exp_bound
    shares = [PRECISE.divide(truth, PRECISE.add(truth, 1)) for truth in truths]
    assert max(errors_in_last_places(sigmoids, shares)) < sigmoid_bound


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_logit_that_is_far_below_another_never_ties_with_it(dtype):
    logits = np.linspace(-79.9, 120, 20_001).astype(dtype)
    bounds = np.array([far_below(logit) for logit in logits.tolist()], dtype)
    assert (reference.sigmoid(bounds) < reference.sigmoid(logits)).all()
