"""The fused kernels of both back ends have the bytes of the mode's own steps."""

import math

import pytest
import torch
from torch.nn import functional

from samebits.ops.chains.params import LINKS, Ending, Residual
from samebits.torch import reproducible
from samebits.torch.compiled import constants, running, steps
from tests.compiled.calls import values
from tests.devices import CPU
from tests.mode.results import as_bytes

EDGES = torch.tensor([0.0, -0.0, math.inf, -math.inf, math.nan, 1e-45, -1e-40, 3e38, -3, 3, 6, -100, 0.25])
IN_PYTORCH = {
    "add": torch.add,
    "subtract": torch.sub,
    "subtract_from": lambda x, other: other - x,
    "multiply": torch.mul,
    "divide_by": torch.div,
    "divide_into": lambda x, other: other / x,
    "at_least": lambda x, bound: x.clamp(min=bound.item()),
    "at_most": lambda x, bound: x.clamp(max=bound.item()),
    "leaky_relu": lambda x, slope: functional.leaky_relu(x, slope.item()),
    "gelu_tanh": lambda x: functional.gelu(x, approximate="tanh"),
}
OF_NUMBERS = "at_least", "at_most", "leaky_relu"
QUICK = "add", "multiply", "relu", "silu"


def hostile(*shape, seed=0):
    x = values(*shape, seed=seed) * 3
    chosen = values(*shape, seed=seed + 99).abs().mul(1000).long() % (4 * len(EDGES))
    return torch.where(chosen < len(EDGES), EDGES[chosen % len(EDGES)], x)


def put(device, *tensors):
    """With their strides."""

    def moved(tensor):
        whole = torch.empty(0).set_(tensor.untyped_storage())
        return device.put(whole).as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())

    return [each if each is None or device is CPU else moved(each) for each in tensors]


def run(device, step, *tensors):
    with device.quiet():
        return as_bytes(step(*put(device, *tensors)).as_subclass(torch.Tensor))


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=() if name in QUICK else pytest.mark.full)
        for name in LINKS
        if name not in ("scale_and_shift", "softplus")
    ],
)
def test_each_link_is_its_rule(device, name):
    function = IN_PYTORCH.get(name) or getattr(torch, name, None) or getattr(functional, name)
    others = [torch.tensor(0.25) if name in OF_NUMBERS else hostile(3, 333, seed=1)][: LINKS[name].operands]
    x = hostile(3, 333)
    with reproducible():
        expected = function(x, *others)
    assert run(device, steps.chaining((name,)), x, *others) == as_bytes(expected)


@pytest.mark.parametrize(
    "arrays",
    [
        lambda: (hostile(2, 8, 5, 12), hostile(8, 1, 1), hostile(2, 8, 5, 12, seed=1)),
        lambda: (hostile(2, 5, 7, 8).permute(0, 3, 1, 2), hostile(8, 1, 1), hostile(2, 8, 5, 7, seed=1)),
        lambda: (hostile(700, 4)[:, 2::4], torch.tensor(0.1), hostile(700, 4, seed=1)[:, 1:2]),
        lambda: (hostile(3, 1, 4, 1, 2), hostile(5, 1, 3, 1), hostile(2, 3, 4, 5, 3).permute(4, 3, 2, 1, 0)),
        lambda: (hostile(2, 4101)[:, 1:], hostile(4100), hostile(1, 1).expand(2, 4100)),
        lambda: (torch.tensor(3.0), torch.tensor(0.1), torch.tensor(-0.3)),
    ],
)
def test_a_chain_takes_any_layout_and_rounds_each_step(device, arrays):
    x, scale, shift = arrays()
    with reproducible():
        expected = (x * scale + shift).relu()
    assert run(device, steps.chaining(("multiply", "add", "relu")), x, scale, shift) == as_bytes(expected)


ENDINGS = [
    Ending(True, Residual.BEFORE, "relu"),
    Ending(True, Residual.AFTER, "silu"),
    Ending(False, Residual.AFTER, "relu"),
    Ending(),
]
# The input's shape, the weight's, and the window.
PRODUCTS = {
    "stem": ((1, 3, 9, 10), (8, 3, 3, 3), ((2, 2), (1, 1), (1, 1), 1)),
    "pieces": ((2, 16, 5, 4), (20, 16, 3, 3), ((1, 1), "same", (1, 1), 1)),
    "groups": ((1, 8, 3, 3), (6, 4, 1, 1), ((1, 1), (0, 0), (1, 1), 2)),
    "one pixel": ((1, 4, 1, 1), (5, 4, 1, 1), ((1, 1), (1, 1), (1, 1), 1)),
    "wide": ((2, 7, 5), (300, 5), None),
    "a program for each piece": ((3, 700), (12, 700), None),
}


@pytest.mark.parametrize(
    "ending",
    [
        pytest.param(each, marks=[pytest.mark.full_if_interpreted] * (at > 0))
        for at, each in enumerate(ENDINGS)
    ],
)
@pytest.mark.parametrize("name", PRODUCTS)
@pytest.mark.parametrize("is_frozen", [False, pytest.param(True, marks=pytest.mark.full_if_interpreted)])
def test_a_product_ends_in_its_steps(device, name, ending, is_frozen):
    shape, weight_shape, window = PRODUCTS[name]
    x, weight, filters = values(*shape), values(*weight_shape, seed=1), weight_shape[0]
    bias, mean, gain, shift = (hostile(filters, seed=seed) for seed in range(2, 6))
    variance, axis, cpu = values(filters).abs(), 1 if window else -1, torch.device("cpu")
    product = (
        (lambda: functional.conv2d(x, weight, bias, *window))
        if window
        else lambda: functional.linear(x, weight, bias)
    )
    residual = hostile(*product().shape, seed=6)
    with reproducible():
        y = product().movedim(axis, -1)
        if is_frozen:
            rows, normed = (gain, None, shift), y * gain + shift
        else:
            rows = *constants.norm_factors(mean, variance, gain, shift, 1e-5, 2), None
            normed = functional.batch_norm(y.flatten(0, -2), mean, variance, gain, shift).view(y.shape)
        y = (normed if ending.has_table else y).movedim(-1, axis)
        y = y + residual if ending.residual == Residual.BEFORE else y
        y = getattr(functional, ending.activation)(y) if ending.activation else y
        y = y + residual if ending.residual == Residual.AFTER else y
    table = constants.ending_table(filters, cpu, *rows) if ending.has_table else None
    arrays = x, constants.packed(weight), bias, table, residual if ending.residual else None
    assert run(device, steps.multiplying(window, ending), *arrays) == as_bytes(y)


@pytest.mark.parametrize(
    "change",
    [
        lambda x: x[-1:].view(torch.int32).bitwise_xor_(1),
        lambda x: x.neg_(),
        lambda x: x[:2].copy_(x[:2].flip(0)),
        lambda x: x.copy_(x.roll(2**14)),
        lambda x: x[:17:16].copy_(x[:17:16].flip(0)),
    ],
)
def test_a_checksum_sees_a_change(real_device, change):
    odd, weight = torch.ones(7, dtype=torch.bool, device=real_device)[1:], values(2**15, device=real_device)
    checksums = running.checksums_of([odd, weight], weight.device)
    assert not checksums.start_comparing()()
    change(weight)
    assert checksums.start_comparing()()


def test_and_looks_at_a_weights_own_words_alone(real_device):
    whole = values(40, device=real_device)
    checksums = running.checksums_of([whole[1:20]], whole.device)
    whole[0] = whole[20] = 0
    assert not checksums.start_comparing()()
    whole[19] = 0
    assert checksums.start_comparing()()
