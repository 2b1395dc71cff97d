"""Plumbing that any layer may use: processes, Dask, key files, text files and plots."""
