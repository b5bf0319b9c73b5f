"""What each function should give, and how far a result is from that."""

import functools
import math

import torch
import torch.nn.functional as F

# PyTorch's own, in the type of the input.
PEERS = {
    "gelu": F.gelu,
    "gelu_tanh": functools.partial(F.gelu, approximate="tanh"),
    "silu": F.silu,
    "mish": F.mish,
    "softplus": functools.partial(F.softplus, threshold=50),
}
# PyTorch's forms of these cancel below 0, in float64 too.
_WITHOUT_CANCELLING = {
    "gelu": lambda x: x * torch.erfc(-x / math.sqrt(2)) / 2,
    "gelu_tanh": lambda x: x * torch.sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x**3)),
}


def peer(function):
    return PEERS.get(function) or getattr(torch, function)


def truth(function, *values):
    """For float32 `values`. At -inf an activation has its limit, where PyTorch has NaN."""
    values = [each.double().clamp(min=-1e4) if function in PEERS else each.double() for each in values]
    return _WITHOUT_CANCELLING.get(function, peer(function))(*values)


def ulps(found, due):
    """Of float32. A NaN or an infinity that is due counts as 0, and any other as infinitely many."""
    unit = (due.abs().clamp(2.0**-126, 2.0**127).view(torch.int64) & 0x7FF << 52).view(torch.float64) * 2**-23
    found, due = (each.double().clamp(-(2.0**128), 2.0**128) for each in (found, due))
    return ((found - due).abs() / unit).nan_to_num(math.inf).masked_fill(found.isnan() & due.isnan(), 0)
