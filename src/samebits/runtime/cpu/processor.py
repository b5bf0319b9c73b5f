"""Which instructions kernels may use. None of this decides a bit.

On x86-64 they keep to one of the ABI's levels, so that code compiled on one processor runs on every other
of that level or above. It is still scheduled for the one that compiles it.
"""

import hashlib
from typing import Any, NamedTuple

from llvmlite import binding as llvm
from numba.core.registry import cpu_target

_V1 = {"64bit", "cmov", "cx8", "fxsr", "mmx", "sse", "sse2"}
_V2 = _V1 | {"cx16", "sahf", "popcnt", "crc32", "sse3", "sse4.1", "sse4.2", "ssse3"}
_V3 = _V2 | {"avx", "avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe", "xsave"}
_V4 = _V3 | {"avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"}
_WIDTH_SWITCH = "evex512"  # some versions of LLVM have it, and without it use no more than 256 bits


class Level(NamedTuple):
    name: str
    features: str  # as LLVM takes them


def levels() -> list[Level]:
    """Those that this processor runs, best first. Any other kind is a level of its own."""
    triple, model, features = cpu_target.target_context.codegen().magic_tuple()
    present = {each[1:] for each in features.split(",") if each.startswith("+")}
    known = [each[1:] for each in features.split(",")]
    found = []
    for name, needed in ("x86-64-v4", _V4), ("x86-64-v3", _V3):
        if needed <= present:
            allowed = needed | {_WIDTH_SWITCH} if needed is _V4 else needed
            found.append(Level(name, ",".join(("+" if each in allowed else "-") + each for each in known)))
    return found or [
        Level(f"{model}-{hashlib.sha256((triple + features).encode()).hexdigest()[:8]}", features)
    ]


def machine_for(level: Level) -> Any:
    options: dict[str, Any] = {"opt": 3}
    cpu_target.target_context.codegen()._customize_tm_options(options)
    options["features"] = level.features
    return llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(**options)
