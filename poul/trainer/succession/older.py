"""What a user of poul 0.1 or 0.2 must have given: the schema's columns, and all that is no default."""

from typing import Any

import msgspec

from poul.data import Schema
from poul.protocol import wire
from poul.protocol.log.entries import Seal
from poul.protocol.plan import NETWORK, Plan
from poul.trainer.succession.given import Given

# The defaults of both releases. They stay as they are when today's change.
SHARED = {"arithmetic": "portable", "vote_weights": "equal", "keep": "segments"}
NETWORKS = {
    "shards": 5, "slices": 5, "epochs": 5, "batch_size": 64, "segment": 100, "optimizer": "adam",
    "schedule": "cosine", "aggregation": "soft", "warmup": 0, "clip": 0, "ema": 0, "micro_batches": 1,
}  # fmt: skip
GROUP = {"weight_decay": 0, "momentum": 0, "nesterov": False, "betas": (0.9, 0.999), "eps": 1e-8, "lr": 1e-3}
OPTIMIZERS = {"sgd": {"lr": 0.05, "momentum": 0.9}, "adamw": {"weight_decay": 0.01}}
PRIVATE_ADAM = {"lr": 0.01}
TREES = {
    "slices": 1, "num_iterations": 100, "learning_rate": 0.1, "num_leaves": 31, "max_depth": 128,
    "min_data_in_leaf": 20, "min_sum_hessian_in_leaf": 1e-3, "min_gain_to_split": 0, "lambda_l1": 0,
    "lambda_l2": 0, "feature_fraction": 1, "bagging_fraction": 1, "bagging_freq": 1, "max_bin": 255,
    "min_data_in_bin": 3, "max_cat_to_onehot": 4, "max_cat_threshold": 32, "min_data_per_group": 100,
    "cat_l2": 10, "cat_smooth": 10,
}  # fmt: skip
TREE_SHARD_RECORDS = 250_000

UNKNOWN_NETWORK = (
    "an earlier release recorded the superseded run, and did not note its --model or its class weights. "
    "Unless you gave them again, the successor has the defaults"
)


def derived_given(seal: Seal, schema: Schema, records: int) -> tuple[Given, tuple[str, ...]]:
    """`records` were sealed. Also returns warnings."""
    plan, reader = seal.plan, _reader_options(schema)
    if plan.learner == NETWORK:
        was_default = {"model": "mlp"} if schema.source == "table" and not schema.tokens else {}
        return Given(reader, model=was_default, settings=_network_settings(plan)), (UNKNOWN_NETWORK,)
    program = wire.unpack(seal.program, "the program")
    sealed = _fields(plan) | program["boosting"] | {"num_iterations": plan.epochs}
    defaults = SHARED | TREES | {"shards": max(1, records // TREE_SHARD_RECORDS)}
    model: dict[str, Any] = {"model": "trees"}
    if weights := program.get("class_weights"):
        model["class_weights"] = dict(zip(schema.classes, weights, strict=False))
    return Given(reader, model=model, settings=_differing(sealed, defaults)), ()


def _reader_options(schema: Schema) -> dict[str, Any]:
    options = {"label": list(schema.labels), "id": schema.id, "owner": schema.owner, "na": list(schema.na)}
    if schema.tokens:
        options |= {"text": schema.columns[0].name}
    if schema.labels:
        options |= {"task": schema.layout.task}
    return {name: value for name, value in options.items() if value}


def _network_settings(plan: Plan) -> dict[str, Any]:
    sealed, defaults = _fields(plan), SHARED | NETWORKS
    if len(plan.groups) == 1:
        is_private_adam = plan.privacy and sealed["optimizer"] != "sgd"
        sealed |= msgspec.structs.asdict(plan.groups[0])
        defaults |= (
            GROUP | OPTIMIZERS.get(sealed["optimizer"], {}) | (PRIVATE_ADAM if is_private_adam else {})
        )
    if plan.curve:  # of a torch scheduler
        del defaults["schedule"]
    privacy = msgspec.structs.asdict(plan.privacy) if plan.privacy else {}
    return _differing(sealed, defaults) | {f"dp_{name}": value for name, value in privacy.items()}


def _fields(plan: Plan) -> dict[str, Any]:
    """Algorithms are named without their version, so that a successor gets the newest."""
    fields = msgspec.structs.asdict(plan)
    return {
        name: value.partition("/")[0] if isinstance(value, str) else value for name, value in fields.items()
    }


def _differing(sealed: dict[str, Any], defaults: dict[str, Any]) -> dict[str, Any]:
    return {name: sealed[name] for name, default in defaults.items() if sealed[name] != default}
