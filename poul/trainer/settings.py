"""From the settings that a user gives, as arguments or in a TOML file, to a plan."""

import difflib
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypedDict

import msgspec

from poul.engine.network.tables import CHOICES
from poul.engine.tables import check_plan
from poul.protocol.errors import InputError, Undecidable
from poul.protocol.plan import Group, Plan


class Settings(TypedDict, total=False):
    """docs/training.md explains each."""

    shards: int
    capacity: float
    slices: int
    epochs: int
    batch_size: int
    segment: int
    arithmetic: str
    lr: float
    weight_decay: float
    momentum: float
    nesterov: bool
    betas: tuple[float, float]
    eps: float
    schedule: str
    warmup: float
    clip: float
    micro_batches: int
    aggregation: str
    vote_weights: str
    keep: str
    dp_noise: float
    dp_clip: float
    dp_delta: float


DEFAULTS: dict[str, Any] = {
    "shards": 5,
    "slices": 5,
    "epochs": 5,
    "batch_size": 64,
    "segment": 100,
    "arithmetic": "portable",
    "optimizer": "adam",
    "schedule": "cosine",
    "aggregation": "soft",
}
OPTIMIZER_DEFAULTS: dict[str, dict[str, float]] = {
    "sgd": {"lr": 0.05, "momentum": 0.9},
    "adam": {"lr": 1e-3},
    "adamw": {"lr": 1e-3, "weight_decay": 0.01},
}
PRIVACY_DEFAULTS = {"clip": 1.0, "delta": 1e-5}
GROUP_SETTINGS = ("lr", "weight_decay", "momentum", "nesterov", "betas", "eps")
# In Python these are arguments of their own. Each has its type in a file, and an example.
FILE_ONLY: dict[str, tuple[Any, str]] = {
    "optimizer": (str, '"sgd"'),
    "model": (str, '"cnn"'),
    "class_weights": (dict | list, "{ fraud = 20 }"),
}


def refuse_unknown(names: Sequence[str], known: Sequence[str]) -> None:
    for name in names:
        if name not in known:
            close = difflib.get_close_matches(name, known, 1)
            remedy = f"did you mean {close[0]!r}?" if close else f"the settings are {', '.join(known)}"
            raise InputError(f"there is no setting {name!r}; {remedy}")


def read_config(path: Path) -> dict[str, Any]:
    try:
        config = tomllib.loads(path.read_text("utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeError) as error:
        raise InputError(
            f"{path} is not TOML in UTF-8 ({error}); write lines such as `shards = 5`"
        ) from error
    config = {name.replace("-", "_"): value for name, value in config.items()}  # as the flags spell them
    refuse_unknown(list(config), [*Settings.__annotations__, *FILE_ONLY])
    for name in FILE_ONLY.keys() & config.keys():
        kind, example = FILE_ONLY[name]
        if not isinstance(config[name], kind):
            raise InputError(f"{path} has {name} = {config[name]!r}; write it like {name} = {example}")
    return config


def make_plan(settings: Mapping[str, Any], optimizer: str = "adam", groups: Sequence[Group] = ()) -> Plan:
    """`groups` come from a `torch.optim` optimizer, and stand in for the settings that it has."""
    refuse_unknown(list(settings), list(Settings.__annotations__))
    fields = DEFAULTS | dict(settings) | {"optimizer": optimizer}
    if (capacity := fields.pop("capacity", None)) is not None:
        _check_capacity(capacity, "shards" in settings)
        fields["shards"] = 1  # settled once the records' risks are read
    given = {name: fields.pop(name) for name in GROUP_SETTINGS if name in fields}
    for choice in CHOICES.keys() & fields.keys():
        fields[choice] = _versioned(choice, fields[choice])
    kind = fields["optimizer"].partition("/")[0]
    if groups and given:
        raise InputError(f"set {', '.join(given)} on the optimizer that you pass, not beside it")
    if unused := given.keys() & ({"betas", "eps"} if kind == "sgd" else {"momentum", "nesterov"}):
        raise InputError(
            f"{kind} has no {' or '.join(sorted(unused))}; leave it out, or choose another optimizer"
        )
    fields["groups"] = msgspec.to_builtins(groups) or [OPTIMIZER_DEFAULTS[kind] | given]
    privacy = {name[3:]: fields.pop(name) for name in list(fields) if name.startswith("dp_")}
    if privacy and "noise" not in privacy:
        raise InputError("private training needs its noise; give --dp-noise")
    fields["privacy"] = PRIVACY_DEFAULTS | privacy if privacy else None
    fields["sampler"] = "poisson/1" if privacy else "permutations/1"
    try:
        plan = msgspec.convert(fields, Plan)
        check_plan(plan)
    except (msgspec.ValidationError, Undecidable) as error:
        cause = str(error).replace("$.groups[0].", "").replace("$.privacy.", "dp_").replace("$.", "")
        raise InputError(f"the plan cannot be used: {cause.partition('; if you expect')[0]}") from error
    return plan


def _check_capacity(capacity: object, has_shards: bool) -> None:
    if isinstance(capacity, bool) or not isinstance(capacity, int | float) or not 0 < capacity <= 1:
        raise InputError(
            f"the capacity is a shard's expected requests, above 0 and at most 1, not {capacity!r}"
        )
    if has_shards:
        raise InputError("the capacity decides the number of shards; give --capacity or --shards, not both")


def _versioned(choice: str, name: object) -> str:
    """A bare name means the newest version."""
    for known in reversed(list(CHOICES[choice])):
        if str(name).lower() in (known, known.partition("/")[0]):
            return known
    names = ", ".join(known.partition("/")[0] for known in CHOICES[choice])
    raise InputError(f"there is no {choice} {name!r}; choose one of {names}")
