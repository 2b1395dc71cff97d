"""The tensors that a user's code can reach are copies, so no edit of them can reach the proof."""

import ctypes
import os
from collections.abc import Iterable, Mapping

import torch
from torch import Tensor, nn

from poul.engine.network.program.program import Program
from poul.protocol.errors import InputError

_compare_memory = ctypes.CDLL("msvcrt" if os.name == "nt" else None).memcmp
_compare_memory.argtypes = ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t


def same(found: Tensor, expected: Tensor) -> bool:
    """Equal in every element, NaN included. Equal bytes settle it several times faster than torch does."""
    if found.shape != expected.shape or found.dtype != expected.dtype:
        return False
    plain = _is_its_bytes(found) and _is_its_bytes(expected)
    if plain and not _compare_memory(found.data_ptr(), expected.data_ptr(), found.nbytes):
        return True
    found = found.to(expected.device)
    return torch.equal(found, expected) or bool(
        ((found == expected) | (found.isnan() & expected.isnan())).all()
    )


def _is_its_bytes(x: Tensor) -> bool:
    plain = type(x) in (Tensor, nn.Parameter) and x.is_cpu and x.layout == torch.strided
    return plain and x.is_contiguous() and not x.is_neg() and x.data_ptr() != 0


def tensors_of(module: nn.Module) -> dict[str, Tensor]:
    found: dict[str, Tensor] = dict(module.named_parameters(remove_duplicate=False))
    return found | dict(module.named_buffers(remove_duplicate=False))


def holds(module: nn.Module, program: Program) -> bool:
    """Whether the module's state has the names and shapes of the program's."""
    sealed = {name: t.shape for t in program.tensors if not t.internal for name in (t.name, *t.aliases)}
    own = tensors_of(module)
    shapes = {name: tuple(own[name].shape) for name in module.state_dict() if name in own}
    return sealed == {name: shape for name, shape in shapes.items() if 0 not in shape}


def sealed_part(module: nn.Module, program: Program) -> nn.Module:
    """The module that was captured: this one, or one inside it."""
    matches = [part for part in module.modules() if holds(part, program)]
    if not matches:
        raise InputError(
            f"neither this {type(module).__name__} nor a module inside it has the parameters that the run "
            "was sealed with; build the model as it was built for Run.create"
        )
    return matches[0]


class Mirror:
    """Keeps a module's tensors equal to a learner's, and notices when something else has changed them."""

    def __init__(self, module: nn.Module, program: Program) -> None:
        self._module = module
        self._kinds = {t.name: t.kind for t in program.tensors if not t.internal}
        self._source: Mapping[str, Tensor] = {}
        self.follow({})

    def follow(self, source: Mapping[str, Tensor]) -> None:
        """Take up a learner's tensors. The module's are looked up afresh, since `to()` replaces buffers."""
        own = tensors_of(self._module)
        self._own = {name: own[name] for name in self._kinds}
        self.parameters = {name: own[name] for name in self._named("parameter")}
        self._frozen = [own[name] for name in self._named("frozen")]
        self._source = {name: source[name].detach() for name in self._kinds if name in source}
        # A forward pass moves the learner's buffers, so the module's are held to a copy of the last update's.
        self._buffers = {name: source[name] for name in self._named("buffer") if name in source}
        self._source |= {name: buffer.clone() for name, buffer in self._buffers.items()}
        self._changing = [name for name in self._source if self._kinds[name] != "frozen"]
        self._copy(self._source)
        self._versions = [tensor._version for tensor in self._frozen]
        for parameter in self.parameters.values():
            parameter.grad = None

    def refresh(self) -> None:
        for name, buffer in self._buffers.items():
            self._source[name].copy_(buffer)
        self._copy(self._changing)

    def edited(self, *, thoroughly: bool = False) -> str | None:
        """The name of a changed tensor. Frozen ones are compared only if `thoroughly`, or suspect."""
        suspect = thoroughly or [tensor._version for tensor in self._frozen] != self._versions
        own = tensors_of(self._module) if thoroughly else self._own
        names = self._source if suspect else self._changing
        return next((n for n in names if n not in own or not same(own[n], self._source[n])), None)

    def _named(self, kind: str) -> list[str]:
        return [name for name, found in self._kinds.items() if found == kind]

    def _copy(self, names: Iterable[str]) -> None:
        for name in names:
            self._own[name].detach().copy_(self._source[name])
