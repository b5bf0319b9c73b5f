"""Instructions of a GPU's threads that Triton has no words for."""

import triton
import triton.language as tl

from samebits.runtime.cuda.launch import INTERPRETED

_SWAP = tl.constexpr("shfl.sync.bfly.b32 $0, $1, 1, 31, -1;")
_SWAP_HALVES = tl.constexpr(
    "{ .reg .b32 low, high; mov.b64 {low, high}, $1; shfl.sync.bfly.b32 low, low, 1, 31, -1; "
    "shfl.sync.bfly.b32 high, high, 1, 31, -1; mov.b64 $0, {low, high}; }"
)

if INTERPRETED:

    @triton.jit
    def prefetch(addresses: tl.tensor) -> None:
        pass

    @triton.jit
    def _neighbours(values: tl.tensor) -> tl.tensor:
        return tl.gather(values, tl.arange(0, values.shape[0]) ^ 1, 0)

else:

    @triton.jit
    def prefetch(addresses: tl.tensor) -> None:
        """Start to bring their lines into the caches. Unlike a load, it holds no register meanwhile."""
        tl.inline_asm_elementwise("prefetch.global.L1 [$1];", "=r,l", [addresses], tl.int32, False, 1)

    @triton.jit
    def _neighbours(values: tl.tensor) -> tl.tensor:
        """`tl.gather` would go through shared memory."""
        tl.static_assert(values.numel == 32 * tl.extra.cuda.num_warps())
        if values.dtype == tl.float64:
            found = tl.inline_asm_elementwise(_SWAP_HALVES, "=d,d", [values], tl.float64, False, 1)
        else:
            found = tl.inline_asm_elementwise(_SWAP, "=f,f", [values], tl.float32, False, 1)
        return found


@triton.jit
def swapped(side: tl.tensor, first: tl.tensor, second: tl.tensor) -> tl.tuple:
    """Of two neighbouring threads, the even one gets both `first`s and the odd one both `second`s, in order.

    Each tensor has one dimension and a value for each thread, and `side` is 0, 1, 0, 1 and so on.
    """
    other = _neighbours(tl.where(side == 0, second, first))
    return tl.where(side == 0, first, other), tl.where(side == 0, other, second)
