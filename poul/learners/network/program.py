"""From a torch module, its optimizer and its scheduler to a plan and a program. This imports torch."""

from contextlib import nullcontext
from os import PathLike
from pathlib import Path
from typing import Any
from warnings import warn

import msgspec
from torch import nn
from torch.nn.functional import cross_entropy

from poul.capture import capture
from poul.capture.heads import beside_adapters, output_layer
from poul.capture.models import build_model
from poul.capture.optimizers import frozen_unless_optimized, read_optimizer
from poul.capture.pretrained import with_pretrained
from poul.capture.schedulers import read_scheduler
from poul.data import Records
from poul.learners.family import BaseChoice, ModelChoice, SealedProgram
from poul.learners.network.counts import refuse_counts_in_loss, refuse_unbalanceable, refuse_weights_by_count
from poul.learners.network.settings import SETTINGS, make_plan
from poul.learners.settings import checked_plan
from poul.protocol import wire
from poul.protocol.errors import InputError
from poul.protocol.layout import Field, Layout
from poul.protocol.plan import Plan
from poul.support.pretrained import base_directory, hub_name, published_digests


def require_module(model: object) -> None:
    if not isinstance(model, nn.Module):
        raise InputError(
            "the model must be an instance of nn.Module, such as Net(), or 'mlp', 'cnn' or 'trees'"
        )


def head_group(choice: ModelChoice, plan: Plan, layout: Layout | None) -> Plan:
    """Without a layout the model cannot be run, so the settings are only checked."""
    model = choice.model
    head = list(beside_adapters(model)) if isinstance(model, nn.Module) else []
    if head and layout:
        head = output_layer(model, layout, choice.outputs)
    if not head or len(plan.groups) > 1:
        raise InputError("head_lr goes with LoRA and a new head, in one optimizer group; leave it out")
    fields = msgspec.to_builtins(plan)
    (group,) = fields["groups"]
    own = group | {"lr": choice.settings["head_lr"], "parameters": head}
    return checked_plan(fields | {"groups": [group, own]})


def plan_from_torch(choice: ModelChoice, warns: bool) -> Plan:
    """For an optimizer of `torch.optim`, and perhaps its scheduler."""
    settings = dict(choice.settings)
    optimizer = settings.get("optimizer", SETTINGS["optimizer"].default)
    if isinstance(settings.get("schedule", ""), str):
        name, groups = read_optimizer(optimizer, choice.model)
        return make_plan(settings | {"optimizer": name}, groups)
    curve = read_scheduler(settings["schedule"], optimizer, settings.pop("schedule_steps", None))
    for warning in curve.warnings if warns else ():
        warn(warning, stacklevel=6)
    name, groups = read_optimizer(optimizer, choice.model, curve.rates)
    plan = make_plan(settings | {"optimizer": name, "schedule": "constant"}, groups)
    return checked_plan(msgspec.to_builtins(plan) | {"curve": curve.points})


def capture_program(choice: ModelChoice, records: Records, plan: Plan) -> SealedProgram:
    model, base, layout = choice.model, choice.base, records.layout
    layout = _standardized(layout) if choice.settings.get("standardize") else layout
    weights, optimizer = choice.weights_by_class(records), choice.settings.get("optimizer", "")
    refuse_unbalanceable(records, plan)
    refuse_weights_by_count(records, plan, weights)
    module = build_model(model, layout) if isinstance(model, str) else model
    outside = _outside(base)
    pretrained = _pretrained(outside or base, module)
    with nullcontext() if isinstance(optimizer, str) else frozen_unless_optimized(module, optimizer):
        program, pinned = capture(
            module,
            layout,
            plan,
            loss=None if weights is None and _is_tasks_own(choice.loss, layout) else choice.loss,
            class_weights=weights,
            pretrained=pretrained,
            init=choice.init,
            outputs=choice.outputs,
            abstain=choice.abstain,
            sample=next(iter(records.chunks())) if plan.patience or _has_tables(module) else None,
            encode_once=choice.encode_once,
            cut=bool(records.schema.tokens or records.schema.padding),
        )
    if weights is None:  # the program has those in another scale
        refuse_counts_in_loss(program, pinned, records, plan)
    if base and not any(array.min() < array.max() for array in pinned.values()):
        raise InputError("the model has no weights of the base; load them into it before Run.create")
    program = with_pretrained(program, module, records.schema.classes, outside, hub_name(base))
    if not plan.privacy and any(field.encoding == "vocabulary" for field in layout.fields):
        program = msgspec.structs.replace(program, shared_categories=True)
    return SealedProgram(wire.encode(program), {} if outside else pinned, outside)


def _standardized(layout: Layout) -> Layout:
    """A row is scaled column by column, and an image channel by channel. A table's numbers already are."""

    def scaled(field: Field) -> Field:
        if (field.role, field.encoding, field.dtype) != ("input", "raw", "float32"):
            return field
        return msgspec.structs.replace(field, encoding="channels" if len(field.shape) == 3 else "columns")

    fields = tuple(map(scaled, layout.fields))
    if not any(field.scales for field in fields if field.role == "input"):
        raise InputError("standardize scales inputs of float32, and these records have none; leave it out")
    return msgspec.structs.replace(layout, fields=fields)


def _has_tables(module: nn.Module) -> bool:
    return sum(isinstance(layer, nn.Embedding) for layer in module.modules()) > 1


def _outside(base: BaseChoice) -> Path | None:
    if isinstance(base, str | PathLike) and (hub_name(base) or Path(base).is_dir()):
        return base_directory(base)
    return None


def _is_tasks_own(loss: object, layout: Layout) -> bool:
    """The task's own loss takes fewer operators: every class was checked, so none can be `ignore_index`."""
    targets = [field for field in layout.fields if field.role == "target"]
    classes = len(targets) == 1 and targets[0].prepared == ("int64", ())
    return loss is cross_entropy and layout.task == "classification" and classes


def _pretrained(base: BaseChoice, module: Any) -> bool | set[bytes] | None:
    if base is None and (name := getattr(getattr(module, "config", None), "name_or_path", "")):
        raise InputError(
            f"the model was loaded from {name}, but a run starts from weights drawn from its seed. Pass that "
            "model's name or directory as base= to start from it, or base=False to train from scratch"
        )
    if base is None or isinstance(base, bool):
        return base
    paths = [base] if isinstance(base, str | PathLike) else base
    if not (digests := {digest for path in paths for digest in published_digests(Path(path))}):
        raise InputError(f"the base {base} holds no safetensors weights; save it with save_pretrained")
    return digests
