"""poul cannot tell a mean of the data from a constant, so the user must say that it is one."""

import inspect
import linecache
import re
import sys
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property

import numpy as np
import torch
from msgspec.structs import replace
from torch import Tensor
from torch._subclasses.fake_tensor import is_fake

from poul.capture.reachable import Held, Reach, is_own, nested_code
from poul.capture.stored import Stored, as_program_array, matches, present
from poul.engine.learner import Array
from poul.engine.network.program.constants import spells_out
from poul.engine.network.program.program import Program
from poul.engine.network.program.tensors import StoredTensor
from poul.protocol.errors import InputError
from poul.protocol.wording import listing

FIT_SCALES = (
    "as a mean does, remove them and pass standardize=True, which fits the scales from the remaining records"
)
BALANCE = "as the classes' counts do, remove them and pass balanced=True, which counts the remaining records"
IMAGENET = (0.485, 0.456, 0.406, 0.229, 0.224, 0.225)
CLIP = (0.48145466, 0.4578275, 0.40821073, 0.26862954, 0.26130258, 0.27577711)
NUMBER = re.compile(r"(?<![\w.])(?:\d[\d_]*\.?\d*|\.\d+)(?:[eE][-+]?\d+)?")
ROUNDING = 1e-5


def refuse_fitted_values(program: Program, stored: Stored, declared: Collection[str]) -> None:
    sealed = _Sealed(program, stored)
    for reach, remedy in zip(stored.reaches, (FIT_SCALES, BALANCE), strict=True):
        vouched = {id(held.values) for held in reach.held if matches(held.name, declared)}
        kept = {
            id(held.values): held.name
            for held in reversed(reach.held)  # the shortest name of each counts
            if id(held.values) not in vouched and sealed.keeps(held)
            if not (held.is_listed and _is_typed(held, reach))
        }
        _refuse(reversed(kept.values()), "go into the public log", remedy)


def refuse_pinned_values(program: Program, stored: Stored, declared: Collection[str]) -> None:
    """For a base of the present weights. Whoever says so vouches for those, and may overlook a buffer."""
    pinned = (
        tensor.name
        for tensor in program.tensors
        if tensor.init.rule == "base" and stored.is_own_constant(tensor.name)
        if not matches(tensor.name, declared) and _tells(stored.tensors[tensor.name], tensor.kind)
    )
    _refuse(pinned, "stay in every release as part of the base", FIT_SCALES)


def _refuse(found: Iterable[str], fate: str, remedy: str) -> None:
    if names := list(dict.fromkeys(found)):
        raise InputError(
            f"the values of {listing(names)} would {fate}, where no request can reach them. If they come "
            f"from the data, {remedy}. If they do not, pass init={dict.fromkeys(names, 'present')}"
        )


class _Sealed:
    """The numbers that a program spells out."""

    def __init__(self, program: Program, stored: Stored) -> None:
        self._stored, self._tensors = stored.tensors, program.tensors
        self._graphs = program.training, program.loss, program.prediction
        self._has_computed = any(t.name.startswith("#") and spells_out(t) for t in program.tensors)

    def keeps(self, held: Held) -> bool:
        """As it is, or in what the code may have computed from it."""
        if not _is_ordinary(held.values) or (held.is_listed and not held.is_read):
            return False
        copies = [tensor for tensor in self._tensors if _is_copy(self._stored[tensor.name], held.values)]
        if isinstance(held.values, np.ndarray) and held.is_listed and held.values.dtype.kind != "f":
            return any(spells_out(t) and self._is_amount(t) for t in copies)  # not sizes or columns
        if copies or not held.is_read:
            return any(map(spells_out, copies))
        values = held.values if isinstance(held.values, Tensor) else torch.tensor(held.values.astype(float))
        return _tells(values) and (self._has_computed or self._has_one_of(as_program_array(values)))

    def _is_amount(self, tensor: StoredTensor) -> bool:
        casts = ((g, node) for g in self._graphs for node in g.nodes if node.op == "cast")
        read = {graph.nodes[node.operands[0]].name for graph, node in casts if node.dtype == "float32"}
        return tensor.dtype == "float32" or tensor.name in read

    def _has_one_of(self, values: Array) -> bool:
        return any(np.isclose(np.abs(values), number, ROUNDING, 0).any() for number in self._scalars)

    @cached_property
    def _scalars(self) -> set[float]:
        """With their reciprocals, since a division may have become a product."""
        reals = {abs(real) for graph in self._graphs for node in graph.nodes for real in node.reals}
        return {number for real in reals - {0, 1} for number in (real, 1 / real)}


def _is_ordinary(values: Tensor | Array) -> bool:
    if isinstance(values, np.ndarray):
        return bool(values.size)
    is_real = values.layout == torch.strided and not values.is_complex() and not is_fake(values)
    return is_real and values.is_cpu and bool(values.numel())


def _tells(values: Tensor, kind: str = "frozen") -> bool:
    """Whether they are more than zeros, ones, a count or a banded mask."""
    dtype = as_program_array(values).dtype.name
    tensor = StoredTensor("", "frozen", tuple(values.shape), present(values))
    return spells_out(replace(tensor, kind=kind, dtype=dtype))


def _is_copy(sealed: Tensor, values: Tensor | Array) -> bool:
    """In any shape and type."""
    if sealed.numel() != (values.numel() if isinstance(values, Tensor) else values.size):
        return False
    found = as_program_array(values) if isinstance(values, Tensor) else values
    with np.errstate(over="ignore"):
        pair = [array.astype(np.float32).ravel() for array in (as_program_array(sealed), found)]
    return np.array_equal(pair[0], pair[1], equal_nan=True)


def _is_typed(held: Held, reach: Reach) -> bool:
    """Whether each number stands in the source of the model, or of the code that is sealing it."""
    frames = [entry.frame for entry in inspect.stack(0) if is_own(entry.frame.f_globals.get("__name__"))]
    code = [*reach.code, *(inner for frame in frames for inner in nested_code(frame.f_code))]
    files = {own.co_filename for own in code}
    files |= {getattr(sys.modules.get(name), "__file__", None) or "" for name in reach.modules}
    typed = {0, 1, *IMAGENET, *CLIP, *_constants([own.co_consts for own in code])}
    for text in NUMBER.findall("".join(line for file in files for line in linecache.getlines(file))):
        with suppress(ValueError):
            typed.add(float(text))
    return set(np.abs(np.asarray(held.values, float)).ravel().tolist()) <= typed


def _constants(values: Sequence[object]) -> Iterator[float]:
    """An interactive session has no source."""
    for value in values:
        if isinstance(value, tuple):
            yield from _constants(value)
        elif isinstance(value, int | float):
            yield abs(value)
