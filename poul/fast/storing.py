"""Compiling a kernel to the machine code that `stored.py` keeps."""

from collections.abc import Callable, Iterator
from itertools import count
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.extending import intrinsic
from numba.np.arrayobj import populate_array

from poul.fast.compiling import OPTIONS
from poul.fast.machine_code import MachineCode
from poul.fast.notices import announce_compiling

types: Any = numba.types
Function = TypeVar("Function", bound=Callable[..., Any])

# These kernels allocate nothing. Counting references to arrays would make threads wait for each other.
_OPTIONS: dict[str, Any] = OPTIONS | {"_nrt": False, "no_cfunc_wrapper": True, "no_cpython_wrapper": True}


def task(function: Function, **options: bool) -> Function:
    """For a stored kernel, or a part of one. numba would compile it anew for each constant argument."""
    chosen: dict[str, Any] = _OPTIONS | options
    compiled: Any = numba.njit(**chosen)(function)
    template = compiled.get_call_template
    compiled.get_call_template = lambda given, named: template([*map(types.unliteral, given)], named)
    return cast(Function, compiled)


def inline(function: Function) -> Function:
    return task(function, forceinline=True)


def compile_for(kernel: Callable[..., float], arguments: tuple[Any, ...]) -> MachineCode:
    announce_compiling()
    kinds = types.Tuple(list(map(_type_of, arguments)))

    def typed(_: Any, words: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, given: Any) -> Any:
            places = (builder.gep(given[0], [context.get_constant(numba.int64, n)]) for n in count())
            return _unpacked(context, builder, kinds, map(builder.load, places))

        return kinds(words), generate

    unpack: Any = intrinsic(typed)
    signature = numba.float64(types.CPointer(numba.int64))
    entry: Any = numba.njit(signature, **_OPTIONS)(lambda words: kernel(*unpack(words)))
    (result,) = entry.overloads.values()
    declared = [own.name for own in result.library._final_module.functions if own.is_declaration]
    return MachineCode(
        code=result.library._get_compiled_object(),
        entry=result.fndesc.llvm_func_name,
        imports=[name for name in declared if not name.startswith("llvm.")],
    )


def _type_of(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return types.Array(
            numba.from_dtype(value.dtype), value.ndim, "C" if value.flags.c_contiguous else "A"
        )
    if isinstance(value, tuple):
        return types.NamedTuple(list(map(_type_of, value)), type(value))
    return numba.int64


def _unpacked(context: Any, builder: Any, kind: Any, words: Iterator[Any]) -> Any:
    """The reverse of `stored._pack`."""
    if isinstance(kind, types.BaseTuple):
        return context.make_tuple(builder, kind, [_unpacked(context, builder, own, words) for own in kind])
    if not isinstance(kind, types.Array):
        return next(words)
    array, element = context.make_array(kind)(context, builder), context.get_data_type(kind.dtype)
    data = builder.inttoptr(next(words), element.as_pointer())
    shape, strides = ([next(words) for _ in range(kind.ndim)] for _ in range(2))
    populate_array(array, data, shape, strides, context.get_abi_sizeof(element), meminfo=None)  # type: ignore[no-untyped-call]
    return array._getvalue()
