"""Kernels that are kept on disk as machine code, and run from there without importing numba.

Importing numba takes longer than training a small table. Such a kernel allocates nothing. Its arguments
are arrays, whole numbers and named tuples of those, and they travel to it as one list of words.
"""

import ctypes
import hashlib
import importlib.util
import os
import pkgutil
import stat
import tempfile
import threading
from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import msgspec
import numpy as np
from llvmlite import binding as llvm

from poul.fast.machine_code import MachineCode, linked
from poul.fast.notices import warn_of_no_cache

_LOADING = threading.Lock()


class StoredKernel:
    """`path` is "module:function". The module is imported only to compile it."""

    def __init__(self, path: str) -> None:
        self._path, self._loaded = path, dict[Hashable, Any]()

    def __call__(self, *arguments: Any) -> float:
        return self.given(*arguments)()

    def given(self, *first: Any) -> Callable[..., float]:
        """With its first arguments packed once, for many calls."""
        first_words: list[int] = []
        first_kinds = _pack(first, first_words)

        def call(*rest: Any) -> float:
            words, result, exception = first_words.copy(), ctypes.c_double(), ctypes.c_void_p()
            kinds = first_kinds, _pack(rest, words)
            function = self._loaded.get(kinds) or self._load(kinds, (*first, *rest))
            packed = np.array(words, np.int64)
            if function(ctypes.byref(result), ctypes.byref(exception), packed.ctypes.data):
                raise RuntimeError(f"the kernel {self._path} failed")
            return result.value

        return call

    def _load(self, kinds: Hashable, arguments: tuple[Any, ...]) -> Any:
        with _LOADING:
            if kinds not in self._loaded:
                self._loaded[kinds] = linked(_machine_code(self._path, arguments))
        return self._loaded[kinds]


def _pack(values: tuple[Any, ...], words: list[int]) -> Hashable:
    """Appends each array's address, shape and strides. Returns all that the code depends on."""
    kinds: list[Hashable] = []
    for value in values:
        if isinstance(value, np.ndarray):
            words += value.ctypes.data, *value.shape, *value.strides
            kinds.append((value.dtype, value.ndim, value.flags.c_contiguous))
        elif isinstance(value, tuple):
            kinds.append(_pack(value, words))
        else:
            words.append(int(value))
            kinds.append(int)
    return tuple(kinds)


def _machine_code(path: str, arguments: tuple[Any, ...]) -> MachineCode:
    """A file begins with a digest of its sources and its code, so one that is stale or damaged is renewed."""
    spec = importlib.util.find_spec(path.partition(":")[0])
    assert spec and spec.origin
    folder = Path(spec.origin).parent
    variant = hashlib.sha256(repr((_pack(arguments, []), _processor())).encode()).hexdigest()[:16]
    files = [place / f"{path.replace(':', '.')}-{variant}.code" for place in _cache_folders(folder)]
    for stored in map(_trusted_bytes, files):
        if stored[:32] == _digest(folder, stored[32:]):
            return msgspec.msgpack.decode(stored[32:], type=MachineCode)
    from poul.fast.storing import compile_for

    compiled = compile_for(pkgutil.resolve_name(path), arguments)
    encoded = msgspec.msgpack.encode(compiled)
    if not any(_saved(file, _digest(folder, encoded) + encoded) for file in files):
        warn_of_no_cache()
    return compiled


def _cache_folders(sources: Path) -> list[Path]:
    """Where numba would look, in its order."""
    if chosen := os.environ.get("NUMBA_CACHE_DIR"):
        return [Path(chosen, "poul")]
    from platformdirs import user_cache_path

    return [sources / "__pycache__", user_cache_path("poul")]


def _trusted_bytes(file: Path) -> bytes:
    """Empty unless the file is this user's, or that of whoever can change poul's own code."""
    with suppress(OSError), file.open("rb") as stream:
        found = os.fstat(stream.fileno())
        if os.name != "posix" or (
            found.st_uid in (os.geteuid(), Path(__file__).stat().st_uid)
            and not found.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
        ):
            return stream.read()
    return b""


def _saved(file: Path, content: bytes) -> bool:
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=file.parent) as scratch:
            Path(scratch, file.name).write_bytes(content)
            Path(scratch, file.name).chmod(0o644)
            Path(scratch, file.name).replace(file)
    except OSError:
        return False
    return True


def _digest(sources: Path, code: bytes) -> bytes:
    return hashlib.sha256(_sources_digest(sources) + code).digest()


@cache
def _sources_digest(folder: Path) -> bytes:
    """A kernel may compile in any function or constant of its folder, or of these packages."""
    packages = (Path(__file__).parents[1] / name for name in ("fast", "engine", "protocol"))
    files = sorted({file for place in (folder, *packages) for file in place.rglob("*.py")})
    return hashlib.sha256(b"".join(map(Path.read_bytes, files))).digest()


@cache
def _processor() -> tuple[str | None, ...]:
    chosen = (os.environ.get(f"NUMBA_{name}") for name in ("CPU_NAME", "CPU_FEATURES", "ENABLE_AVX"))
    return llvmlite.__version__, llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten(), *chosen
