"""The settings of trees, and the plan and the program that they make."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, TypedDict, get_args

import msgspec

from poul.engine.network.tables import ARITHMETICS
from poul.engine.trees.program import Boosting
from poul.engine.trees.v2.program import Objective, TunedProgram
from poul.learners.class_weights import coarse
from poul.learners.settings import (
    Declared,
    as_input_error,
    checked_plan,
    declarations,
    defaults,
    shared_fields,
    versioned,
)
from poul.learners.trees import vocabulary
from poul.prediction.trees import averages_answers
from poul.protocol.errors import InputError
from poul.protocol.layout import Layout
from poul.protocol.limits import DEFAULT_LIMITS
from poul.protocol.plan import PORTABLE, ROUNDS, TREES, Plan

SHARD_CELLS = 100_000_000  # such a shard retrains in seconds, and smaller ones cost accuracy
CALIBRATED = 500_000, 2_000  # the fewest records of one shard, and of each of several, which overfit more
HELD_OUT = 25_000  # records are enough to calibrate a shard
CHECKPOINTS, SHORTEST_SEGMENT = 4, 25  # in a stage; each checkpoint holds all the trees so far


class TreeSettings(TypedDict, total=False):
    """Under LightGBM's names. `vocabulary` has their aliases, and its other parameters."""

    objective: Annotated[str, Declared(help=f"of a regression: {', '.join(get_args(Objective))}", shown="l2")]
    num_iterations: Annotated[int, Declared(100, "boosting rounds")]
    learning_rate: Annotated[float, Declared(0.1, "what scales each tree")]
    num_leaves: Annotated[int, Declared(31, "the most leaves in a tree")]
    max_depth: Annotated[int, Declared(-1, "the greatest depth of a tree")]
    min_data_in_leaf: Annotated[int, Declared(20, "the fewest records in a leaf")]
    min_sum_hessian_in_leaf: Annotated[float, Declared(1e-3)]
    min_gain_to_split: Annotated[float, Declared(0.0)]
    lambda_l1: Annotated[float, Declared(0.0, "the L1 penalty on leaves")]
    lambda_l2: Annotated[float, Declared(0.0, "the L2 penalty on leaves")]
    feature_fraction: Annotated[float, Declared(1.0, "the share of columns that a tree may use")]
    bagging_fraction: Annotated[float, Declared(1.0, "the share of records that a round learns from")]
    bagging_freq: Annotated[int, Declared(1)]
    max_bin: Annotated[int, Declared(255, "the most bins in a column of numbers")]
    min_data_in_bin: Annotated[int, Declared(3)]
    bin_construct_sample_cnt: Annotated[int, Declared(200_000)]
    max_cat_to_onehot: Annotated[int, Declared(4)]
    max_cat_threshold: Annotated[int, Declared(32)]
    min_data_per_group: Annotated[int, Declared(100)]
    cat_l2: Annotated[float, Declared(10.0)]
    cat_smooth: Annotated[float, Declared(10.0)]
    alpha: Annotated[float, Declared(0.9, "the quantile, or the threshold of huber")]
    tweedie_variance_power: Annotated[float, Declared(1.5)]
    poisson_max_delta_step: Annotated[float, Declared(0.7)]
    max_delta_step: Annotated[float, Declared(0.0)]
    boost_from_average: Annotated[bool, Declared(True)]
    scale_pos_weight: Annotated[float, Declared(1.0, "the weight of the second of two classes")]
    is_unbalance: Annotated[bool, Declared(False)]
    monotone_constraints: Annotated[Mapping[str, int] | Sequence[int], Declared()]
    early_stopping_round: Annotated[int, Declared(0, "stop after so many rounds without a gain")]
    validation_fraction: Annotated[float, Declared(0.1, "the share of owners who judge that gain")]
    metric: Annotated[str | Sequence[str], Declared()]
    calibrate: Annotated[bool, Declared()]
    averaging: Annotated[str, Declared("answers", choices=("answers", "scores"))]


SETTINGS = vocabulary.with_aliases(declarations(TreeSettings))
SHARED_DEFAULTS = {
    "shards": f"1 for each {SHARD_CELLS:,} cells",
    "slices": 1,
    "segment": f"{SHORTEST_SEGMENT} or more",
}


def _own(settings: Mapping[str, Any]) -> dict[str, Any]:
    """With LightGBM's spellings of "no limit" and "off" resolved."""
    vocabulary.refuse_other_methods(settings)
    given = {name: value for name, value in settings.items() if name in SETTINGS and value is not None}
    own = defaults(SETTINGS) | {name: _converted(name, value) for name, value in given.items()}
    if own["max_depth"] <= 0:
        own["max_depth"] = DEFAULT_LIMITS.tree_depth
    if own["bagging_freq"] == 0:
        own |= {"bagging_fraction": 1.0, "bagging_freq": 1}
    if own["min_data_in_leaf"] == 0:
        own["min_data_in_leaf"] = 1
    own["cat_smooth"] = own["cat_smooth"] or 1e-6
    return own | {name: max(own[name], 0) for name in ("early_stopping_round", "max_delta_step")}


def _converted(name: str, value: Any) -> Any:
    """A search gives 31.0 for 31, and a file may give "true"."""
    kind = {int: "a whole number", float: "a number", bool: "true or false"}.get(SETTINGS[name].type)
    try:
        return msgspec.convert(value, SETTINGS[name].type, strict=False) if kind else value
    except msgspec.ValidationError as error:
        raise InputError(f"{name} is {kind}, not {value!r}") from error


def make_tree_plan(settings: Mapping[str, Any], cells: int = 0) -> Plan:
    """The default number of shards follows the size of the table."""
    own, shared = _own(settings), shared_fields(settings)
    rounds, holdout = own["num_iterations"], own["validation_fraction"]
    if versioned("arithmetic", shared["arithmetic"], ARITHMETICS) != PORTABLE:
        raise InputError("trees always replay exactly, and have no native arithmetic; leave it out")
    if rounds < 1:
        raise InputError(f"num_iterations is a whole number from 1, not {rounds!r}")
    if not 0 < holdout < 1:
        raise InputError(f"validation_fraction lies between 0 and 1, not {holdout!r}")
    fields = {"shards": max(1, -(-cells // SHARD_CELLS)), "slices": 1, "epochs": rounds}
    fields["segment"] = max(SHORTEST_SEGMENT, -(-rounds // CHECKPOINTS))
    if own["early_stopping_round"] or own.get("calibrate"):
        fields["holdout"] = holdout
    plan = checked_plan(fields | shared | {"arithmetic": PORTABLE, "sampler": ROUNDS, "learner": TREES})
    if plan.slices > rounds:
        raise InputError(f"{plan.slices:,} slices are more than the {rounds:,} rounds that they share")
    _boosting(own)
    return plan


def with_calibration(
    settings: Mapping[str, Any], layout: Layout, shards: int, records: int
) -> dict[str, Any]:
    """Shards are calibrated by default where holding out enough records costs little."""
    given = {name: value for name, value in settings.items() if value is not None}
    program = make_tree_program({name: given.get(name) for name in ("objective", "averaging")}, layout)
    size = records // shards
    if "calibrate" in given or not averages_answers(program) or size < CALIBRATED[shards > 1]:
        return given
    share = {} if given.get("early_stopping_round") else {"validation_fraction": min(0.1, HELD_OUT / size)}
    return share | given | {"calibrate": True}


def _boosting(own: Mapping[str, Any]) -> Boosting:
    with as_input_error():
        return msgspec.convert({name: own[name] for name in Boosting.__struct_fields__}, Boosting)


def make_tree_program(
    settings: Mapping[str, Any],
    layout: Layout,
    class_weights: Sequence[float] = (),
    names: Sequence[str] = (),
) -> TunedProgram:
    """`names` are those of a table's columns of numbers."""
    own = _own(settings)
    fields = {name: own[name] for name in TunedProgram.__struct_fields__ if name in own}
    fields["objective"] = objective = vocabulary.objective_for(own.get("objective"), layout)
    watched = own.get("metric") if own["early_stopping_round"] else None
    fields["metric"] = vocabulary.metric_for(watched, objective, layout)
    plain = TunedProgram(layout, _boosting(own))
    fields["monotone_constraints"] = _directions(own.get("monotone_constraints"), plain, names)
    weights = [coarse(weight) for weight in class_weights] or ()
    fields["class_weights"] = _class_weights(weights, coarse(own["scale_pos_weight"]), plain)
    changed = {name: value for name, value in fields.items() if value != getattr(plain, name)}
    with as_input_error():
        return msgspec.convert(msgspec.to_builtins(plain) | changed, TunedProgram)


def positive_weight(settings: Mapping[str, Any]) -> float:
    return float(_own(settings)["scale_pos_weight"])


def _class_weights(weights: Sequence[float], positive: float, program: TunedProgram) -> Sequence[float]:
    if positive != 1:
        if program.link != "logistic":
            raise InputError("scale_pos_weight needs two classes; for more, give class weights")
        weights = [weight * positive for weight in weights or [1.0] * program.layout.outputs]
        if program.is_binary:
            weights[0] /= positive
    if not all(1e-6 <= weight <= 1e6 for weight in weights):
        raise InputError("for trees, a class weight lies between 0.000001 and 1,000,000")
    return weights


def _directions(given: Any, program: TunedProgram, names: Sequence[str]) -> list[int]:
    """By column of numbers."""
    if isinstance(given, Mapping):
        wanted = {str(name): direction for name, direction in given.items() if direction}
        if unknown := wanted.keys() - set(names):
            raise InputError(f"monotone_constraints names {min(unknown)!r}, which is no column of numbers")
        directions = [wanted.get(name, 0) for name in names] + [0] * (program.numbers - len(names))
    elif given is None or not any(directions := list(given)):
        return []
    elif names:
        raise InputError(f"for a table, give monotone_constraints by name, as in {{{names[0]!r}: 1}}")
    elif len(directions) != program.numbers + program.categories or any(directions[program.numbers :]):
        raise InputError("monotone_constraints needs one value for each column, and 0 for categories")
    if not all(direction in (-1, 0, 1) for direction in directions):
        raise InputError("a value of monotone_constraints is 1, -1 or 0")
    return list(map(int, directions[: program.numbers])) if any(directions) else []
