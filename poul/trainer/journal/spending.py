"""What a private run has spent, and what its owner should know before sealing one."""

from poul.protocol.accounting import Budget, budget, fit_deviation, fitted_columns
from poul.protocol.layout import Layout
from poul.protocol.plan import Plan
from poul.trainer.journal.ledger import Ledger

FEW_DEVIATIONS = 10  # a count of fewer is easily lost in the fit's noise


def spent(ledger: Ledger) -> Budget | None:
    state = ledger.state
    if not ledger.plan.privacy or not state.released:
        return None
    live = [state.spent[stage.key] for stages in state.released.stages for stage in stages.values()]
    return budget(ledger.plan, ledger.schema().layout, state.spent.values(), live)


def privacy_warnings(records: int, plan: Plan, layout: Layout, seeded: bool) -> list[str]:
    if not plan.privacy:
        return []
    warnings = []
    if seeded:
        warnings.append(
            "the noise follows from --seed, so the model is not private; use it for experiments only"
        )
    if plan.privacy.delta * records >= 1:
        warnings.append(
            f"a delta of {plan.privacy.delta:g} allows some of {records:,} records to be exposed outright; "
            f"choose a --dp-delta well below {1 / records:.1g}"
        )
    first_stage, needed = (
        records / (plan.shards * plan.slices),
        FEW_DEVIATIONS * fit_deviation(plan.privacy, layout),
    )
    if fitted_columns(layout) and first_stage < needed:
        warnings.append(
            f"fitting the scales privately takes about {needed:,.0f} records in a slice, and there are "
            f"{first_stage:,.0f}, so inputs may stay unscaled; lower --slices or --shards"
        )
    return warnings
