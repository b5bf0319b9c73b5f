"""Each operator's reference under the operator's name: the contract as slow, obvious NumPy.

A reference shares no code with the kernels, and validates nothing.
"""

import importlib
import sys
from collections.abc import Callable
from typing import Any

from samebits.ops.registry import FAMILIES, RECORDS


def __getattr__(name: str) -> Callable[..., Any]:
    if name not in RECORDS or (reference := RECORDS[name].reference) is None:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return reference


# Reports and scripts that 0.1.0 saved name a reference by such a module as `samebits.reference.nms`.
for _family in FAMILIES:
    sys.modules[f"{__name__}.{_family.rpartition('.')[2]}"] = importlib.import_module(f"{_family}.reference")
