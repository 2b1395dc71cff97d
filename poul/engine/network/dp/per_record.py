"""Each record's own loss and gradient: the program runs on it as on a batch of one."""

import math
from collections import Counter
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from torch import Tensor

from poul.engine.network.dp.kernels import TOGETHER, WITH_STORED_WEIGHTS, Gradient, Lifted, dense, one_by_one
from poul.engine.network.kernel import DTYPES, Call
from poul.engine.network.module import Batch, batch_size
from poul.engine.network.program import generated
from poul.engine.network.program.graph import SOURCES, Graph, Node
from poul.engine.network.program.program import LOSS, Program, step_typing
from poul.protocol.layout import Type

# The axis of the first operand that the second one indexes, counted with the records' axis.
INDEXED_AXIS = {"embedding": 1, "cross_entropy": 2}


class Differentiated(NamedTuple):
    """Everything has a row for each record. A record is not `valid` if a token or class is out of range."""

    losses: Tensor
    gradients: dict[str, Gradient]
    valid: Tensor


class _Value(NamedTuple):
    graph: str
    position: int
    node: Node
    type: Type
    operands: tuple[int | None, ...]
    differentiable: bool


class RecordGradients:
    """The training graph and the loss graph as one list of values, in which each tensor appears once."""

    def __init__(self, program: Program, tensors: Mapping[str, Tensor], device: torch.device) -> None:
        self._tensors, self._device = tensors, device
        self._trained = {tensor.name for tensor in program.tensors if tensor.kind == "parameter"}
        self._values: list[_Value] = []
        self._named: dict[tuple[str, str], int] = {}
        typing = step_typing(program, 1)
        outputs = self._append("training", program.training, typing.training.types)
        self._named |= {("output", name): slot for name, slot in outputs.items()}
        self._loss = self._append("loss", program.loss, typing.loss.types)[LOSS]
        self._kernels = {slot: self._kernel(v) for slot, v in enumerate(self._values) if v.operands}
        self.elements = self._elements_of_a_record()

    def _append(self, name: str, graph: Graph, types: list[Type]) -> dict[str, int]:
        slots: list[int] = []
        for position, (node, kind) in enumerate(zip(graph.nodes, types, strict=True)):
            slot = len(self._values)
            slots.append(self._named.setdefault((node.op, node.name), slot) if node.op in SOURCES else slot)
            if slots[-1] == slot:
                operands = tuple(None if i is None else slots[i] for i in node.inputs)
                follows = any(self._wanted(operands)) and kind.dtype == "float32" and node.op != "detach"
                trained = node.op == "tensor" and node.name in self._trained
                self._values.append(_Value(name, position, node, kind, operands, follows or trained))
        return {output: slots[position] for output, position in graph.outputs.items()}

    def _wanted(self, operands: tuple[int | None, ...]) -> tuple[bool, ...]:
        return tuple(slot is not None and self._values[slot].differentiable for slot in operands)

    def _has_stored_weights(self, value: _Value) -> bool:
        return all(slot is None or self._values[slot].node.op == "tensor" for slot in value.operands[1:])

    def _kernel(self, value: _Value) -> Callable[..., Lifted]:
        node = value.node
        table = WITH_STORED_WEIGHTS | TOGETHER if self._has_stored_weights(value) else TOGETHER
        call = Call(node.settings(1).ints, node.reals, DTYPES[value.type.dtype], self._wanted(value.operands))
        return partial(table.get(node.op, one_by_one), node.op, call)

    def _elements_of_a_record(self) -> int:
        """Its values, its convolutions' patches, and the tensors or gradients that it has a copy of."""
        uses = Counter(slot for value in self._values for slot in value.operands)
        sizes = [value.type.size for value in self._values]
        for slot, value in enumerate(self._values):
            op, operands = value.node.op, cast(tuple[int, ...], value.operands)
            if op == "conv":
                filters, *window = self._values[operands[1]].type.shape
                sizes[slot] += value.type.size // filters * math.prod(window) * value.node.settings(1).ints[6]
            if op in WITH_STORED_WEIGHTS and self._has_stored_weights(value) and uses[operands[1]] == 1:
                outer = op == "linear" and value.type.size == value.type.shape[-1]
                if outer or not self._values[operands[1]].differentiable:
                    sizes[operands[1]] = 0
        return sum(sizes)

    def __call__(self, batch: Batch, key: bytes, step: int, first: int) -> Differentiated:
        """Takes a step's records from number `first` on. Each draws as the micro-batch of its number."""
        count = batch_size(batch)
        valid = torch.ones(count, dtype=torch.bool, device=self._device)
        results: list[Tensor] = []
        tape = []
        for slot, value in enumerate(self._values):
            if not value.operands:
                results.append(self._source(value, batch, key, step, range(first, first + count)))
                continue
            operands: list[Any] = [None if i is None else results[i] for i in value.operands]
            if value.node.op in INDEXED_AXIS:
                inside = operands[1].clamp(0, operands[0].shape[INDEXED_AXIS[value.node.op]] - 1)
                valid &= (inside == operands[1]).reshape(count, -1).all(1)
                operands[1] = inside
            result, backward = self._kernels[slot](*operands)
            results.append(result)
            if value.differentiable:
                tape.append((slot, backward))
        return Differentiated(results[self._loss], self._pull_back(tape, results[self._loss]), valid)

    def _source(self, value: _Value, batch: Batch, key: bytes, step: int, records: range) -> Tensor:
        node, shape = value.node, (len(records), *value.type.shape)
        if node.op == "input":
            return batch[node.name].unsqueeze(1)
        if node.op == "tensor":
            return self._tensors[node.name].detach().expand(shape)
        if node.op == "full":
            number = torch.tensor(node.reals[0], dtype=torch.float64)
            return number.to(self._device, DTYPES[value.type.dtype]).expand(shape)
        if node.op == "arange":
            return torch.arange(shape[1], device=self._device).expand(shape)
        address, size, (setting,) = str(value.position), value.type.size, node.reals
        drawn = [
            generated.dropout_mask(source, address, size, setting)
            if node.op == "mask"
            else generated.integers(source, address, size, int(setting))
            for source in (generated.step_source(key, step, record, value.graph) for record in records)
        ]
        return torch.from_numpy(np.stack(drawn)).reshape(shape).to(self._device)

    def _pull_back(self, tape: list[tuple[int, Any]], losses: Tensor) -> dict[str, Gradient]:
        """A value used several times adds up its gradients in a fixed order: its last use first."""
        found: dict[int, Gradient] = {self._loss: torch.ones_like(losses)}
        while tape:
            slot, backward = tape.pop()
            if slot not in found:
                continue
            parts = backward(dense(found.pop(slot)))
            for operand, part in zip(self._values[slot].operands, parts, strict=False):
                if operand is not None and part is not None and self._values[operand].differentiable:
                    found[operand] = dense(found[operand]) + dense(part) if operand in found else part
        return {self._values[i].node.name: found[i] for i in found if self._values[i].differentiable}
