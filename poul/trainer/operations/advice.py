"""What is doubtful about a plan or a program, said before it is sealed."""

import math
from collections.abc import Iterator

from poul.engine.learner import FREE_CONSTANTS, Recipe
from poul.learners.family import FEW_RECORDS
from poul.protocol.accounting import delta_warning, fit_deviation, fitted_columns
from poul.protocol.errors import InputError
from poul.protocol.layout import Layout
from poul.protocol.limits import DEFAULT_LIMITS
from poul.protocol.plan import Plan
from poul.protocol.samplers import SAMPLERS
from poul.protocol.schema import FREE_TEXT_BYTES, Schema
from poul.protocol.wording import counted, listing

FEW_DEVIATIONS = 10  # a count of fewer is easily lost in the fit's noise
UNEVEN = 1.1  # the largest shard over the mean
HARMLESS_STAGES = 250  # however few the records are


def require_sensible(records: int, plan: Plan) -> None:
    if plan.shards > records:
        raise InputError(
            f"{plan.shards:,} shards are more than the {counted(records, 'record')}; lower --shards"
        )
    if plan.slices > 1 and plan.shards * plan.slices > max(HARMLESS_STAGES, 5 * records):
        raise InputError(
            f"{counted(plan.shards, 'shard')} of {plan.slices:,} slices make {plan.shards * plan.slices:,} "
            f"stages for {counted(records, 'record')}. Most slices would be empty, and each stage keeps a "
            f"checkpoint; lower --slices to {max(1, records // plan.shards // FEW_RECORDS):,} or fewer"
        )


def limit_warnings(records: int, plan: Plan, layout: Layout) -> Iterator[str]:
    """The verifier's limits that one shard of this size would pass."""
    sampler, largest = SAMPLERS[plan.sampler], math.ceil(UNEVEN * records / plan.shards)
    needs = {
        "shard_bytes": largest * layout.record_bytes,
        "stage_draws": sampler.draws_at_once(plan, largest, largest // plan.slices),
    }
    if passed := [name for name, need in needs.items() if need > DEFAULT_LIMITS.allowed(name, 64 * records)]:
        flags = " ".join(f"--limit {name}={2 * needs[name]}" for name in passed)
        yield (
            f"a shard is so large that an auditor will need `poul verify {flags}`, and a machine with much "
            "memory; more --shards avoid that"
        )


def program_warnings(recipe: Recipe, schema: Schema) -> Iterator[str]:
    if sum(len(marker.encode()) + 1 for marker in schema.na) > FREE_TEXT_BYTES:
        yield (
            "the markers of missing values go into the model and into every receipt. They are so long that "
            "an auditor must accept them with `poul verify --accept text=N`"
        )
    if recipe.kept_values:
        yield (
            f"the values of {listing(recipe.kept_values)} are sealed into the public log, where no request "
            "can reach them; if they come from the data, as a mean does, delete this run and use fixed "
            "constants"
        )
    if recipe.constant_count > FREE_CONSTANTS:
        yield (
            f"the program holds {recipe.constant_count:,} numbers of your choosing, so an auditor must "
            f"accept them with `poul verify --accept constants={recipe.constant_count}`"
        )


def privacy_warnings(records: int, plan: Plan, layout: Layout, seeded: bool) -> Iterator[str]:
    if not plan.privacy:
        return
    if seeded:
        yield "the noise follows from --seed, so the model is not private; use it for experiments only"
    if delta_warning(plan.privacy.delta, records):
        yield (
            f"a delta of {plan.privacy.delta:g} allows some of {records:,} records to be exposed outright; "
            f"choose a --dp-delta well below {1 / records:.1g}"
        )
    first_stage = records / (plan.shards * plan.slices)
    needed = FEW_DEVIATIONS * fit_deviation(plan.privacy, layout)
    if fitted_columns(layout) and first_stage < needed:
        yield (
            f"fitting the scales privately takes about {needed:,.0f} records in a slice, and there are "
            f"{first_stage:,.0f}, so inputs may stay unscaled; lower --slices or --shards"
        )
