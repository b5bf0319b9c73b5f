"""Compiles formulas for the CPU."""

from samebits import formulas
from samebits.runtime.cpu import simd
from samebits.runtime.cpu.jit import inlined

compiled = formulas.compiler({name: getattr(simd, name) for name in formulas.PRIMITIVES}, inlined)
