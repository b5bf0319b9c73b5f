"""Deals the sums of a `tl.dot` to other threads than Triton would. Each sum keeps its terms and their order.

Shared memory serves a warp's load of 16 bytes a thread twice as fast if neighbouring threads ask for the same
bytes. Triton gives neighbours different columns. Here they get the same columns of different rows, so that
the loads of the second factor, which are all a thread's own otherwise, come in pairs.
"""

import re

_DOT = re.compile(r"tt\.dot .*-> tensor<\d+x\d+xf32, (#blocked\d*)>")
_FIRST_FACTOR = re.compile(
    r"ttg\.local_load .*<(\d+)x(\d+)xf32, (#shared\d*), .* -> .*dot_op<\{opIdx = 0, parent = #blocked\d*\}>>"
)
_BANKS = 32


def with_paired_lanes(ttgir: str) -> str:
    """A kernel of any other form than the one known stays as it is."""
    sums, factors = _DOT.findall(ttgir), _FIRST_FACTOR.findall(ttgir)
    if len(sums) != 1 or len(factors) != 1:
        return ttgir
    (rows, depth, shared), layout = factors[0], _definition(ttgir, sums[0])
    if "sizePerThread = [4, 4], threadsPerWarp = [2, 16]" not in layout:
        return ttgir
    paired = layout.replace("order = [1, 0]", "order = [0, 1]")
    if "order = [1, 0]" not in (storage := _definition(ttgir, shared)):  # then a thread's rows are one load
        return ttgir.replace(layout, paired)
    ttgir = ttgir.replace(layout, paired.replace("[4, 4]", "[1, 4]", 1))
    if int(depth) % _BANKS:
        return ttgir
    # Neighbouring rows would start in the same bank.
    swizzled = "#swizzled = #ttg.swizzled_shared<{vec = 4, perPhase = 1, maxPhase = 2, order = [1, 0]}>\n"
    ttgir = ttgir.replace(storage, storage + swizzled)
    return ttgir.replace(f"{rows}x{depth}xf32, {shared},", f"{rows}x{depth}xf32, #swizzled,")


def _definition(ttgir: str, name: str) -> str:
    return next(line for line in ttgir.splitlines(keepends=True) if line.startswith(f"{name} = "))
