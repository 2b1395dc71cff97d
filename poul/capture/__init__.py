"""Turns a model and its loss into a program: the training step as data."""

import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from msgspec.structs import replace
from torch import nn

from poul.capture.abstention import refuse_owners_ids, with_abstention
from poul.capture.calling import synthetic_batch
from poul.capture.checks.agreement import check_agreement
from poul.capture.checks.fitted import refuse_fitted_values, refuse_pinned_values
from poul.capture.checks.gradients import Loss, gradient_problem
from poul.capture.checks.ignored import refuse_trained_weights
from poul.capture.encoders import chosen_features, with_encoder
from poul.capture.exportable import plain_paths
from poul.capture.graphs import Capture, ChosenOutputs
from poul.capture.lengths import NotCut, fields_to_cut
from poul.capture.stored import Rule, ordinary_tensors, require_float32_on_cpu
from poul.data import Chunk
from poul.engine.learner import Array
from poul.engine.network.context import controlled
from poul.engine.network.program.graph import Graph
from poul.engine.network.program.lengths import MULTIPLE, Cuts, layout_at
from poul.engine.network.program.loading import load_program
from poul.engine.network.program.program import Program
from poul.protocol import wire
from poul.protocol.errors import InputError, Invalid, Undecidable
from poul.protocol.layout import Layout
from poul.protocol.limits import DEFAULT_LIMITS
from poul.protocol.plan import Plan

__all__ = ["Rule", "capture"]

COMPARED_SIZES = (2, 5)
DIFFERENTIATED_SIZES = (4, 7)  # the second only confirms a difference
CHECKED_LENGTH = 2 * MULTIPLE
NOT_CUT = "every batch is computed at the full length, since it cannot be cut to its longest text: {}"


class _Options(NamedTuple):
    loss: Loss | None
    class_weights: Sequence[float] | None
    pretrained: bool | Collection[bytes] | None
    init: Mapping[str, Rule]
    encode_once: bool | None


def capture(
    model: nn.Module,
    layout: Layout,
    plan: Plan,
    *,
    loss: Loss | None = None,
    class_weights: Sequence[float] | None = None,
    pretrained: bool | Collection[bytes] | None = False,
    init: Mapping[str, Rule] | None = None,
    outputs: ChosenOutputs = None,
    abstain: bool | None = None,
    sample: Chunk | None = None,
    cut: bool = False,
    encode_once: bool | None = None,
) -> tuple[Program, dict[bytes, Array]]:
    """The program, and the base: the pretrained tensors that it pins, by digest.

    `loss(result, *targets)` replaces the task's own, as does a "loss" among the model's results.
    `pretrained` takes every tensor but LoRA's from the base, or those with the given digests.
    If it is None, the user has not chosen, and weights that look trained are refused.
    `init` maps patterns of names to rules, which come before the base and the layer's own rule.
    `outputs` chooses the results to release. Unless `abstain` is False, shards abstain on unknown ids.
    A `sample` of the records only tells which tables of ids are the owners' own.
    With `cut`, batches are cut to their longest text. `encode_once` is for frozen first layers.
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
    options = _Options(loss, class_weights, pretrained, init or {}, encode_once)

    def attempt(fields: tuple[str, ...]) -> tuple[Capture, Program, dict[bytes, Array]]:
        capturing = Capture(model, layout, loss is None, outputs, fields)
        return capturing, *_program(capturing, layout, plan, options)

    with controlled(), ordinary_tensors(model), plain_paths(model, layout):
        try:
            capturing, program, base = attempt(fields_to_cut(model, layout, plan) if cut else ())
        except InputError as error:
            if not cut:
                raise
            capturing, program, base = attempt(())
            cause = error if isinstance(error, NotCut) else "the model's code works for one length only"
            warnings.warn(NOT_CUT.format(cause), stacklevel=4)
        if plan.patience and sample:
            refuse_owners_ids(program, capturing.call, sample)
        if abstain is not False and plan.shards > 1 and not plan.privacy:
            program = with_abstention(program, capturing.call, sample)
        program = with_encoder(program, plan, capturing.stored.tensors, capturing.largest, encode_once)
        return _checked(program, plan), base


def _program(
    capturing: Capture, layout: Layout, plan: Plan, options: _Options
) -> tuple[Program, dict[bytes, Array]]:
    loss = options.loss
    training, loss_graph, prediction = graphs = capturing.graphs(loss, options.class_weights)
    used = {node.name for graph in graphs for node in graph.nodes if node.op == "tensor"}
    pretrained = options.pretrained or False
    tensors, base = capturing.stored.declare(used, _updated(training), pretrained, options.init, loss)
    program = Program(layout, tensors, training, loss_graph, prediction, capturing.parts, cut=capturing.cut)
    if capturing.folds_first and program.constant_count > DEFAULT_LIMITS.constants:
        capturing.folds_first = False  # as for the rotary positions of a long text
        return _program(capturing, layout, plan, options)
    model = capturing.call.model
    if options.pretrained is None:
        refuse_trained_weights(program, model, capturing.stored, options.init)
    refuse_fitted_values(program, capturing.stored, options.init)
    if options.pretrained is True:
        refuse_pinned_values(program, capturing.stored, options.init)
    few = replace(plan, batch_size=min(plan.batch_size, COMPARED_SIZES[0] * plan.micro_batches))
    program = _checked(program, few)
    if not chosen_features(program, plan, options.encode_once):  # an encoder never sees a whole batch
        _checked(program, plan)
    # Several long texts take gigabytes of logits, so only the smallest batch has the full length.
    short = layout_at(layout, program.cut, min(program.length, CHECKED_LENGTH))
    small, larger = COMPARED_SIZES
    for compared, size in [(program, small), *_shorter(program)]:
        batch = synthetic_batch(compared.layout, size, capturing.largest)
        check_agreement(compared, plan, capturing.stored, capturing.call, loss, batch)
    batch = synthetic_batch(short, larger, capturing.largest)
    check_agreement(program, plan, capturing.stored, capturing.call, loss, batch)
    batches = (synthetic_batch(short, size, capturing.largest) for size in DIFFERENTIATED_SIZES)
    if problem := gradient_problem(program, plan, capturing.stored.tensors, capturing.call, loss, batches):
        raise InputError(f"the model cannot be recorded: {problem}")
    return program, base


def _shorter(program: Program) -> Iterator[tuple[Program, int]]:
    """Cut programs to compare with the model, each with a batch size. Code may branch on the length."""
    cuts, size = Cuts(program), COMPARED_SIZES[0]
    for length in {n for n in (4, MULTIPLE, program.length // 2 + 1) if 2 < n < program.length}:
        if program is cuts.for_prediction(length) or program is (cut := cuts.for_step(length, size)):
            raise NotCut(f"the model does not take texts of {length} tokens")
        yield cut, size


def _checked(program: Program, plan: Plan) -> Program:
    try:
        return load_program(wire.encode(program), plan)
    except (Invalid, Undecidable) as error:
        cause, _, advice = str(error).partition("; if you expect")
        remedy = f"; {_smaller_step(program, plan)}" if advice else ""
        raise InputError(f"the model cannot be recorded: {cause}{remedy}") from error


def _smaller_step(program: Program, plan: Plan) -> str:
    shorter = "a lower max_length" if program.cut else "shorter sequences"
    stored, size = wire.encode(program), plan.batch_size
    for parts in (n for n in range(plan.micro_batches + 1, size + 1) if not size % n and not plan.privacy):
        with suppress(Invalid, Undecidable):
            load_program(stored, replace(plan, micro_batches=parts))
            return (
                f"split each batch of {size:,} with micro_batches={parts} (in Transformers, "
                f"per_device_train_batch_size={size // parts} and gradient_accumulation_steps={parts}), "
                f"or use {shorter}"
            )
    return f"use a smaller model, {shorter} or a smaller batch_size"


def _updated(training: Graph) -> set[str]:
    positions = [node.inputs[slot] for node in training.nodes for slot in node.updated]
    return {training.nodes[position].name for position in positions if position is not None}
