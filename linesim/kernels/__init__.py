"""Numba compilation and explicit SIMD vectors."""
