"""The one place that sets, and afterwards restores, the global settings that can change a bit.

The values are torch's defaults, but for the number of threads and, on CUDA, determinism and TF32.
torch is imported only inside the contexts that are for it.
"""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from contextvars import ContextVar
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import ThreadpoolController

SMALLEST_NORMAL = sys.float_info.min
KERNEL_THREADS = ContextVar("threads", default=1)  # how many the fast path may use


class _Setting(NamedTuple):
    read: Callable[[], Any]
    write: Callable[[Any], object]
    wanted: Any

    def hold(self, undo: ExitStack) -> None:
        if (before := self.read()) != self.wanted:
            self.write(self.wanted)
            undo.callback(self.write, before)


@contextmanager
def controlled(device: str = "cpu", threads: int = 1) -> Iterator[None]:
    """For all that is recorded, replayed or captured with torch."""
    with torch_threads(threads), plain_arithmetic(device), _plain_autograd(), _own_threads(threads):
        yield


@contextmanager
def controlled_numpy(threads: int = 1) -> Iterator[None]:
    """For a learner that computes without torch."""
    with _own_threads(threads), plain_floats():
        yield


@contextmanager
def plain_arithmetic(device: str = "cpu") -> Iterator[None]:
    """Ordinary float32. This is enough for prediction, which may use the caller's threads."""
    import torch

    kind = "cuda" if device.startswith("cuda") else "cpu"
    with plain_floats(), _PROCESS.holding(_process_settings(kind)), ExitStack() as undo:
        for place in {"cpu", kind}:
            read, write = (
                partial(torch.is_autocast_enabled, place),
                partial(torch.set_autocast_enabled, place),
            )
            _Setting(read, write, False).hold(undo)
        while torch._C._len_torch_function_stack():  # a default device is such a mode
            undo.callback(torch._C._push_on_torch_function_stack, torch._C._pop_torch_function_stack())
        yield


def one_thread() -> AbstractContextManager[None]:
    """More threads than free cores slow small steps many times over, and change native results."""
    return torch_threads(1)


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    import torch

    with ExitStack() as undo:
        _Setting(torch.get_num_threads, torch.set_num_threads, count).hold(undo)
        yield


@contextmanager
def _own_threads(count: int) -> Iterator[None]:
    with ExitStack() as undo, blas_threads(count):
        undo.callback(KERNEL_THREADS.reset, KERNEL_THREADS.set(count))
        yield


@contextmanager
def blas_threads(count: int) -> Iterator[None]:
    with ExitStack() as undo:
        for library in _blas_libraries():
            _Setting(library.get_num_threads, library.set_num_threads, count).hold(undo)
        yield


def flushes_subnormals() -> bool:
    """Whether the processor, on this thread, turns the tiniest numbers into zero."""
    return SMALLEST_NORMAL / 2 * 2 != SMALLEST_NORMAL


@cache
def _blas_libraries() -> list[Any]:
    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


@contextmanager
def plain_floats() -> Iterator[None]:
    """Overflow is silent, and subnormal numbers are kept. Only torch has a switch for the latter."""
    with np.errstate(all="ignore"), ExitStack() as undo:
        if switch := getattr(sys.modules.get("torch"), "set_flush_denormal", None):
            _Setting(flushes_subnormals, switch, False).hold(undo)
        yield


@contextmanager
def _plain_autograd() -> Iterator[None]:
    import torch

    with torch.inference_mode(False), torch.enable_grad(), ExitStack() as undo:
        if torch._C._autograd._top_saved_tensors_default_hooks(True):  # they may round what they save
            undo.enter_context(torch.autograd.graph.saved_tensors_hooks(torch.detach, lambda saved: saved))
        yield


@cache
def _process_settings(kind: str) -> list[_Setting]:
    """A precision of "none" is inherited, so the general ones come before the particular."""
    import torch

    core: Any = torch._C

    def precision(backend: str, operation: str, wanted: str = "none") -> _Setting:
        read, write = core._get_fp32_precision_getter, core._set_fp32_precision_setter
        return _Setting(partial(read, backend, operation), partial(write, backend, operation), wanted)

    def write_older_precision(value: str) -> None:
        """torch keeps this beside the precisions of the products, and overwrites those with it."""
        torch.set_float32_matmul_precision(value)
        for backend in ("mkldnn", "cuda"):
            precision(backend, "matmul").write("none")

    cuda = kind == "cuda"
    settings = [
        _Setting(torch.get_default_dtype, torch.set_default_dtype, torch.float32),
        precision("generic", "all"),
        *(precision("mkldnn", operation) for operation in ("all", "matmul", "conv")),
        *(precision("cuda", operation) for operation in ("all", "matmul")),
        _Setting(torch.get_float32_matmul_precision, write_older_precision, "highest"),
        _Setting(core._get_mkldnn_enabled, core._set_mkldnn_enabled, True),
        _Setting(core._get_mkldnn_deterministic, core._set_mkldnn_deterministic, False),
        _Setting(core._get_nnpack_enabled, core._set_nnpack_enabled, True),
        _Setting(
            lambda: (core._get_deterministic_algorithms(), core._get_deterministic_algorithms_warn_only()),
            lambda modes: core._set_deterministic_algorithms(modes[0], warn_only=modes[1]),
            (cuda, cuda),
        ),
        _Setting(  # it would raise at a step that is to be skipped
            lambda: (torch.is_anomaly_enabled(), torch.is_anomaly_check_nan_enabled()),
            lambda modes: torch.set_anomaly_enabled(*modes),
            (False, True),
        ),
    ]
    for_cuda = [
        precision("cuda", "conv", "ieee"),  # TF32, the default, keeps only 10 bits of each operand
        _Setting(core._get_cudnn_enabled, core._set_cudnn_enabled, True),
        _Setting(core._get_cudnn_benchmark, core._set_cudnn_benchmark, False),
    ]
    return settings + for_cuda if cuda else settings


class _Process:
    """Settings that all threads share come back only when no other thread still relies on them."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._inside: list[int] = []  # a thread's id, for each context that it is in
        self._postponed: list[Callable[[], object]] = []

    @contextmanager
    def holding(self, settings: list[_Setting]) -> Iterator[None]:
        thread = threading.get_ident()
        undo: list[Callable[[], object]] = []
        try:
            with self._lock:
                self._inside.append(thread)
                for read, write, wanted in settings:
                    if (before := read()) != wanted:
                        write(wanted)
                        undo.append(partial(write, before))
            yield
        finally:
            with self._lock:
                self._leave(thread, undo)

    def _leave(self, thread: int, undo: list[Callable[[], object]]) -> None:
        self._inside.remove(thread)
        if set(self._inside) - {thread}:
            self._postponed += undo
            return
        if not self._inside:
            undo, self._postponed = self._postponed + undo, []
        for restore in reversed(undo):
            restore()


_PROCESS = _Process()
