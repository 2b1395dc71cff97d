"""The options that make a plan. A command receives those that were given as one keyword, `settings`."""

import functools
from typing import Any

import click

from poul.cli.output import existing_file
from poul.cli.run_options import Command, together
from poul.trainer.settings import DEFAULTS, TREE_DEFAULTS, TREES_MODEL, read_config


def _class_weights(_: click.Context, __: click.Parameter, pairs: tuple[str, ...]) -> dict[str, float] | None:
    try:
        return {name: float(weight) for name, weight in (pair.rsplit("=", 1) for pair in pairs)} or None
    except ValueError as error:
        raise click.BadParameter("write CLASS=WEIGHT, such as fraud=20") from error


OPTIONS: dict[str, dict[str, Any]] = {
    "model": {"metavar": "NAME", "help": "mlp, trees, cnn, resnet or MODULE:FACTORY.", "show_default": "mlp"},
    "shards": {
        "type": int,
        "help": "Models that are trained apart and vote.",
        "show_default": "5; trees 1 for each 250,000 records",
    },
    "capacity": {
        "type": float,
        "help": "With --risk: close a shard at this many expected requests (up to 1).",
    },
    "slices": {
        "type": int,
        "help": "Points in a shard's training from which it can restart.",
        "show_default": "5; trees 1",
    },
    "epochs": {"type": int, "help": "Passes over the data."},
    "batch_size": {"type": int, "help": "Records in a step."},
    "optimizer": {"type": click.Choice(["sgd", "adam", "adamw"])},
    "lr": {
        "type": float,
        "help": "The learning rate.",
        "show_default": "0.001, or 0.01 with --dp-noise; sgd 0.05",
    },
    "schedule": {"type": click.Choice(["constant", "linear", "cosine"]), "help": "Of the learning rate."},
    "ema": {"type": float, "metavar": "DECAY", "help": "Release a moving average of the weights."},
    "clip": {"type": float, "help": "The largest norm of a step's gradient."},
    "class_weights": {
        "metavar": "CLASS=W",
        "multiple": True,
        "callback": _class_weights,
        "help": "Weigh a class in the loss; repeatable.",
    },
    "aggregation": {"type": click.Choice(["soft", "majority"]), "help": "How the shards vote."},
    "vote_weights": {"type": click.Choice(["equal", "size"]), "show_default": "equal; size with --risk"},
    "segment": {
        "type": int,
        "metavar": "STEPS",
        "help": "Steps between checkpoints.",
        "show_default": "100; trees 25 or more",
    },
    "keep": {
        "type": click.Choice(["segments", "stages"]),
        "help": "Which checkpoints to store.",
        "show_default": "segments",
    },
    "arithmetic": {"type": click.Choice(["portable", "native"]), "help": "portable replays on any machine."},
    "dp_noise": {"type": float, "help": "Train with DP-SGD, with this noise multiplier."},
    "dp_clip": {"type": float, "help": "DP-SGD's bound on a record's gradient.", "show_default": "1"},
    "dp_delta": {"type": float, "help": "DP-SGD's delta.", "show_default": "1e-5"},
}
# The others are set in a --config file.
TREE_OPTIONS = {
    "num_iterations": "boosting rounds",
    "learning_rate": "what scales each tree",
    "num_leaves": "the most leaves in a tree",
    "max_depth": "the greatest depth of a tree",
    "min_data_in_leaf": "the fewest records in a leaf",
    "lambda_l1": "the L1 penalty on leaves",
    "lambda_l2": "the L2 penalty on leaves",
    "feature_fraction": "the share of columns that a tree may use",
    "bagging_fraction": "the share of records that a round learns from",
    "max_bin": "the most bins in a column of numbers",
}
OPTIONS |= {
    name: {
        "type": type(TREE_DEFAULTS[name]),
        "help": f"Trees: {text}.",
        "show_default": str(TREE_DEFAULTS[name]),
    }
    for name, text in TREE_OPTIONS.items()
}


def plan_options(command: Command, without: tuple[str, ...] = ()) -> Command:
    offered = {name: option for name, option in OPTIONS.items() if name not in without}

    @functools.wraps(command)
    def gathered(*args: Any, config: Any, **given: Any) -> Any:
        flags = {name: value for name in offered if (value := given.pop(name)) is not None}
        settings = (read_config(config) if config else {}) | flags
        if settings.get("model") == TREES_MODEL and "optimizer" in settings:
            raise click.UsageError("optimizer does not apply to trees; leave it out")
        return command(*args, settings=settings, **given)

    options = [
        click.option("--config", type=existing_file, help="A TOML file of settings; flags win over it.")
    ]
    for name, option in offered.items():
        flag = "--class-weight" if name == "class_weights" else f"--{name.replace('_', '-')}"
        shown: dict[str, Any] = {"show_default": str(DEFAULTS[name])} if name in DEFAULTS else {}
        options.append(click.option(flag, name, **shown | option))
    return together(*options)(gathered)
