"""The few primitives that have fast kernels, each with a plain torch, a numba and a Triton body."""
