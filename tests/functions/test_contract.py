"""Each function's error and special values. `every_float32` tries all inputs."""

import itertools
import math

import numpy as np
import pytest
import torch

from samebits.core.generator import Generator
from samebits.ops.functions import elementwise, pairwise, reference
from samebits.ops.functions.params import BINARY, UNARY
from samebits.ops.functions.samples import arguments
from tests.devices import assert_same_bytes
from tests.functions.truths import peer, truth, ulps
from tests.layers.calls import ones, refuses

FUNCTIONS = pytest.mark.parametrize("function", [*UNARY, *BINARY])
# Where PyTorch's own error is larger: by far in the lower tails, which it cancels or flushes.
MAX_ULPS = {"gelu": 6, "gelu_tanh": 215, "silu": 2, "mish": 4}
SPECIAL = [
    sign * each for each in (0.0, 0.5, 1.0, 2.0, 3.0, 1e-40, 3e38, math.inf, math.nan) for sign in (1, -1)
]


def applied(function, *values):
    return (pairwise if function in BINARY else elementwise)(*values, function)


def drawn(function, dtype, count):
    draw = Generator(7)
    return [arguments(draw, dtype, count) for _ in range(1 + (function in BINARY))]


@FUNCTIONS
def test_the_error_in_float32(function):
    values = list(map(torch.from_numpy, drawn(function, "float32", 60_000)))
    assert ulps(applied(function, *values), truth(function, *values)).max() <= MAX_ULPS.get(function, 2)


@FUNCTIONS
def test_the_error_in_float64(function):
    mp = pytest.importorskip("mpmath").mp.clone()
    mp.prec = 120
    exact = {
        "rsqrt": lambda x: 1 / mp.sqrt(x),
        "gelu": lambda x: x * mp.ncdf(x),
        "gelu_tanh": lambda x: x / (1 + mp.exp(-mp.sqrt(8 / mp.pi) * (x + mp.mpf("0.044715") * x**3))),
        "silu": lambda x: x * mp.sigmoid(x),
        "mish": lambda x: x * mp.tanh(mp.log1p(mp.exp(x))),
        "softplus": lambda x: mp.log1p(mp.exp(x)),
        "exp2": lambda x: 2**x,
        "log2": lambda x: mp.log(x, 2),
        "pow": mp.power,
    }.get(function) or getattr(mp, function)
    values = drawn(function, "float64", 900)
    found = applied(function, *values)
    usual = np.isfinite([found, *values]).all(0) & (abs(found) > 1e-300) & np.all(values, 0)
    usual &= abs(values[0]) < (
        3 if function == "gelu_tanh" else 1e4 if function in (*MAX_ULPS, "softplus") else np.inf
    )
    rows = zip(found[usual].tolist(), *(each[usual].tolist() for each in values), strict=True)
    errors = [abs(result - exact(*map(mp.mpf, given))) / math.ulp(result) for result, *given in rows]
    assert len(errors) > 150
    assert max(errors) <= (16 if function == "gelu_tanh" else MAX_ULPS.get(function, 3))


@FUNCTIONS
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_special_values_are_pytorchs(function, dtype):
    values = torch.tensor(list(itertools.product(SPECIAL, repeat=1 + (function in BINARY))), dtype=dtype).T
    found = applied(function, *values)
    expected = (truth(function, *values) if function in MAX_ULPS else peer(function)(*values.double())).to(
        dtype
    )
    torch.testing.assert_close(found, expected, rtol=1e-5, atol=1e-44, equal_nan=True)
    assert torch.equal(found.signbit(), expected.signbit() & ~expected.isnan())


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_exact_results_are_exact(dtype):
    whole = np.arange(1, 11, dtype=dtype)
    assert (
        elementwise(2**whole, "log2").tolist() == elementwise(10**whole, "log10").tolist() == whole.tolist()
    )
    assert elementwise(whole, "exp2").tolist() == [2**each for each in range(1, 11)]
    powers = pairwise(-whole[:, None], whole[:7], "pow")
    assert powers.tolist() == [[(-base) ** power for power in range(1, 8)] for base in range(1, 11)]


@pytest.mark.parametrize("shapes", [((), (3,)), ((2, 3), ()), ((2, 1), (3,)), ((0,), (1,)), ((), ())])
def test_arrays_broadcast(device, shapes):
    x, y = (np.asarray(abs(Generator(at).numbers("f4", *shape))) for at, shape in enumerate(shapes))
    assert_same_bytes(device.call("pairwise", x, y, "pow"), reference.pairwise(x, y, "pow"))


def test_errors(device):
    refuses(
        device, ValueError, "function must be one of sqrt.*got 'lgamma'", "elementwise", ones(2), "lgamma"
    )
    refuses(device, ValueError, "must broadcast", "pairwise", ones(2), ones(3), "pow")
