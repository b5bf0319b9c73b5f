"""The fused multiply-add of layers: alone, and chained into a product of tiles."""

import operator

import triton
import triton.language as tl

from samebits.runtime.cuda.launch import INTERPRETED

if INTERPRETED:
    from samebits.runtime.cuda.interpreted import chain as _chain, fma as _fma

    add_in_a_branch = operator.add

    @triton.jit
    def _opaque(tile: tl.tensor) -> tl.tensor:
        return tile

else:
    _fma = tl.fma

    @triton.jit
    def _chain(a: tl.tensor, b: tl.tensor, total: tl.tensor) -> tl.tensor:
        return tl.dot(a, b, total, input_precision="ieee")

    @triton.jit
    def _opaque(tile: tl.tensor) -> tl.tensor:
        return tl.inline_asm_elementwise("mov.b32 $0, $1;", "=f,f", [tile], tl.float32, False, 1)

    @triton.jit
    def add_in_a_branch(a: tl.tensor, b: tl.tensor) -> tl.tensor:
        """`a + b` in float32. A plain sum under a rare `if` would be computed each time, and then dropped."""
        return tl.inline_asm_elementwise("add.rn.f32 $0, $1, $2;", "=f,f,f", [a, b], tl.float32, False, 1)


@triton.jit
def fma(a: tl.tensor, b: tl.tensor, c: tl.tensor) -> tl.tensor:
    """`a` is a tensor. A literal for `b` or `c` is rounded once, to its type."""
    a, b = tl.broadcast(a, _like(b, a))
    a, c = tl.broadcast(a, _like(c, a))
    a, b = tl.broadcast(a, b)
    return _fma(a, b, c)


@triton.jit
def _like(number: tl.tensor, like: tl.tensor) -> tl.tensor:
    """Triton turns a literal into a float32 unless it meets a tensor in arithmetic."""
    return number - tl.zeros((), like.dtype)


@triton.jit
def as_factors(tile: tl.tensor, source: tl.tensor) -> tl.tensor:
    """Hides a 16-bit load. On Blackwell, it would get `chain` tensor cores, and `fma` a mixed-type form."""
    return _opaque(tile) if source.dtype.element_ty.primitive_bitwidth == 16 else tile


@triton.jit
def chain(a: tl.tensor, b: tl.tensor, total: tl.tensor) -> tl.tensor:
    """`total = fma(a[:, k], b[k, :], total)` for each k in order. float32 only: float64 gets tensor cores.

    Triton does not promise that order, so a test holds it. It also rewrites `x + chain(a, b, zeros)` as
    `chain(a, b, x)`, if it can see the zeros.
    """
    return _chain(a, b, total)
