"""A linear model as a learner."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import cast

import msgspec

from poul.convert.description import vote_weights
from poul.data import Records, Schema
from poul.data.tables.capacity import OVERFLOW
from poul.engine.learner import Recipe
from poul.engine.linear.coefficients import Coefficients
from poul.engine.linear.program import LinearProgram, Loss, load_program, losses_for
from poul.engine.linear.recipe import LinearRecipe, check_members
from poul.engine.model import Model, read_model
from poul.learners.class_weights import coarse, rounding_warnings
from poul.learners.family import LearnerFamily, ModelChoice, SealedProgram
from poul.learners.linear.names import named_coefficients
from poul.learners.linear.settings import SETTINGS
from poul.learners.settings import as_input_error, checked_plan, defaults, shared_fields
from poul.prediction.linear import LinearModel
from poul.protocol import wire
from poul.protocol.errors import InputError
from poul.protocol.hashing import Bytes
from poul.protocol.limits import DEFAULT_LIMITS
from poul.protocol.plan import LINEAR, PORTABLE, ROUNDS, Plan

SHARD_RECORDS = 2_000_000
OBJECTIVES: dict[str, Loss] = {
    "regression": "squared",
    "poisson": "poisson",
    "binary": "logistic",
    "multiclass": "softmax",
}
UNSETTLED = "The solver stopped before it had converged. Record with a larger --max-iter or --lambda-l2."


class LinearFamily(LearnerFamily):
    noun = "a linear model"
    models = ("linear",)
    settings = SETTINGS
    shared_defaults = {"shards": f"1 for each {SHARD_RECORDS:,} records", "slices": 1, "segment": 1}
    arguments = ("class_weights",)
    remedies = dict.fromkeys(("epochs", "lr", "learning_rate"), "it is solved to convergence") | {
        "weight_decay": "it has lambda_l2"
    }

    def plan(self, choice: ModelChoice, records: Records | None = None) -> Plan:
        shared = shared_fields(choice.settings)
        if shared["arithmetic"] not in ("portable", PORTABLE) or shared.get("segment", 1) != 1:
            raise InputError("a linear model takes one exact step; leave out the arithmetic and the segment")
        sizes = {"shards": max(1, -(-records.count // SHARD_RECORDS)) if records else 1, "slices": 1}
        fixed = {"epochs": 1, "segment": 1, "arithmetic": PORTABLE, "sampler": ROUNDS, "learner": LINEAR}
        return checked_plan(sizes | shared | fixed)

    def program(self, choice: ModelChoice, records: Records, plan: Plan) -> SealedProgram:
        settings, losses = defaults(SETTINGS) | dict(choice.settings), losses_for(records.layout)
        objective = settings.get("objective")
        if (loss := losses[0] if objective is None else OBJECTIVES.get(str(objective))) not in losses:
            fitting = " or ".join(name for name, own in OBJECTIVES.items() if own in losses)
            raise InputError(
                f"a linear model of this label takes the objective {fitting}, not {objective!r}; "
                "--task settles whether whole numbers are amounts or classes"
            )
        fields = {
            "layout": records.layout,
            "loss": loss,
            "penalty": settings["lambda_l2"],
            "iterations": settings["max_iter"],
            "class_weights": tuple(map(coarse, choice.weights_by_class(records) or ())),
        }
        with as_input_error({"penalty": "lambda_l2", "iterations": "max_iter"}):
            stored = wire.encode(msgspec.convert(fields, LinearProgram))
            program = load_program(stored, DEFAULT_LIMITS)
            check_members(program, -(-records.count // plan.shards), DEFAULT_LIMITS)
        self.require_learnable(LinearRecipe(program, plan), records)
        return SealedProgram(stored)

    def require_learnable(self, recipe: Recipe, records: Records) -> None:
        program = cast(LinearRecipe, recipe).program
        if program.loss == "poisson" and any(
            (program.read("target", c.rows) < 0).any() for c in records.chunks()
        ):
            raise InputError("the objective poisson learns counts or rates, but a label is negative")

    def seal_format(self, program: bytes, plan: Plan) -> int:
        return 3

    def model_warnings(self, choice: ModelChoice, records: Records, program: bytes, plan: Plan) -> list[str]:
        weights = choice.weights_by_class(records) or ()
        return [own for own in records.warnings if not own.startswith(OVERFLOW)] + rounding_warnings(weights)

    def release_warnings(self, recipe: Recipe, run: Path, sample: Callable[[int], Bytes]) -> list[str]:
        return [] if all(shard["converged"][0] for shard in read_model(run).shards.values()) else [UNSETTLED]

    def slices_to_compare(self, plan: Plan) -> Sequence[int]:
        return (1,)  # every stage starts afresh, so a slice saves nothing

    def predictor(self, model: Model, device: str) -> LinearModel:
        recipe = cast(LinearRecipe, model.recipe)
        recipe.learner(device=device)  # refuses a GPU
        shards = {shard: Coefficients.read(recipe.program, own) for shard, own in model.shards.items()}
        return LinearModel(recipe.program, shards, vote_weights(model))

    def coefficients(self, model: Model, values: Mapping[str, Sequence[str]]) -> dict[str, dict[str, float]]:
        return named_coefficients(self.predictor(model, "cpu"), Schema.from_bytes(model.schema), values)


FAMILY = LinearFamily()
