"""Writes the script of a micro-batch: both graphs forward, then back, in the reference's order."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from poul.engine.network.program.generated import RandomBytes, Stream, step_source
from poul.engine.network.program.graph import SOURCES, Address, Graph, Node
from poul.engine.network.program.program import LOSS, Program, encoder_typing, feature_types, step_typing
from poul.fast.network.kernels import elementwise
from poul.fast.network.memory import Array, lasting
from poul.fast.network.operators.arrays import Backward, Call, Traced, combine, copy, number
from poul.fast.network.operators.table import is_fused, planning
from poul.fast.network.script import Once, Script
from poul.protocol.layout import ValueType
from poul.protocol.plan import Plan


def borrows(program: Program, plan: Plan) -> bool:
    size = plan.batch_size // plan.micro_batches
    typings = [(typing, size) for typing in step_typing(program, size)]
    encoding = [(encoder_typing(program), 1)] if program.encoder else []
    graphs = zip(program.step_graphs, encoding + typings, strict=True)
    return any(graph_borrows(graph, typing.types, size) for graph, (typing, size) in graphs)


def graph_borrows(graph: Graph, types: Sequence[ValueType], size: int) -> bool:
    return any(
        node.inputs and not is_fused(node, node.settings(size).ints, result, _operand_types(node, types))
        for node, result in zip(graph.nodes, types, strict=True)
    )


def _operand_types(node: Node, types: Sequence[ValueType]) -> list[ValueType | None]:
    return [None if i is None else types[i] for i in node.inputs]


def sources_of(
    types: Mapping[str, ValueType], size: int, tensors: Mapping[str, Array]
) -> tuple[dict[str, Array], dict[Address, Array]]:
    """A buffer for each input, and what a graph may fetch."""
    inputs = {name: lasting((size, *shape), dtype) for name, (dtype, shape) in types.items()}
    sources = {("input", name): array for name, array in inputs.items()}
    return inputs, sources | {("tensor", name): array for name, array in tensors.items()}


class EncoderScript:
    """The script of a program's encoder. Its results last until the next call."""

    def __init__(self, program: Program, tensors: Mapping[str, Array], script: Script) -> None:
        assert program.encoder
        self._script, kinds = script, dict.fromkeys(tensors, "frozen")
        self._inputs, sources = sources_of(program.layout.prepared(), 1, tensors)
        results = GraphPass(script, program.encoder, encoder_typing(program).types, 1, kinds).forward(sources)
        self._results = {name: copy(script, y, lasting(y.shape)) for name, y in results.items()}

    def __call__(self, record: Mapping[str, Array]) -> dict[str, Array]:
        for name, array in record.items():
            np.copyto(self._inputs[name], array, "no")
        self._script.run()
        return self._results


class MicroBatch:
    """`run` puts the gradients of the `reached` parameters into `slots`, or `adds` them to what is there.

    If it is `watched`, each run also leaves new copies of the model's `outputs`, and in `slopes` of the
    gradients that the loss sends to them.
    """

    def __init__(
        self,
        program: Program,
        size: int,
        tensors: Mapping[str, Array],
        slots: Mapping[str, Array],
        script: Script,
        *,
        adds: bool = False,
        watched: bool = False,
    ) -> None:
        self.script, self._watched = script, watched
        self.outputs: dict[str, Array] = {}
        self.slopes: dict[str, Array] = {}
        self.reached: list[str] = []
        self._inputs, sources = sources_of(program.layout.prepared() | feature_types(program), size, tensors)
        kinds, typing = {tensor.name: tensor.kind for tensor in program.tensors}, step_typing(program, size)
        direct = {name: slots[name] for name in _read_once(program) if name in slots and not adds}
        training = GraphPass(self.script, program.training, typing.training.types, size, kinds, slots=direct)
        loss = GraphPass(self.script, program.loss, typing.loss.types, size, kinds)
        outputs = self._shown(training.forward(sources), self.outputs)
        results = loss.forward(sources | {("output", name): outputs.pop(name) for name in list(outputs)})
        self._loss = copy(self.script, results.pop(LOSS), lasting(()))
        self._draws = {"training": training.draws, "loss": loss.draws}
        self._share = lasting(())
        for name, gradient in self._gradients(training, loss):
            self.reached.append(name)
            if adds:
                combine(self.script, elementwise.ADD, slots[name], gradient, slots[name])
            elif gradient is not slots[name]:
                copy(self.script, gradient, slots[name])

    def run(self, inputs: Mapping[str, Array], key: bytes, step: int, part: int, share: float) -> float:
        self._share[...] = share
        for name, buffer in self._inputs.items():
            np.copyto(buffer, inputs[name], "no")
        for graph, draws in self._draws.items():
            for draw in draws:
                draw(step_source(key, step, part, graph))
        self.script.run()
        return float(self._loss)

    def _gradients(self, training: "GraphPass", loss: "GraphPass") -> Iterator[tuple[str, Array]]:
        sums = loss.backward({LOSS: self._share})
        seeds = {name: sums.pop((op, name)) for op, name in list(sums) if op == "output"}
        for address, gradient in training.backward(self._shown(seeds, self.slopes)).items():
            _accumulate(self.script, sums, address, gradient)
        return ((name, gradient) for (_, name), gradient in sums.items())

    def _shown(self, values: dict[str, Array], copies: dict[str, Array]) -> dict[str, Array]:
        names = list(values)

        def show(*arrays: Array) -> None:
            copies.update(zip(names, map(np.ndarray.copy, arrays), strict=True))

        if self._watched:
            self.script.python(show, *values.values())
        return values


def _read_once(program: Program) -> list[str]:
    """The tensors whose gradient has only one term."""
    reads = Counter[str]()
    for graph in (program.training, program.loss):
        used = (*(i for node in graph.nodes for i in node.inputs if i is not None), *graph.outputs.values())
        reads.update(graph.nodes[i].name for i in used if graph.nodes[i].op == "tensor")
    return [name for name, count in reads.items() if count == 1]


def _accumulate(script: Script, sums: dict[Any, Array], key: object, term: Array) -> None:
    sums[key] = combine(script, elementwise.ADD, sums[key], term) if key in sums else term


class GraphPass:
    """One graph. It lets go of each value after its last use, which frees the value's memory."""

    def __init__(
        self,
        script: Script,
        graph: Graph,
        types: Sequence[ValueType],
        size: int,
        kinds: Mapping[str, str],
        *,
        differentiates: bool = True,
        slots: Mapping[str, Array] | None = None,
    ) -> None:
        self._slots = slots or {}
        self._variables = ("parameter", "output") if differentiates else ()
        self._script, self._graph, self._types, self._size, self._kinds = script, graph, types, size, kinds
        self._values: dict[int | None, Array] = {}
        self._differentiable: set[int] = set()
        self._fixed: set[int | None] = {None}
        self._tape: list[tuple[int, Backward]] = []
        self.draws: list[Callable[[RandomBytes], None]] = []

    def forward(self, sources: Mapping[Address, Array]) -> dict[str, Array]:
        nodes, outputs = self._graph.nodes, self._graph.outputs
        last_use = {i: position for position, node in enumerate(nodes) for i in node.inputs}
        last_use |= dict.fromkeys(outputs.values(), len(nodes))
        for position, node in enumerate(nodes):
            self._values[position] = (
                self._fetch(position, node, sources) if node.op in SOURCES else self._make(position, node)
            )
            for i in (*node.inputs, position):
                if last_use.get(i, position) == position:
                    self._values.pop(i, None)
        values, self._values = self._values, {}
        return {name: values[position] for name, position in outputs.items()}

    def backward(self, seeds: dict[str, Array]) -> dict[Address, Array]:
        """This takes the seeds out of `seeds`."""
        gradients: dict[int, Array] = {}
        for name in sorted(seeds):
            self._add(gradients, self._graph.outputs[name], seeds.pop(name))
        while self._tape:
            self._step_back(*self._tape.pop(), gradients)
        found: dict[Address, Array] = {}
        for position in sorted(gradients.keys() & self._differentiable, reverse=True):
            node = self._graph.nodes[position]
            self._add(found, (node.op, node.name), gradients[position])
        return found

    def _step_back(self, position: int, backward: Backward, gradients: dict[int, Array]) -> None:
        parts = backward(gradients.pop(position)) if position in gradients else ()
        for operand, part in zip(self._graph.nodes[position].inputs, parts, strict=False):
            if operand in self._differentiable and part is not None:
                self._add(gradients, operand, part)

    def _fetch(self, position: int, node: Node, sources: Mapping[Address, Array]) -> Array:
        kind = self._kinds[node.name] if node.op == "tensor" else node.op
        if kind == "frozen":
            self._fixed.add(position)
        if kind in self._variables and self._types[position].dtype == "float32":
            self._differentiable.add(position)
        return sources[node.op, node.name]

    def _make(self, position: int, node: Node) -> Array:
        operator, settings, result = node.operator, node.settings(self._size), self._types[position]
        if operator.constant:
            self._fixed.add(position)
            return np.broadcast_to(operator.constant(settings), result.shape)
        if node.op == "mask":
            return self._mask(position, result, *node.reals)
        if operator.draw:
            return self._drawn(position, result, partial(operator.draw, settings))
        wanted, fixed = (
            tuple(i in chosen for i in node.inputs) for chosen in (self._differentiable, self._fixed)
        )
        script = Once() if all(fixed) else self._script
        call = Call(script, settings.ints, node.reals, result, wanted, fixed, self._weight_slot(node))
        y, backward = self._plan(position, call, *map(self._values.get, node.inputs))
        assert ValueType(y.dtype.name, y.shape) == result, (
            f"{node.op} is planned with another type than its rule gives"
        )
        if all(fixed):
            call.script.run()
            self._fixed.add(position)
        elif any(wanted) and result.dtype == "float32" and operator.passes_gradient:
            self._differentiable.add(position)
            self._tape.append((position, backward))
        return y

    def _weight_slot(self, node: Node) -> Array | None:
        weight = self._graph.nodes[node.operands[1]] if node.op == "linear" else None
        return self._slots.get(weight.name) if weight and weight.op == "tensor" else None

    def _plan(self, position: int, call: Call, *operands: Array | None) -> Traced:
        node = self._graph.nodes[position]
        return planning(node, call.ints, call.result, _operand_types(node, self._types))(call, *operands)

    def _add(self, sums: dict[Any, Array], key: object, term: Array) -> None:
        _accumulate(self._script, sums, key, term)

    def _drawn(self, position: int, result: ValueType, draw: Callable[[Stream], Array]) -> Array:
        y = lasting(result.shape, result.dtype)
        self.draws.append(lambda source: np.copyto(y, draw(partial(source, str(position)))))
        return y

    def _mask(self, position: int, result: ValueType, probability: float) -> Array:
        size = result.size
        words = self._drawn(position, ValueType("uint16", (size,)), lambda read: read(2 * size).view("<u2"))
        y, threshold = self._script.empty(result.shape), min(int(probability * 65536 + 0.5), 65535)
        self._script.call(
            elementwise.dropout, size, size, words, threshold, number(1.0 / (1.0 - probability)), y
        )
        return y
