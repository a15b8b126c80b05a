"""numba bodies."""
