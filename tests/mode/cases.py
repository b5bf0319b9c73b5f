"""A call of each rule, on inputs that no release of PyTorch can change. A case is its own name."""

from pathlib import Path

import numpy as np
import torch
import torchvision

from samebits.core.generator import Generator
from samebits.torch import reproducible
from tests.mode.results import digest

TYPES = "float32", "float64", "float16", "bfloat16"
_SHAPES = {
    **dict.fromkeys("xyz", (6, 37)),
    **{"v": (37,), "image": (2, 4, 9, 11), "volume": (2, 4, 5, 6, 7), "line": (2, 4, 19), "channels": (4,)},
    **{"kernel": (4, 2, 3, 3), "cube": (4, 2, 2, 3, 2), "grid": (2, 5, 6, 2), "heads": (2, 3, 7, 8)},
    "offsets": (2, 36, 5, 6),
}
_FUNCTIONS = """
    sqrt rsqrt expm1 tanh erf exp sigmoid exp2 log log2 log10 log1p sinh cosh asinh acosh atanh sin cos tan
    asin acos atan square frac deg2rad rad2deg abs sgn reciprocal diff round logit relu selu hardshrink msort
    trace median
"""
_ACTIVATIONS = """
    silu mish relu6 hardsigmoid hardswish leaky_relu elu celu gelu softplus logsigmoid softshrink hardtanh
"""
_OF_TWO = """
    add sub rsub mul div fmod remainder floor_divide pow atan2 hypot xlogy logaddexp maximum minimum fmax fmin
"""
_ALONG = """
    sum mean nansum nanmean cumsum prod cumprod logsumexp var std var_mean std_mean amax amin sort argsort
    median cummax cummin softmax log_softmax max min argmax argmin
"""
CASES = [
    *(f"torch.{name}(x)" for name in _FUNCTIONS.split()),
    *(f"F.{name}(x)" for name in _ACTIVATIONS.split()),
    *(f"torch.{name}(x, y)" for name in _OF_TWO.split()),
    *(f"torch.{name}(x, 0), torch.{name}(x, 1)" for name in _ALONG.split()),
    *Path(__file__).with_name("cases.txt").read_text().splitlines(),
]


def names(dtype, device, is_hostile):
    """Half of the values tie. Hostile ones also have zeros of both signs, NaNs, infinities and extremes."""
    generator, dtype, functional = Generator(int(is_hostile)), getattr(torch, dtype), torch.nn.functional

    def drawn(shape):
        values = generator.scores(int(np.prod(shape)), "f8") * 4
        if is_hostile:
            values = np.where(generator.integers(4, len(values)), values, values * 0)
            values = generator.spoiled(values.astype("f4"), 60)
        wide = torch.from_numpy(values).view(shape)
        return (wide if dtype is torch.float64 else wide.float()).to(dtype).to(device)

    return {name: drawn(shape) for name, shape in _SHAPES.items()} | {
        "whole": torch.from_numpy(generator.integers(199, 6, 37) - 99).to(device),
        "index": torch.from_numpy(generator.integers(9, 6, 37)).to(device),
        "like": {"dtype": dtype, "device": device},
        "MAX_POOLS": [getattr(functional, f"max_pool{rank}d") for rank in (1, 2, 3)],
        "ADAPTIVE_MAX_POOLS": [getattr(functional, f"adaptive_max_pool{rank}d") for rank in (1, 2, 3)],
        **{"torch": torch, "F": functional, "aten": torch.ops.aten, "vision": torchvision.ops},
    }


def digests(dtype, device):
    inputs = [names(dtype, device, is_hostile) for is_hostile in (False, True)]
    with reproducible():
        return {case: digest([eval(case, each) for each in inputs])[:12] for case in CASES}
