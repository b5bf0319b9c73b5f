"""Numba's side of the runtime: compiling and caching, threads, SIMD, and sorting."""
