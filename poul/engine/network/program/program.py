"""The training step as data, and every check that it must pass before it runs."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, NamedTuple

import msgspec
import numpy as np

from poul.engine.network.accumulation import token_labels
from poul.engine.network.program.constants import count_constants
from poul.engine.network.program.graph import Graph, Typing, infer
from poul.engine.network.program.mixing import refuse_mixing
from poul.engine.network.program.operators import MAX_RANK, RUNNING, TRAINED
from poul.engine.network.program.rules import ELEMENT_FLOPS
from poul.engine.network.program.tensors import Tensor
from poul.engine.network.tables import CONCATENATION
from poul.protocol import wire
from poul.protocol.errors import Invalid, need
from poul.protocol.files.tensors import OPTIMIZER_PREFIX, Tensors
from poul.protocol.hashing import DIGEST_BYTES
from poul.protocol.layout import Layout, Type, check_layout
from poul.protocol.limits import DEFAULT_LIMITS, Limits
from poul.protocol.plan import PORTABLE, Plan
from poul.protocol.pretrained import Pretrained
from poul.protocol.wire import Message, Name, Positive

MODEL_PREFIX = "model/"  # of a tensor's name in a checkpoint
STEP_COUNT = OPTIMIZER_PREFIX + "steps"
LOSS = "loss"
OUTPUT = "output"
VOTES = "votes"  # whether the shard votes on a record, for each part of the output
MOST_PARTS = 64
HUGE_BATCH = 2**31 - 1


class Part(Message, frozen=True):
    """One of the model's results, by its name and its shape for one record."""

    name: Name
    shape: Annotated[tuple[Positive, ...], msgspec.Meta(max_length=MAX_RANK - 1)] = ()


class Program(Message, frozen=True):
    layout: Layout
    tensors: tuple[Tensor, ...]
    training: Graph
    loss: Graph
    prediction: Graph
    # The results that the prediction's output holds, flattened and joined. With none it is one, as it is.
    parts: Annotated[tuple[Part, ...], msgspec.Meta(max_length=MOST_PARTS)] = ()
    pretrained: Pretrained | None = None
    cut: tuple[Name, ...] = ()  # the fields that are cut to a batch's length; the first is their mask
    encoder: Graph | None = None  # runs on each record alone; `training` reads its outputs as inputs

    def split(self, output: Any) -> list[Any]:
        """The parts of an array or tensor of outputs. Where shards are concatenated, the last axes grow."""
        sizes = [math.prod(part.shape) for part in self.parts]
        found, start, shards = [], 0, output.shape[-1] // max(1, sum(sizes))
        for part, size in zip(self.parts, sizes, strict=True):
            shape = part.shape if shards == 1 else (*part.shape[:-1], math.prod(part.shape[-1:]) * shards)
            found.append(output[:, start : start + size * shards].reshape(len(output), *shape))
            start += size * shards
        return found or [output]

    @property
    def graphs(self) -> tuple[Graph, ...]:
        return *self.step_graphs, self.prediction

    @property
    def step_graphs(self) -> tuple[Graph, ...]:
        return (self.encoder, self.training, self.loss) if self.encoder else (self.training, self.loss)

    @property
    def length(self) -> int:
        """Of the fields that are cut, or 0 if none is."""
        return next((field.shape[0] for field in self.layout.fields if field.name in self.cut), 0)

    @property
    def constant_count(self) -> int:
        scales = [update.scale for update in self.pretrained.updates] if self.pretrained else []
        return count_constants(self.layout, self.tensors, self.graphs, scales)

    @property
    def base_digests(self) -> frozenset[bytes]:
        return frozenset(tensor.init.data for tensor in self.tensors if tensor.init.rule == "base")


class StepTyping(NamedTuple):
    training: Typing
    loss: Typing


def moment_name(moment: str, parameter: str) -> str:
    """The name in a checkpoint of what the optimizer keeps for a parameter."""
    return f"{OPTIMIZER_PREFIX}{moment}/{parameter}"


def check_types(state: Tensors, types: Mapping[str, Type]) -> None:
    """An untrusted state must have exactly these tensors."""
    for name in sorted(types.keys() ^ state.keys()):
        raise Invalid(f"the state {'lacks the' if name in types else 'has an unknown'} tensor {name[:200]!r}")
    for name, kind in types.items():
        if (state[name].dtype.name, state[name].shape) != kind:
            raise Invalid(f"the state's tensor {name!r} has the wrong type or shape")


def load_program(data: bytes, plan: Plan, limits: Limits = DEFAULT_LIMITS) -> Program:
    """Decode an untrusted program. What this returns can be run on the plan's batches within the limits."""
    program = wire.decode(data, Program, "the program", limits)
    count = len(program.tensors) + sum(len(graph.nodes) for graph in program.graphs)
    limits.check("operators", count, "the number of operators and tensors in the program")
    _check_layout(program.layout, plan, limits)
    _check_tensors(program, limits)
    _check_cut(program, plan)
    limits.check("constants", program.constant_count, "the number of constants in the program")
    parameter_groups(program, plan)
    encoding = _check_encoder(program, plan, limits) if program.encoder else 0
    step = step_typing(program, plan.batch_size // plan.micro_batches, limits)
    # Each micro-batch also adds its gradient to the others'.
    weights = sum(tensor.type.size for tensor in program.tensors if tensor.kind == "parameter")
    flops = 3 * plan.micro_batches * (step.training.flops + step.loss.flops + ELEMENT_FLOPS * weights)
    limits.check("step_flops", flops + encoding, "the number of arithmetic operations in a step")
    prediction_typing(program, 1, limits)
    prediction_typing(program, HUGE_BATCH)  # sizes are linear in the batch, so all between fit too
    _check_effects(program)
    _check_pretrained(program)
    need(
        plan.aggregation != CONCATENATION or program.layout.task == "custom",
        f"the answers of a {program.layout.task} task cannot be concatenated; choose another aggregation",
    )
    if plan.privacy:
        _check_private(program, plan, weights, limits)
    return program


def _check_cut(program: Program, plan: Plan) -> None:
    if not program.cut:
        growing = any(node.growth for graph in program.graphs for node in graph.nodes)
        return need(not growing, "the program's sizes follow a length, but it cuts no field")
    need(not plan.privacy and not program.layout.joined, "a private plan and joined inputs are not cut")
    plain = {f.name: f for f in program.layout.fields if f.shape and f.prepared.shape == f.shape}
    fields = [plain[name] for name in program.cut if name in plain and plain[name].encoding == "raw"]
    need(len(fields) == len(set(program.cut)) == len(program.cut), "the program cuts what is no raw array")
    mask = fields[0]
    need(all(field.shape[:1] == mask.shape for field in fields), "the cut fields do not have one length")
    need(mask.role == "input" and mask.prepared.dtype != "float32", "the mask is no input of whole numbers")


def _check_encoder(program: Program, plan: Plan, limits: Limits) -> int:
    """Returns the arithmetic operations that it adds to a step, if no record of the batch is known."""
    need(plan.arithmetic == PORTABLE and not plan.privacy, "an encoder needs a portable plan without privacy")
    flops, features = encoder_typing(program, limits).flops, feature_types(program)
    need(features and not features.keys() & program.layout.prepared(), "the encoder's outputs lack own names")
    elements = plan.batch_size * sum(kind.size for kind in features.values())
    limits.check("step_elements", elements, "the number of features in a batch")
    return plan.batch_size * flops


def _check_private(program: Program, plan: Plan, weights: int, limits: Limits) -> None:
    """Each record is a batch of one, with a gradient of its own."""
    two, three = step_typing(program, 2), step_typing(program, 3)
    outputs = refuse_mixing(program.training, two.training.types, three.training.types, "the model", set())
    refuse_mixing(program.loss, two.loss.types, three.loss.types, "the loss", outputs)
    one = step_typing(program, 1, limits)
    flops = 3 * plan.batch_size * (one.training.flops + one.loss.flops + weights)
    limits.check("step_flops", flops, "the number of arithmetic operations in a private step")


def parameter_groups(program: Program, plan: Plan) -> list[list[Tensor]]:
    """The parameters of each of the plan's optimizer groups, in the program's order."""
    known = {name: tensor.name for tensor in program.tensors for name in (tensor.name, *tensor.aliases)}
    chosen: dict[str, int] = {}
    for index, group in enumerate(plan.groups):
        for name in group.parameters:
            need(name in known, f"the plan names the parameter {name!r}, which the program does not have")
            need(chosen.setdefault(known[name], index) == index, f"the parameter {name!r} is in two groups")
    rest = [index for index, group in enumerate(plan.groups) if not group.parameters]
    need(len(rest) < 2, "two of the plan's optimizer groups name no parameters")
    groups: list[list[Tensor]] = [[] for _ in plan.groups]
    for tensor in program.tensors:
        if tensor.kind == "parameter":
            need(rest or tensor.name in chosen, f"the parameter {tensor.name!r} is in no optimizer group")
            groups[chosen[tensor.name] if tensor.name in chosen else rest[0]].append(tensor)
    need(any(groups), "the program has no parameter to train")
    return groups


def step_typing(program: Program, batch: int, limits: Limits | None = None) -> StepTyping:
    sources = _sources(program, batch, list(program.layout.prepared()))
    features = {("input", n): Type(t.dtype, (batch, *t.shape)) for n, t in feature_types(program).items()}
    training = _infer(program.training, sources | features, batch, "the training graph", limits, 0)
    sources |= {("output", name): training.types[i] for name, i in program.training.outputs.items()}
    loss = _infer(program.loss, sources, batch, "the loss graph", limits, training.elements)
    results = {name: loss.types[i] for name, i in program.loss.outputs.items()}
    need(results == {LOSS: Type("float32", ())}, "the program's loss is not one float32 number")
    return StepTyping(training, loss)


def encoder_typing(program: Program, limits: Limits | None = None) -> Typing:
    assert program.encoder, "only a program with an encoder is asked"
    graph, sources = program.encoder, _sources(program, 1, program.layout.named("input"))
    for tensor in program.tensors:
        if tensor.kind != "frozen":
            del sources["tensor", tensor.name]
    typing = _infer(graph, sources, 1, "the encoder", limits, 0)
    need(not any(node.operator.draw for node in graph.nodes), "the encoder draws at random")
    for dtype, shape in (typing.types[position] for position in graph.outputs.values()):
        need(dtype == "float32" and shape[:1] == (1,), "the encoder does not give a float32 row")
    return typing


def feature_types(program: Program) -> dict[str, Type]:
    """Of the encoder's outputs, for one record."""
    if not program.encoder:
        return {}
    types = encoder_typing(program).types
    return {name: Type("float32", types[i].shape[1:]) for name, i in program.encoder.outputs.items()}


def prediction_typing(program: Program, batch: int, limits: Limits | None = None) -> Typing:
    layout, graph = program.layout, program.prediction
    sources = _sources(program, batch, layout.named("input"))
    typing = _infer(graph, sources, batch, "the prediction graph", limits, 0)
    if limits:
        limits.check("step_flops", typing.flops, "the number of arithmetic operations in a prediction")
    need(graph.outputs.keys() - {VOTES} == {OUTPUT}, "the prediction graph does not have exactly one output")
    dtype, shape = typing.types[graph.outputs[OUTPUT]]
    need(dtype == "float32" and shape[:1] == (batch,), "the prediction is not a float32 row for each record")
    need(
        layout.task == "custom" or shape == (batch, layout.outputs),
        f"the prediction has the shape {shape[1:]} for each record, not {layout.outputs} outputs",
    )
    if program.parts:
        width = sum(math.prod(part.shape) for part in program.parts)
        need(layout.task == "custom" and shape == (batch, width), "the prediction does not hold its parts")
    if VOTES in graph.outputs:
        votes = Type("bool", (batch, max(1, len(program.parts))))
        need(typing.types[graph.outputs[VOTES]] == votes, "the votes are not one for each record and part")
    return typing


def _sources(program: Program, batch: int, fields: list[str]) -> dict[tuple[str, str], Type]:
    prepared = program.layout.prepared()
    inputs = {("input", name): Type(prepared[name].dtype, (batch, *prepared[name].shape)) for name in fields}
    return inputs | {("tensor", tensor.name): tensor.type for tensor in program.tensors}


def _infer(
    graph: Graph,
    sources: dict[tuple[str, str], Type],
    batch: int,
    what: str,
    limits: Limits | None,
    held: int,
) -> Typing:
    def bound(elements: int) -> None:
        if limits:
            limits.check("step_elements", held + elements, f"the number of elements in {what}")

    return infer(graph, sources, batch, what, bound)


def _check_layout(layout: Layout, plan: Plan, limits: Limits) -> None:
    check_layout(layout, limits)
    need(not plan.accumulation or token_labels(layout), "`accumulation` needs a label for each token")
    elements = sum(field.prepared.size + field.nbytes for field in layout.fields)
    limits.check("step_elements", plan.batch_size * elements, "the number of elements in a batch")


def _check_tensors(program: Program, limits: Limits) -> None:
    names = [name for tensor in program.tensors for name in (tensor.name, *tensor.aliases)]
    need(len(set(names)) == len(names), "two of the program's tensors have one name")
    elements = sum(tensor.type.size for tensor in program.tensors)
    limits.check("state_elements", elements, "the number of elements in the model")
    for tensor in program.tensors:
        what = f"the tensor {tensor.name!r}"
        need(tensor.kind != "parameter" or tensor.dtype == "float32", f"{what} is trained, but not float32")
        # Comparison within a tolerance tells weights from running statistics by these names.
        running = tensor.name.rpartition(".")[2] in (*RUNNING, TRAINED)
        need(tensor.kind == "frozen" or running == (tensor.kind == "buffer"), f"{what} has a reserved name")
        _check_init(tensor, what)


def _check_init(tensor: Tensor, what: str) -> None:
    init, floating = tensor.init, tensor.dtype == "float32"
    length = {"literal": tensor.type.size * np.dtype(tensor.dtype).itemsize, "base": DIGEST_BYTES}
    need(len(init.data) == length.get(init.rule, 0), f"{what} has initial data of the wrong length")
    need(abs(init.value) <= 2**62, f"{what} has an initial value out of range")
    need(floating or init.rule not in ("uniform", "normal"), f"{what} is drawn at random, but not float32")
    need(floating or init.value.is_integer(), f"{what} is filled with a fraction")
    need(init.zero_row is None or init.zero_row < sum(tensor.shape[:1]), f"{what} has no such padding row")
    if init.rule == "literal" and floating:
        values = np.frombuffer(init.data, "<f4")
        allowed = ~np.isnan(values) if tensor.kind == "frozen" else np.isfinite(values)
        need(allowed.all(), f"{what} starts with values that are not finite")


def _check_pretrained(program: Program) -> None:
    if pretrained := program.pretrained:
        need(program.base_digests or not pretrained.outside, "the program's base has no tensor")
        need(len(pretrained.updates) <= len(program.tensors), "the program has more updates than tensors")


def _check_effects(program: Program) -> None:
    """Only training's batch norm and marks write, and nothing else there reads what it writes."""
    buffers = {tensor.name for tensor in program.tensors if tensor.kind == "buffer"}
    for graph in program.graphs:
        held = {i: n.name for i, n in enumerate(graph.nodes) if n.op == "tensor" and n.name in buffers}
        predicts = graph is program.prediction
        need(predicts or not held.keys() & graph.outputs.values(), "a running statistic is an output")
        for node in graph.nodes:
            need(not predicts or not node.operator.draw, "the prediction graph draws at random")
            updated = node.updated
            for slot, position in enumerate(node.inputs):
                if position is not None and slot in updated:
                    named = held.get(position, "").endswith(updated[slot])
                    need(named and graph is program.training, "batch norm updates what it may not")
                elif position in held and not predicts:
                    raise Invalid("a running statistic is read in training, outside batch norm")
