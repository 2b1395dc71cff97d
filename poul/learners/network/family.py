"""The network as a learner."""

import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, cast

from poul.data import Records
from poul.engine.learner import Learner, Recipe
from poul.engine.model import Model
from poul.engine.network.program.program import VOTES, Program
from poul.engine.network.tables import CONCATENATION
from poul.learners.family import FEW_RECORDS, LearnerFamily, ModelChoice, Predictor, SealedProgram
from poul.learners.network import pretrained
from poul.learners.network.narrowing import narrowed
from poul.learners.network.settings import SETTINGS, SHARED_DEFAULTS, drawing_by_weight, make_plan
from poul.learners.network.sizing import course_for, sized
from poul.protocol import wire
from poul.protocol.hashing import Bytes
from poul.protocol.layout import Layout
from poul.protocol.plan import DRAWN, NEWEST_FIRST, Plan
from poul.protocol.schedule import stage_steps
from poul.protocol.tables import Imported
from poul.protocol.wording import counted

if TYPE_CHECKING:
    from poul.engine.network.recipe import NetworkRecipe
    from poul.engine.network.stepping import Stepping
    from poul.serving.released import ReleasedModel

FEW_STEPS = 100  # for a shard, over all its stages
ENCODED_RECORDS = 16  # a frozen encoder is timed on that many


class NetworkFamily(LearnerFamily):
    noun = "a network"
    models = ("mlp", "cnn", "resnet", "MODULE:FACTORY")
    settings = SETTINGS
    shared_defaults = SHARED_DEFAULTS
    arguments = ("class_weights", "loss", "base", "lora", "init", "outputs", "abstain", "encode_once")
    remedies = {
        "num_iterations": "a network has epochs",
        "learning_rate": "a network has lr",
        "lambda_l2": "a network has weight_decay",
    }
    file_conversions = dict.fromkeys(("onnx/1", "onnx/2"), Imported(f"{__package__}.onnx.model:to_onnx"))
    directory_conversions = {
        f"{target}/{version}": Imported(f"{__package__}.pretrained.directories:to_{target}")
        for target in ("peft", "transformers")
        for version in (1, 2)
    }
    directory_files = pretrained.ALL_FILES

    def complete(self, choice: ModelChoice, records: Records | None) -> ModelChoice:
        from poul.learners.network.language import for_texts

        if choice.model is None:
            choice = replace(choice, model=self.models[0])
        if not isinstance(choice.model, str):
            from poul.learners.network.program import require_module

            require_module(choice.model)
        choice = for_texts(choice, records)
        if self.plan(choice).aggregation == CONCATENATION and choice.outputs is None:
            return replace(choice, outputs="all")
        return choice

    def prepare(self, records: Records) -> Records:
        return narrowed(records)

    def plan(self, choice: ModelChoice, records: Records | None = None) -> Plan:
        if records is None:
            return self._plan(choice, None)
        course = course_for(choice.settings, records.layout, bool(choice.base))
        settings = sized(choice.settings, records.count, SETTINGS["batch_size"].default, course)
        plan = self._plan(replace(choice, settings=settings), records.layout)
        return drawing_by_weight(plan) if records.layout.field_of("weight") else plan

    def _plan(self, choice: ModelChoice, layout: Layout | None) -> Plan:
        is_named = all(isinstance(choice.settings.get(name, ""), str) for name in ("optimizer", "schedule"))
        if is_named and "head_lr" not in choice.settings:
            return make_plan(choice.settings)
        from poul.learners.network.program import head_group, plan_from_torch

        plan = make_plan(choice.settings) if is_named else plan_from_torch(choice, warns=layout is not None)
        return head_group(choice, plan, layout) if "head_lr" in choice.settings else plan

    def program(self, choice: ModelChoice, records: Records, plan: Plan) -> SealedProgram:
        from poul.learners.network.program import capture_program

        return capture_program(choice, records, plan)

    def seal_format(self, program: bytes, plan: Plan) -> int:
        own = wire.decode(program, Program, "the program")
        has_revision = own.pretrained and own.pretrained.revision
        if plan.sampler in (DRAWN, NEWEST_FIRST) or own.shared_categories or has_revision:
            return 3
        shares_weights = any(tensor.init.shared for tensor in own.tensors)
        in_program = own.pretrained or own.parts or own.cut or own.encoder or VOTES in own.prediction.outputs
        return 2 if shares_weights or in_program or plan.curve or plan.ema or plan.accumulation else 1

    def model_warnings(self, choice: ModelChoice, records: Records, program: bytes, plan: Plan) -> list[str]:
        from poul.capture.checks.advice import release_advice
        from poul.capture.checks.ignored import unused_weights

        own = wire.decode(program, Program, "the program")
        doubts = release_advice(own, plan, "aggregation" in choice.settings, choice.outputs is not None)
        is_undecided = not isinstance(choice.model, str) and choice.base is None
        unused = unused_weights(own, choice.model, choice.init or {}) if is_undecided else []
        return [*records.warnings, *unused, *doubts]

    def size_warnings(self, records: int, plan: Plan) -> list[str]:
        slice_size, warnings = records / (plan.shards * plan.slices), []
        sizes = (round(slice_size * (index + 1)) for index in range(plan.slices))
        steps = sum(stage_steps(plan, size, round(slice_size)) for size in sizes)
        if steps < FEW_STEPS:
            warnings.append(
                f"each shard trains for only about {counted(steps, 'step')}, which may be too few to learn "
                "from; raise --epochs, or lower --shards or --batch-size"
            )
        if slice_size < FEW_RECORDS:
            warnings.append(
                f"a slice has only about {slice_size:.1f} records, so early stages learn and fit their "
                "scales from very little; lower --slices or --shards"
            )
        return warnings

    def release_warnings(self, recipe: Recipe, run: Path, sample: Callable[[int], Bytes]) -> list[str]:
        from poul.learners.network.quality import averaging_warnings

        return averaging_warnings(cast("NetworkRecipe", recipe), run, sample)

    def directory_warnings(self, model: Model, conversion: str) -> list[str]:
        from poul.learners.network.pretrained.directories import serving_warnings

        return serving_warnings(model, is_adapter=conversion.startswith("peft/"))

    def trial_records(self, recipe: Recipe) -> int:
        encodes = cast("NetworkRecipe", recipe).program.encoder
        return ENCODED_RECORDS if encodes else super().trial_records(recipe)

    def preparation_seconds(self, learner: Learner, rows: Bytes) -> float:
        """A frozen encoder's, at the second try. The trial's steps then find all features known."""
        network = cast("Stepping", learner)
        if not network.features:
            return 0.0
        prepared = network.scaling.prepare(network.program.layout.split(rows))
        network.features(prepared)
        network.features.known.clear()
        started = time.perf_counter()
        network.features(prepared)
        return (time.perf_counter() - started) / len(rows)

    def predictor(self, model: Model, device: str) -> Predictor:
        from poul.prediction.sharing import SharingEnsemble

        program = cast("NetworkRecipe", model.recipe).program
        return SharingEnsemble(program, model.plan, model.shards, model.sizes, base=model.base, device=device)

    def released(self, model: Model, device: str) -> "ReleasedModel":
        from poul.serving.released import ReleasedModel

        return ReleasedModel(model, device)


FAMILY = NetworkFamily()
