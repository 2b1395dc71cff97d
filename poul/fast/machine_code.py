"""A compiled kernel, and how it becomes a function of this process."""

import ctypes
from typing import Any

import msgspec
from llvmlite import binding as llvm

# numba's own convention: where the result goes, where an exception goes, and then the words.
_FUNCTION = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_void_p] * 3)


class MachineCode(msgspec.Struct):
    code: bytes
    entry: str
    imports: list[str]  # the C functions that it calls


def linked(compiled: MachineCode) -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(jit=True)
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
    if lacking := [name for name in compiled.imports if not llvm.address_of_symbol(name)]:
        raise OSError(f"this process lacks {', '.join(lacking)}")  # LLVM would end it
    engine.add_object_file(llvm.ObjectFileRef.from_data(compiled.code))
    engine.finalize_object()
    function: Any = _FUNCTION(engine.get_function_address(compiled.entry))
    function.engine = engine  # which owns the code
    return function
