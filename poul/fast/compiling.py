"""How kernels are compiled, and an instruction that numba does not offer.

numba notices a change only in the file of a cached kernel. So a kernel calls no kernel of another file,
unless it is one of those in `stored.py`.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from llvmlite import ir
from numba.core import event, sigutils
from numba.core.caching import FunctionCache
from numba.core.ccallback import CFunc
from numba.core.registry import cpu_target
from numba.extending import intrinsic

from poul.fast.notices import announce_compiling, warn_of_no_cache

Function = TypeVar("Function", bound=Callable[..., Any])

# Without fast-math, LLVM neither reorders nor fuses floating-point operations.
OPTIONS: dict[str, Any] = {"fastmath": False, "error_model": "numpy", "nogil": True}


class _RenewingCache(FunctionCache):
    """Starts afresh if it is damaged, or names a class that an older poul had. numba's own would raise."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            return super().load_overload(sig, target_context)  # type: ignore[no-untyped-call]
        except Exception:  # unpickling fails in many ways
            self.flush()  # type: ignore[no-untyped-call]
            return None


def keep_on_disk(compiled: Any, function: Callable[..., Any]) -> None:
    try:
        compiled._cache = _RenewingCache(function)  # type: ignore[no-untyped-call]
    except RuntimeError:  # no place for a cache
        warn_of_no_cache()


def kernel(function: Function) -> Function:
    """For a function that Python calls. It is compiled on first use, and kept on disk."""
    compiled = part(function)
    keep_on_disk(compiled, function)
    return compiled


def part(function: Function) -> Function:
    """For a function that only kernels call. It is cached as part of them."""
    return cast(Function, numba.njit(**OPTIONS)(function))


def inlined(function: Function) -> Function:
    """For a short part, which is to be compiled into the loop that calls it."""
    unwrapped: dict[str, Any] = {"no_cfunc_wrapper": True, "no_cpython_wrapper": True}
    return cast(Function, numba.njit(forceinline=True, **unwrapped, **OPTIONS)(function))


def entry(function: Callable[..., None], signature: Any) -> Any:
    """A kernel with a C signature, to be called by its `address`. It is compiled or loaded now."""
    compiled: Any = CFunc(function, sigutils.normalize_signature(signature), {}, OPTIONS)  # type: ignore[no-untyped-call]
    keep_on_disk(compiled, function)
    try:
        compiled.compile()
    except OSError:  # such as a full disk
        warn_of_no_cache()
        compiled = numba.cfunc(signature, **OPTIONS)(function)
    if not compiled.cache_hits:
        announce_compiling()
    return compiled


def has_wide_registers() -> bool:
    """Whether kernels are compiled for AVX-512. numba caches them apart for each set of features."""
    target: Any = cpu_target
    return "+avx512f" in target.target_context.codegen().magic_tuple()[2].split(",")


class _Announcer(event.Listener):
    """numba tells it of a compilation only if the cache did not help."""

    def on_start(self, compilation: Any) -> None:
        if str(compilation.data["dispatcher"].py_func.__module__).startswith(f"{__package__}."):
            announce_compiling()

    def on_end(self, compilation: Any) -> None:
        pass


event.register("numba:compile", _Announcer())  # type: ignore[no-untyped-call]


def element_address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """Of the element `arguments[1]`, counted through the contiguous array `arguments[0]`."""
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    return builder.gep(array.data, [arguments[1]])


def _prefetch(_: Any, array: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        byte, word = ir.IntType(8).as_pointer(), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [byte, word, word, word])
        function = builder.module.declare_intrinsic("llvm.prefetch", [byte], kind)
        place = builder.bitcast(element_address(context, builder, signature, arguments), byte)
        builder.call(function, [place, word(0), word(3), word(1)])  # to read, into every cache, as data

    return numba.void(array, numba.int64), generate


# Asks for an element that will be read soon.
prefetch: Any = intrinsic(_prefetch)
