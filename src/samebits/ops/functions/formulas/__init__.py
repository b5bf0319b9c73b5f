"""Each function by its name, and whether it runs in float64 whatever it is given.

Those that networks apply to every activation stay in float32, since most GPUs are slow in float64.
"""

from collections.abc import Callable
from typing import Any

from samebits.formulas import exp
from samebits.ops.functions.formulas import activations, circular, logarithmic

IN_OWN_TYPE: dict[str, Callable[..., Any]] = {
    name: getattr(activations, name)
    for name in ("sqrt", "rsqrt", "expm1", "tanh", "erf", "gelu", "gelu_tanh", "silu", "mish")
}
IN_FLOAT64: dict[str, Callable[..., Any]] = {
    name: getattr(module, name)
    for module, names in {
        exp: "exp sigmoid",
        logarithmic: "exp2 log log2 log10 log1p softplus sinh cosh asinh acosh atanh pow",
        circular: "sin cos tan asin acos atan atan2",
    }.items()
    for name in names.split()
}
FORMULAS = IN_OWN_TYPE | IN_FLOAT64
