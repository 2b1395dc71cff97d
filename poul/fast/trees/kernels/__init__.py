"""What numba compiles for trees. It is imported only when the stored machine code is missing or stale."""
