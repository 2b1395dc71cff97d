"""Turns a model and its loss into a program: the training step as data."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from numpy.typing import NDArray
from torch import Tensor, nn

from poul.capture.abstention import with_abstention
from poul.capture.builder import BATCH, GAP, Builder, Value
from poul.capture.calling import Caller, answer_name, named_tensors, replace_tensors, synthetic_batch
from poul.capture.checks.agreement import check_agreement, eagerly, undisturbed
from poul.capture.checks.gradients import gradient_problem
from poul.capture.exportable import plain_paths
from poul.capture.parts import Outputs, chosen_parts
from poul.capture.stored import Rule, Stored, ordinary_tensors, require_float32_on_cpu
from poul.capture.tasks import task_loss
from poul.capture.walk import lower
from poul.engine.context import controlled
from poul.engine.network.program.graph import Graph
from poul.engine.network.program.program import LOSS, OUTPUT, Part, Program, load_program
from poul.protocol import wire
from poul.protocol.errors import InputError, Invalid, Undecidable
from poul.protocol.layout import Layout, Type
from poul.protocol.limits import DEFAULT_LIMITS
from poul.protocol.plan import Plan

__all__ = ["Rule", "capture"]

Loss = Callable[..., Tensor]

EXPORTED_SIZE = 3
COMPARED_SIZES = (2, 5)
DIFFERENTIATED_SIZES = (4, 7)  # the second only confirms a difference
MOST_LAYERS = 2000


def capture(
    model: nn.Module,
    layout: Layout,
    plan: Plan,
    *,
    loss: Loss | None = None,
    class_weights: Sequence[float] | None = None,
    pretrained: bool | Collection[bytes] = False,
    init: Mapping[str, Rule] | None = None,
    outputs: Outputs = None,
    abstain: bool | None = None,
) -> tuple[Program, dict[bytes, NDArray[Any]]]:
    """The program, and the base: the pretrained tensors that it pins, by digest.

    `loss(result, *targets)` replaces the task's own, as does a "loss" among the model's results.
    `pretrained` takes every tensor but LoRA's from the base, or those with the given digests.
    `init` maps patterns of names to rules, which come before the base and the layer's own rule.
    `outputs` chooses the results to release. Unless `abstain` is False, shards abstain on unknown ids.
    The model is left as it was, and its present weights are not used unless they are the base.
    """
    if loss is not None and class_weights is not None:
        raise InputError("class weights apply to the task's own loss; put them in your loss instead")
    if plan.privacy and class_weights is not None and layout.task == "classification":
        raise InputError(
            "class weights have no effect in a private plan, once each record's gradient is clipped; "
            "leave them out"
        )
    if plan.privacy and abstain:
        raise InputError("shards cannot abstain in a private plan, since that reveals the ids; leave it out")
    require_float32_on_cpu(model)
    with controlled(), ordinary_tensors(model), plain_paths(model, layout):
        capturing = _Capture(model, layout, loss is None, outputs)
        abstains = abstain is not False and plan.shards > 1 and not plan.privacy
        return _program(capturing, layout, plan, loss, class_weights, pretrained, init or {}, abstains)


def _program(
    capturing: "_Capture",
    layout: Layout,
    plan: Plan,
    loss: Loss | None,
    class_weights: Sequence[float] | None,
    pretrained: bool | Collection[bytes],
    init: Mapping[str, Rule],
    abstains: bool,
) -> tuple[Program, dict[bytes, NDArray[Any]]]:
    training, outputs = capturing.training()
    graphs = training, capturing.loss(outputs, loss, class_weights), capturing.prediction()
    problems = dict.fromkeys(node.name for graph in graphs for node in graph.nodes if node.op == GAP)
    if problems:
        listed = "".join(f"\n  {problem}" for problem in problems)
        raise InputError(f"the model uses operators that an auditor cannot replay:{listed}")
    used = {node.name for graph in graphs for node in graph.nodes if node.op == "tensor"}
    tensors, base = capturing.stored.declare(used, _updated(training), pretrained, init)
    program = Program(layout, tensors, *graphs, capturing.parts)
    if capturing.folds_first and program.constant_count > DEFAULT_LIMITS.constants:
        capturing.folds_first = False  # as for the rotary positions of a long text
        return _program(capturing, layout, plan, loss, class_weights, pretrained, init, abstains)
    try:
        program = load_program(wire.encode(program), plan)
    except (Invalid, Undecidable) as error:
        cause, _, advice = str(error).partition("; if you expect")
        remedy = "; use a smaller model, shorter sequences or a smaller batch_size" if advice else ""
        raise InputError(f"the model cannot be recorded: {cause}{remedy}") from error
    for size in COMPARED_SIZES:
        batch = synthetic_batch(layout, size, capturing.largest)
        check_agreement(program, plan, capturing.stored, capturing.call, loss, batch)
    batches = (synthetic_batch(layout, size, capturing.largest) for size in DIFFERENTIATED_SIZES)
    if problem := gradient_problem(program, plan, capturing.stored.tensors, capturing.call, loss, batches):
        raise InputError(f"the model cannot be recorded: {problem}")
    return (load_program(wire.encode(with_abstention(program)), plan) if abstains else program), base


def _updated(training: Graph) -> set[str]:
    positions = [node.inputs[slot] for node in training.nodes for slot in node.updated]
    return {training.nodes[position].name for position in positions if position is not None}


class _Capture:
    def __init__(self, model: nn.Module, layout: Layout, own_loss: bool, outputs: Outputs) -> None:
        self.folds_first = True
        self._chosen, self.parts = outputs, tuple[Part, ...]()
        self._model, self._layout, self.call = model, layout, Caller(model, layout, own_loss)
        try:
            self._rehearse(1)
        except InputError:
            self._rehearse(0)  # for a table with one row
        self.stored = Stored(model)  # lazy layers have their tensors only now

    def _rehearse(self, largest: int) -> None:
        self.largest, self._batch = largest, synthetic_batch(self._layout, EXPORTED_SIZE, largest)
        self._result = self._attempt("the model", True, lambda: self.call(self._copies(self._batch)))

    def _copies(self, names: Collection[str]) -> dict[str, Tensor]:
        return {name: self._batch[name].clone() for name in names}

    def _attempt(self, what: str, training: bool, compute: Callable[[], Any]) -> Any:
        try:
            return eagerly(self._model, training, compute)
        except InputError:
            raise
        except Exception as error:
            shapes = ", ".join(f"{name} {tuple(value.shape)}" for name, value in self._batch.items())
            raise InputError(
                f"{what} fails on a batch of {EXPORTED_SIZE} records with {shapes}: "
                f"{type(error).__name__}: {error}"
            ) from error

    def _builder(self, may_draw: bool = True) -> Builder:
        return Builder(self.stored.reference, self.stored.batch_counter, may_draw, self.folds_first)

    def _inputs(self, builder: Builder, names: Sequence[str]) -> list[tuple[Value, Tensor]]:
        types = self._layout.prepared()
        return [
            (builder.source("input", n, Type(types[n].dtype, (BATCH, *types[n].shape))), self._batch[n])
            for n in names
        ]

    def _forward(self, builder: Builder, training: bool) -> tuple[dict[str, Value], dict[str, Value]]:
        fields = self.call.inputs + (self.call.targets if training else [])
        names: list[str] = []

        def function(*tensors: Tensor) -> list[Tensor]:
            outputs = named_tensors(self.call(dict(zip(fields, tensors, strict=True))))
            names[:] = outputs
            return list(outputs.values())

        with undisturbed(self._model, training):
            values, layers = lower(builder, self._model, function, self._inputs(builder, fields))
        return {name: value for name, value in zip(names, values, strict=True) if value is not None}, layers

    def training(self) -> tuple[Graph, dict[str, Value]]:
        builder = self._builder()
        outputs, _ = self._forward(builder, True)
        return builder.finish(outputs, {}), outputs

    def prediction(self) -> Graph:
        self._attempt(
            "the model, given no targets,", False, lambda: self.call(self._copies(self.call.inputs))
        )
        builder = self._builder(may_draw=False)
        outputs, layers = self._forward(builder, False)
        answer = outputs[self.call.answer(outputs)]
        if self._chosen is not None:
            self.parts = chosen_parts(self._chosen, outputs, self._layout)
            self.call.parts = [part.name for part in self.parts]
            answer = builder.concat([outputs[n].to("float32").reshape(BATCH, -1) for n in self.call.parts], 1)
        if self._layout.task != "custom" and answer.size == BATCH * self._layout.outputs:
            answer = answer.reshape(BATCH, -1)
        return builder.finish({OUTPUT: answer.to("float32")}, dict(list(layers.items())[:MOST_LAYERS]))

    def loss(self, outputs: Mapping[str, Value], loss: Loss | None, weights: Sequence[float] | None) -> Graph:
        builder = self._builder()
        given = {name: builder.source("output", name, Type(v.dtype, v.shape)) for name, v in outputs.items()}
        targets = self._inputs(builder, self._layout.named("target"))
        if loss is not None:
            value = self._custom_loss(builder, loss, given, targets)
        elif LOSS in given:
            if weights is not None:
                raise InputError("the model computes its own loss, so class weights cannot be applied to it")
            value = given[LOSS]
        else:
            value = task_loss(self._layout, given[answer_name(given)], [v for v, _ in targets], weights)
        if value.size != 1:
            raise InputError("the loss must be one number for the batch; take its mean")
        return builder.finish({LOSS: value.reshape()}, {})

    def _custom_loss(
        self, builder: Builder, loss: Loss, given: Mapping[str, Value], targets: list[tuple[Value, Tensor]]
    ) -> Value:
        def function(*tensors: Tensor) -> list[Tensor]:
            outputs = dict(zip(given, tensors, strict=False))
            return [loss(replace_tensors(self._result, outputs.get), *tensors[len(given) :])]

        examples = named_tensors(self._result)
        inputs = [(value, examples[name]) for name, value in given.items()] + targets
        (value,) = self._attempt(
            "the loss", True, lambda: function(*(example.clone() for _, example in inputs))
        )
        if not isinstance(value, Tensor):
            raise InputError(f"the loss must return a tensor, not {type(value).__name__}")
        with undisturbed(self._model, True):
            return lower(builder, self._model, function, inputs, loss)[0][0]
