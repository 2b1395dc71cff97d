"""`native/1`: torch's own kernels."""
