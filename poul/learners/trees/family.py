"""Boosted trees as a learner."""

import math
from collections.abc import Mapping, Sequence
from typing import cast

import msgspec

from poul.data import Records
from poul.data.tables.capacity import OVERFLOW
from poul.engine.learner import Recipe
from poul.engine.model import Model
from poul.engine.trees.program import most_rounds
from poul.engine.trees.recipe import TreeRecipe, require_processor
from poul.engine.trees.v2.learner import COUNTED_BINS, SecondTreeRecipe
from poul.engine.trees.v2.losses import read_targets
from poul.learners.class_weights import rounding_warnings
from poul.learners.family import Footprint, LearnerFamily, ModelChoice, Predictor, SealedProgram
from poul.learners.settings import as_input_error
from poul.learners.trees.forests import column_gains
from poul.learners.trees.settings import (
    SETTINGS,
    SHARED_DEFAULTS,
    make_tree_plan,
    make_tree_program,
    positive_weight,
    with_calibration,
)
from poul.learners.trees.vocabulary import TOLERATED
from poul.protocol import wire
from poul.protocol.errors import InputError
from poul.protocol.files.tensors import Tensors
from poul.protocol.limits import DEFAULT_LIMITS
from poul.protocol.plan import Plan
from poul.protocol.tables import Imported

SLICE_RECORDS = 50_000  # docs/studies/trees.md measures what fewer cost
BYTES_PER_LEAF, BYTES_PER_SET = 33, 32  # in a tree: with its split, and for a usual set of categories


class TreeFamily(LearnerFamily):
    noun = "trees"
    models = ("trees",)
    settings = SETTINGS
    shared_defaults = SHARED_DEFAULTS
    tolerated = TOLERATED
    arguments = ("class_weights",)
    remedies = {
        "epochs": "they have num_iterations",
        "lr": "they have learning_rate",
        "weight_decay": "they have lambda_l2",
    } | dict.fromkeys(("dp_noise", "dp_clip", "dp_delta"), "they have no private training, so leave it out")
    file_conversions = {
        f"{target}/{version}": Imported(f"{__package__}.{target}:to_{target}")
        for version in (1, 2)
        for target in ("onnx", "lightgbm")
    }

    def plan(self, choice: ModelChoice, records: Records | None = None) -> Plan:
        if records is None:
            return make_tree_plan(choice.settings)
        layout, count = records.layout, records.count
        cells = count * sum(math.prod(field.shape) for field in layout.fields if field.role == "input")
        shards = make_tree_plan(choice.settings, cells).shards
        return make_tree_plan(with_calibration(choice.settings, layout, shards, count), cells)

    def program(self, choice: ModelChoice, records: Records, plan: Plan) -> SealedProgram:
        names = [column.name for column in records.schema.columns if column.numeric]
        weights = choice.weights_by_class(records) or ()
        count = records.count if plan.holdout else 0
        settings = with_calibration(choice.settings, records.layout, plan.shards, count)
        program = make_tree_program(settings, records.layout, weights, names)
        stored = wire.encode(
            msgspec.to_builtins(program)
        )  # a struct would size its map for absent fields too
        with as_input_error():
            recipe = SecondTreeRecipe.load(stored, plan, DEFAULT_LIMITS)
            recipe.check_members(-(-records.count // plan.shards))
            recipe.learner().check_bins([COUNTED_BINS] * (program.numbers + program.categories))
        self.require_learnable(recipe, records)
        return SealedProgram(stored)

    def require_learnable(self, recipe: Recipe, records: Records) -> None:
        if isinstance(recipe, SecondTreeRecipe) and (program := recipe.program).power:
            for chunk in records.chunks():
                if not read_targets(program, chunk.rows)[1].all():
                    raise InputError(
                        f"a label is negative, which the objective {program.objective} cannot learn"
                    )

    def seal_format(self, program: bytes, plan: Plan) -> int:
        return 3

    def model_warnings(self, choice: ModelChoice, records: Records, program: bytes, plan: Plan) -> list[str]:
        weights = [*(choice.weights_by_class(records) or ()), positive_weight(choice.settings)]
        return [own for own in records.warnings if not own.startswith(OVERFLOW)] + rounding_warnings(weights)

    def slices_to_compare(self, plan: Plan) -> Sequence[int]:
        return [slices for slices in (1, 2, 5) if slices <= plan.epochs]

    def is_thin(self, records: Records, plan: Plan) -> bool:
        """The first trees learn from one slice alone."""
        parts = plan.shards * plan.slices
        return parts > 1 and records.count < SLICE_RECORDS * parts

    def footprint(self, recipe: Recipe, state: Tensors) -> Footprint:
        """For trees that use all their leaves. The checkpoints grow evenly up to the last."""
        program, plan = cast(TreeRecipe, recipe).program, recipe.plan
        leaves = most_rounds(plan) * program.scores * program.boosting.num_leaves
        sets = BYTES_PER_SET * program.categories // (program.numbers + program.categories)
        weights = leaves * (BYTES_PER_LEAF + sets)
        checkpoints = -(-plan.epochs // plan.segment) if plan.keep == "segments" else 1
        return Footprint(
            recipe.layout.record_bytes, weights * (checkpoints + 1) // (2 * checkpoints), weights
        )

    def predictor(self, model: Model, device: str) -> Predictor:
        from poul.fast.trees.recipe import fastest_scorer
        from poul.prediction.trees import TreeEnsemble

        require_processor(device)
        return TreeEnsemble(cast(TreeRecipe, model.recipe), model.shards, model.sizes, fastest_scorer)

    def importances(self, model: Model) -> Mapping[str, float]:
        return column_gains(model)


FAMILY = TreeFamily()
