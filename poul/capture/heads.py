"""The layer that gives a model's output, which need not be the last that the model defines."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from poul.capture.calling import Caller, named_tensors, synthetic_batch
from poul.capture.checks.agreement import eagerly
from poul.capture.graphs import ChosenOutputs
from poul.capture.stored import ordinary_tensors
from poul.engine.network.context import controlled
from poul.protocol.errors import InputError
from poul.protocol.layout import Layout

PROBED_SIZE = 2


def beside_adapters(model: nn.Module) -> dict[str, Tensor]:
    """The parameters that are trained in full, if the model has LoRA's adapters."""
    trained = {name: parameter for name, parameter in model.named_parameters() if parameter.requires_grad}
    whole: dict[str, Tensor] = {name: trained[name] for name in trained if "lora_" not in name}
    return whole if len(whole) < len(trained) else {}


def output_layer(model: nn.Module, layout: Layout, outputs: ChosenOutputs = None) -> list[str]:
    """Of those, the parameters of the last layer on the way to each released result.

    Only they get `head_lr`. At such a rate, the units of a hidden layer before it die in the first steps.
    """
    with controlled(), ordinary_tensors(model):
        if not (whole := beside_adapters(model)):
            return []
        call, uses = Caller(model, layout), _Uses(whole)
        results = eagerly(model, False, lambda: uses.during(call, synthetic_batch(layout, PROBED_SIZE, 0)))
        layers: set[str] = set()
        for result in _released(call, results, outputs):
            reached = set(map(id, _leaves(result)))
            used = [name for name in uses.order if id(whole[name]) in reached]
            matrices = [name for name in used if whole[name].dim() > 1]  # a temperature may follow the head
            layers.update(name.rpartition(".")[0] for name in (matrices or used)[-1:])
    return [name for name in whole if name.rpartition(".")[0] in layers]


class _Uses(TorchFunctionMode):
    """Notes the order in which a model computes with these parameters."""

    def __init__(self, parameters: dict[str, Tensor]) -> None:
        super().__init__()
        self._names = {id(parameter): name for name, parameter in parameters.items()}
        self.order: list[str] = []

    def during(self, call: Caller, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        try:
            with self, torch.enable_grad():
                return named_tensors(call({name: batch[name] for name in call.inputs}))
        except Exception as error:
            raise InputError(
                f"head_lr needs the output layer, but the model fails on a made-up batch: {error}"
            ) from error

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        if any(isinstance(part, Tensor) and part.requires_grad for part in tree_leaves(result)):
            self.order += [self._names[id(a)] for a in tree_leaves((args, kwargs)) if id(a) in self._names]
        return result


def _released(call: Caller, results: dict[str, Tensor], outputs: ChosenOutputs) -> list[Tensor]:
    """The capture refuses a choice that names no result."""
    if outputs is None:
        return [results[call.answer(results)]]
    chosen = [outputs] if isinstance(outputs, str | int) else outputs
    named = (result for place, (name, result) in enumerate(results.items()) if {place, name} & set(chosen))
    return list(named) or list(results.values())


def _leaves(result: Tensor) -> Iterator[Tensor]:
    """The parameters that it depends on."""
    waiting: list[Any] = [result.grad_fn]
    seen = set()
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            seen.add(node)
            waiting += [earlier for earlier, _ in node.next_functions]
            if hasattr(node, "variable"):
                yield node.variable
