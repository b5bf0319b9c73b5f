"""Our way to run each operation that PyTorch's devices disagree on.

A rule takes the arguments of ATen's operation, in every overload, and is made of our layers and of PyTorch's
exact steps. Its steps decide bits, so they are as frozen as a layer's: docs/contract.md states them.
"""

from samebits.torch.mode.rules import (  # noqa: F401
    activations,
    arithmetic,
    casts,
    convolutions,
    deformable,
    distances,
    extremes,
    functions,
    norms,
    ordering,
    pools,
    products,
    ranges,
    sampling,
    sums,
    writes,
)
from samebits.torch.mode.rules.table import RULES, Rule

__all__ = ["RULES", "Rule"]
