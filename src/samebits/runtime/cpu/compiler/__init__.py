"""Translates kernels from Python to machine code, with Numba's types, operators and calling convention.

Numba's own front end analyses bytecode, infers types to a fixed point, and assembles each helper again within
each caller, which takes five times as long. Kernels need little of that. Here one walk over a function's
syntax tree emits its LLVM IR, and LLVM runs once for each kernel.
"""
