"""A network's settings, and the plan that they make."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any, TypedDict

import msgspec

from poul.engine.network.accumulation import ACCUMULATIONS
from poul.engine.network.tables import CHOICES
from poul.learners.network.sizing import SHARD_RECORDS
from poul.learners.settings import Declared, checked_plan, declarations, defaults, shared_fields, versioned
from poul.protocol.errors import InputError
from poul.protocol.plan import DRAWN, NEWEST_FIRST, PERMUTATIONS, POISSON, ParameterGroup, Plan

if TYPE_CHECKING:
    from torch.optim.lr_scheduler import LRScheduler


class NetworkSettings(TypedDict, total=False):
    epochs: Annotated[int, Declared(help="passes over the data", shown="10, 20 for images, or 500 steps")]
    batch_size: Annotated[int, Declared(64, "records in a step")]
    lr: Annotated[float, Declared(help="the learning rate", shown="0.001, or 0.01 with --dp-noise; sgd 0.05")]
    head_lr: Annotated[float, Declared(help="the rate of a LoRA classifier's output layer", shown="0.02")]
    weight_decay: Annotated[float, Declared()]
    momentum: Annotated[float, Declared()]
    nesterov: Annotated[bool, Declared()]
    betas: Annotated[tuple[float, float], Declared()]
    eps: Annotated[float, Declared()]
    schedule: Annotated[
        "str | LRScheduler",
        Declared("cosine", "how the learning rate falls", choices=("constant", "linear", "cosine")),
    ]
    schedule_steps: Annotated[int, Declared()]
    ema: Annotated[float, Declared(help="release a moving average of the weights", metavar="DECAY")]
    warmup: Annotated[float, Declared()]
    clip: Annotated[float, Declared(help="the largest norm of a step's gradient")]
    balanced: Annotated[bool, Declared()]
    standardize: Annotated[bool, Declared()]
    patience: Annotated[int, Declared(help="stop after so many passes without a gain on held-out owners")]
    validation_fraction: Annotated[float, Declared(0.1, "the share of owners who judge that gain")]
    micro_batches: Annotated[int, Declared(1)]
    accumulation: Annotated[str, Declared()]
    aggregation: Annotated[str, Declared("soft", "how the shards vote", choices=("soft", "majority"))]
    dp_noise: Annotated[float, Declared(help="train with DP-SGD, with this noise multiplier")]
    dp_clip: Annotated[float, Declared(1.0, "DP-SGD's bound on a record's gradient")]
    dp_delta: Annotated[float, Declared(1e-5, "DP-SGD's delta")]


# `Run.create` names the optimizer in its own signature, so that is no key above.
SETTINGS = declarations(NetworkSettings) | {
    "optimizer": Declared("adam", "the update rule", choices=("sgd", "adam", "adamw"))
}
SEGMENT = 100
SHARED_DEFAULTS = {"shards": f"1 for each {SHARD_RECORDS:,} records", "slices": "up to 5", "segment": SEGMENT}
BEFORE_RECORDS = {"shards": 5, "slices": 5, "epochs": 5, "segment": SEGMENT}  # `sizing` settles three
OPTIMIZER_DEFAULTS: dict[str, dict[str, float]] = {
    "sgd": {"lr": 0.05, "momentum": 0.9},
    "adam": {"lr": 1e-3},
    "adamw": {"lr": 1e-3, "weight_decay": 0.01},
}
PRIVATE_ADAM_RATE = 0.01  # noise swells Adam's second moment, which shortens its steps
BESIDE_THE_PLAN = ("head_lr", "standardize")
GROUP_SETTINGS = ("lr", "weight_decay", "momentum", "nesterov", "betas", "eps")


def make_plan(settings: Mapping[str, Any], groups: Sequence[ParameterGroup] = ()) -> Plan:
    """`groups` come from a `torch.optim` optimizer, and stand in for the settings that it has."""
    own = {
        name: value for name, value in settings.items() if name in SETTINGS and name not in BESIDE_THE_PLAN
    }
    fields: dict[str, Any] = BEFORE_RECORDS | shared_fields(settings) | defaults(SETTINGS) | own
    if (accumulation := fields.pop("accumulation", "")) and fields["micro_batches"] != 1:
        fields["accumulation"] = versioned("accumulation", accumulation, ACCUMULATIONS)
    fields |= {choice: versioned(choice, fields[choice], table) for choice, table in CHOICES.items()}
    if "schedule_steps" in fields:
        raise InputError("schedule_steps goes with a torch scheduler as schedule=; leave it out")
    privacy = {name[3:]: fields.pop(name) for name in list(fields) if name.startswith("dp_")}
    is_private = any(name.startswith("dp_") for name in settings)
    if is_private and "noise" not in privacy:
        raise InputError("private training needs its noise; give --dp-noise")
    given = {name: fields.pop(name) for name in GROUP_SETTINGS if name in fields}
    if groups and given:
        raise InputError(f"set {', '.join(given)} on the optimizer that you pass, not beside it")
    fields["groups"] = msgspec.to_builtins(groups) or [_group(fields["optimizer"], given, is_private)]
    fields |= {"privacy": privacy, "sampler": POISSON} if is_private else {"sampler": PERMUTATIONS}
    holdout = fields.pop("validation_fraction")
    if fields.get("patience"):
        if not isinstance(holdout, float) or not 0 < holdout < 1:
            raise InputError(f"validation_fraction lies between 0 and 1, not {holdout!r}")
        fields["holdout"] = holdout
    elif "validation_fraction" in settings:
        raise InputError("validation_fraction is for early stopping; give patience too, or leave it out")
    if fields.get("patience") or fields.get("balanced"):
        return checked_plan(fields | {"sampler": DRAWN})
    plan = checked_plan(fields)
    is_short = not is_private and 2 * plan.epochs <= plan.slices  # a stage is shorter than one pass
    return msgspec.structs.replace(plan, sampler=NEWEST_FIRST) if is_short else plan


def drawing_by_weight(plan: Plan) -> Plan:
    return checked_plan(msgspec.to_builtins(plan) | {"sampler": DRAWN, "weighted": True})


def _group(optimizer: str, given: dict[str, Any], is_private: bool) -> dict[str, Any]:
    kind = optimizer.partition("/")[0]
    if unused := given.keys() & ({"betas", "eps"} if kind == "sgd" else {"momentum", "nesterov"}):
        raise InputError(
            f"{kind} has no {' or '.join(sorted(unused))}; leave it out, or choose another optimizer"
        )
    private_rate = {"lr": PRIVATE_ADAM_RATE} if is_private and kind != "sgd" else {}
    return OPTIMIZER_DEFAULTS[kind] | private_rate | given
