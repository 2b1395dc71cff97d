"""The arrays that a user's own layers and loss can read, and to which the user may have given values."""

import inspect
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
from torch import Tensor, nn

from poul.engine.learner import Array

LIBRARIES = ("transformers.", "peft.")  # their layers compute their buffers from settings alone
FRAMEWORKS = ("torch.", "lightning.", "builtins", *LIBRARIES)
MOST_NESTING = 2


def reachable_arrays(model: nn.Module) -> Iterator[tuple[str, Tensor | Array]]:
    """Buffers, attributes, and the variables that a layer's methods name. Each has the name of its holder."""
    for path, module in model.named_modules():
        if type(module).__module__.startswith(LIBRARIES):
            continue
        classes = [kind for kind in type(module).__mro__ if not kind.__module__.startswith(FRAMEWORKS)]
        members = [member for kind in classes for member in vars(kind).items()]
        tables = ("_parameters", "_buffers")
        attributes = ((name, value) for name, value in vars(module).items() if name not in tables)
        for name, value in chain(module.named_buffers(recurse=False), attributes, members):
            yield from ((f"{path}.{name}".lstrip("."), array) for array in _arrays_in(value))
        for _, member in members:
            for name, value in _variables(member).items():
                yield from ((name, array) for array in _arrays_in(value))


def loss_arrays(loss: object, depth: int = MOST_NESTING) -> Iterator[tuple[str, Tensor | Array]]:
    """Those of a module or of bound arguments are named as in `loss.weight`."""
    if isinstance(loss, nn.Module):
        yield from ((f"loss.{name}", array) for name, array in reachable_arrays(loss))
        return
    held = _variables(loss)
    if isinstance(loss, partial):
        held |= {f"loss.{name}": value for name, value in (*enumerate(loss.args), *loss.keywords.items())}
        held["loss"] = loss.func
    elif inspect.ismethod(loss):
        held["loss"] = loss.__self__
    for name, value in held.items():
        yield from ((name, array) for array in _arrays_in(value))
        if depth and (isinstance(value, nn.Module | partial) or _is_own_function(value)):
            yield from loss_arrays(value, depth - 1)


def _is_own_function(value: object) -> bool:
    return inspect.isfunction(value) and not str(value.__module__).startswith(FRAMEWORKS)


def _variables(member: object) -> dict[str, Any]:
    with suppress(TypeError, ValueError):  # no function, or one whose variable has no value yet
        found = inspect.getclosurevars(inspect.unwrap(member))  # type: ignore[arg-type]
        parameters = inspect.signature(member).parameters  # type: ignore[arg-type]
        return {**found.globals, **found.nonlocals, **{name: p.default for name, p in parameters.items()}}
    return {}


def _arrays_in(value: Any, depth: int = MOST_NESTING) -> Iterator[Tensor | Array]:
    is_numbers = isinstance(value, np.ndarray) and value.dtype.kind in "biuf"
    if is_numbers or (isinstance(value, Tensor) and not isinstance(value, nn.Parameter)):
        yield value
    elif depth and isinstance(value, list | tuple | dict):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _arrays_in(inner, depth - 1)
