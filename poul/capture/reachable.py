"""The arrays and lists of numbers that a user's own layers and loss can read, by whatever route."""

import dis
import inspect
import sys
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property, partial
from itertools import islice
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor, nn

from poul.engine.learner import Array

LIBRARIES = ("transformers.", "peft.")  # their layers compute their buffers from settings alone
FRAMEWORKS = {"torch", "lightning", "transformers", "peft", "poul", "numpy", "scipy", "sklearn", "pandas"}
CALLED_UNNAMED = ("forward", "_forward_hooks", "_forward_pre_hooks", "__call__", "__getitem__", "__getattr__")
MOST_UNNAMED = 4  # steps through attributes that no code names, as those of a torch distribution
MOST_ENTRIES = 1024  # of a container of objects; a longer one is a data set


class Held(NamedTuple):
    name: str
    values: Tensor | Array
    is_read: bool  # code that may run names each attribute on the way to it
    is_listed: bool = False  # it is Python's own numbers, which someone may have typed


class Reach:
    """Follows attributes, containers, and the variables of every function that may run."""

    def __init__(self, root: object, name: str = "") -> None:
        self.code: set[CodeType] = set()
        self.modules: set[str] = set()  # in which the user's classes are defined
        self._loaded, self._assigned = set(CALLED_UNNAMED), set[str]()
        known = -1
        while known < len(self.code):  # a function may name an attribute of an object that was met before it
            known, self.held = len(self.code), list(self._walk(root, name))

    def _walk(self, root: object, name: str) -> Iterator[Held]:
        queue: deque[tuple[str, Any, int]] = deque([(name, root, 0)])
        seen: dict[tuple[int, bool], object] = {}
        while queue:
            name, value, unnamed = queue.popleft()
            if (values := _numbers(value)) is not None:
                yield Held(name, values, not unnamed, isinstance(value, list | tuple | dict))
            elif unnamed <= MOST_UNNAMED and (id(value), not unnamed) not in seen:
                seen[id(value), not unnamed] = value
                for inner, part, is_named in self._parts(name, value, not unnamed):
                    queue.append((inner.lstrip("."), part, unnamed + bool(unnamed or not is_named)))

    def _parts(self, name: str, value: Any, is_read: bool) -> Iterator[tuple[str, Any, bool]]:
        if isinstance(value, str | bytes | int | float | Tensor | np.ndarray | None):
            return
        if isinstance(value, FunctionType) and is_read and is_own(value.__globals__.get("__name__")):
            yield from ((own, variable, True) for own, variable in self._variables(value).items())
        elif isinstance(value, partial):
            bound = (*enumerate(value.args), *value.keywords.items())
            yield from ((f"{name}.{key}", argument, True) for key, argument in bound)
        elif isinstance(value, Mapping | list | tuple | deque):
            entries = value.values() if isinstance(value, Mapping) else value
            yield from ((name, entry, True) for entry in islice(entries, MOST_ENTRIES))
        yield from ((name, inner, True) for inner in _wrapped(value))
        if isinstance(value, ModuleType) and not (is_read and is_own(value.__name__)):
            return
        if isinstance(value, nn.Module):
            yield from ((f"{name}.{own}", child, True) for own, child in value.named_children())
        # What a library's layers and a Python module hold counts only where the user's code names it.
        only_named = isinstance(value, ModuleType) or (
            isinstance(value, nn.Module) and type(value).__module__.startswith(LIBRARIES)
        )
        for own, attribute in self._attributes(value):
            is_named = bool({own, own.removeprefix("_")} & self._loaded) and own not in self._assigned
            if is_named or not (only_named or own.startswith("__")):
                yield f"{name}.{own}", attribute, is_named

    def _attributes(self, value: Any) -> Iterator[tuple[str, Any]]:
        """As they are stored, so that no property runs."""
        kinds = (value if isinstance(value, type) else type(value)).__mro__
        for kind in (kind for kind in kinds if is_own(kind.__module__)):
            self.modules.add(kind.__module__)
            for name, member in vars(kind).items():
                with suppress(AttributeError, TypeError):  # a slot that is empty, or that of a class
                    yield name, member.__get__(value) if inspect.ismemberdescriptor(member) else member
        if isinstance(value, nn.Module) and not type(value).__module__.startswith(LIBRARIES):
            yield from value.named_buffers(recurse=False)
        tables = ("_parameters", "_buffers", "_modules")
        with suppress(TypeError):
            own = {} if isinstance(value, type) else vars(value)
            yield from [(str(name), attribute) for name, attribute in own.items() if name not in tables]

    def _variables(self, function: FunctionType) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for code in nested_code(function.__code__):
            self.code.add(code)
            for step in dis.get_instructions(code):
                if step.opname == "LOAD_GLOBAL" and step.argval in function.__globals__:
                    found[step.argval] = function.__globals__[step.argval]
                elif step.opname == "STORE_ATTR":  # such as attention weights that are kept for a plot
                    self._assigned.add(step.argval)
                elif step.opname.endswith(("_ATTR", "_METHOD", "_CONST")) and isinstance(step.argval, str):
                    self._loaded.add(step.argval)
        code = function.__code__
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # it has no value yet
                found[name] = cell.cell_contents
        last_first = reversed(code.co_varnames[: code.co_argcount]), reversed(function.__defaults__ or ())
        return found | dict(zip(*last_first, strict=False)) | (function.__kwdefaults__ or {})


def is_own(module: object) -> bool:
    package = str(module).partition(".")[0]
    return package not in FRAMEWORKS and package not in sys.stdlib_module_names


def nested_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_code(constant)


def _wrapped(value: Any) -> list[Any]:
    if inspect.ismethod(value):
        return [value.__func__, value.__self__]
    if isinstance(value, partial | cached_property):
        return [value.func]
    if isinstance(value, property):
        return [value.fget]
    if isinstance(value, staticmethod | classmethod):
        return [value.__func__]
    return [inspect.getattr_static(value, "__wrapped__", None)] if callable(value) else []


def _numbers(value: Any) -> Tensor | Array | None:
    if isinstance(value, Tensor):
        return None if isinstance(value, nn.Parameter) or nn.parameter.is_lazy(value) else value
    if type(value).__module__.partition(".")[0] in ("pandas", "polars") and hasattr(value, "to_numpy"):
        value = value.to_numpy()
    elif isinstance(value, list | tuple | dict) and _is_plain(value):
        with suppress(ValueError):  # the rows have several lengths
            value = np.array(list(value.values()) if isinstance(value, dict) else value)
    return value if isinstance(value, np.ndarray) and value.dtype.kind in "biuf" else None


def _is_plain(value: Any, depth: int = MOST_UNNAMED) -> bool:
    """Whether it is a number, or lists of them."""
    if isinstance(value, dict):  # one of settings is no vector
        return all(isinstance(key, int) and _is_plain(entry, 0) for key, entry in value.items())
    if isinstance(value, list | tuple):
        return bool(depth) and all(_is_plain(entry, depth - 1) for entry in value)
    return isinstance(value, int | float | np.number)
