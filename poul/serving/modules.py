"""Modules that carry a program's tensors under the names that the user's own class gives them."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor, nn

from poul.engine.network.program.program import LOSS, OUTPUT, Program
from poul.protocol.errors import InputError
from poul.protocol.layout import Layout

# They choose a container for the result, and do not change what is computed.
HARMLESS_ARGUMENTS = ("return_dict",)

UNTRACEABLE = (
    "poul's modules run a sealed program, which torch cannot trace, script or export; use "
    "`poul convert --to onnx`, or load a shard's state_dict() into your own class"
)


class ProgramModule(nn.Module):
    """Its `state_dict()` loads into the captured class. It has that class's tensors, and none of its code."""

    def __init__(self, program: Program, tensors: Mapping[str, Tensor], forward: Callable[..., Any]) -> None:
        super().__init__()
        self._run = forward
        for declared in program.tensors:
            if declared.internal:
                continue
            tensor = tensors[declared.name].detach()
            if declared.kind != "buffer" and declared.dtype == "float32":
                tensor = nn.Parameter(tensor, requires_grad=declared.kind == "parameter")
            for name in (declared.name, *declared.aliases):
                self._attach(name, tensor)

    def _attach(self, name: str, tensor: Tensor) -> None:
        *path, own = name.split(".")
        owner: nn.Module = self
        for part in path:
            if part not in owner._modules:
                owner.add_module(part, nn.Module())
            owner = owner.get_submodule(part)
        if isinstance(tensor, nn.Parameter):
            owner.register_parameter(own, tensor)
        else:
            owner.register_buffer(own, tensor)

    def forward(self, *values: Tensor, **named: Tensor) -> Any:
        return self._run(*values, **named)

    def __prepare_scriptable__(self) -> NoReturn:
        raise InputError(UNTRACEABLE)


class StageModule(ProgramModule):
    def __reduce_ex__(self, protocol: object) -> NoReturn:
        raise InputError(
            "stage.model belongs to the running stage, and cannot be copied or pickled; copy its "
            "state_dict(), or seal ema= to release an average of the weights"
        )


class Outputs(dict[str, Any]):
    """A model's named results. As in Transformers, `outputs.loss` and `outputs[0]` work too."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"the model gives {', '.join(self)}, and no {name}")
        return self[name]

    def __getitem__(self, key: str | int) -> Any:
        return list(self.values())[key] if isinstance(key, int) else super().__getitem__(key)


def nested(outputs: Mapping[str, Any]) -> Any:
    """The containers that the outputs' names stand for: "output" alone, positions, or keys."""
    if list(outputs) == [OUTPUT]:
        return outputs[OUTPUT]
    groups: dict[str, dict[str, Any]] = {}
    for name in sorted(outputs, key=lambda name: name != LOSS):
        first, _, rest = name.partition(".")
        groups.setdefault(first, {})[rest or OUTPUT] = outputs[name]
    parts = {name: nested(group) for name, group in groups.items()}
    if all(name.isdecimal() for name in parts):
        return tuple(parts.get(str(n)) for n in range(1 + max(map(int, parts))))
    return Outputs(parts)


def refuse_tracing(values: Sequence[Any]) -> None:
    symbolic = any(isinstance(value, torch.fx.Proxy) for value in values)
    if symbolic or torch._C._get_tracing_state() or torch.compiler.is_exporting():
        raise InputError(UNTRACEABLE)


def bind(layout: Layout, values: Sequence[Any], named: Mapping[str, Any]) -> dict[str, Tensor]:
    """A call's arguments by field. One with a name of the model's own takes the next input that is free."""
    refuse_tracing([*values, *named.values()])
    inputs, targets = layout.named("input"), layout.named("target")
    named = {k: v for k, v in named.items() if v is not None and k not in HARMLESS_ARGUMENTS}
    bound = {name: named.pop(name) for name in (*inputs, *targets) if name in named}
    free = [name for name in (*inputs, *targets) if name not in bound]
    rest = [*values, *named.values()]
    bound |= zip(free, rest, strict=False)
    tensors = all(isinstance(value, Tensor) for value in bound.values())
    if len(rest) > len(free) or not tensors or not bound.keys() >= set(inputs):
        raise InputError(f"the model takes a batch of {' and '.join(inputs)}, as tensors, and nothing else")
    return bound


def as_input(name: str, batch: Tensor, dtype: str, shape: tuple[int, ...]) -> Tensor:
    """A batch for prediction, in the type of its field."""
    if batch.dim() == 0 or batch.shape[1:] != shape:
        raise InputError(f"{name} has the shape {tuple(batch.shape)}; it must be a batch of rows of {shape}")
    converted = batch.to(getattr(torch, dtype))
    if dtype != "float32" and not (converted == batch).all():
        raise InputError(f"{name} must hold {dtype} values, as it did in training")
    return converted
