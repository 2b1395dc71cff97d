"""What a user is told about compiling, once in a process."""

import functools
import logging
import warnings


@functools.cache
def announce_compiling() -> None:
    logging.getLogger(__name__).warning(
        "Compiling poul's kernels for this machine, which takes some seconds."
    )


@functools.cache
def warn_of_no_cache() -> None:
    warnings.warn(
        "poul's kernels cannot be cached, so each process compiles them again; "
        "set NUMBA_CACHE_DIR to a directory that only you can write to",
        stacklevel=1,
    )
