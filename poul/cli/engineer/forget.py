from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from poul.cli.output import directory, json_option
from poul.cli.people_options import name_options, open_target, pop_names, target_options
from poul.cli.progress import progress_bar
from poul.cli.run_options import base_option, compute_options, key_option, outcome_lines, report, report_runs
from poul.protocol.wording import SHOWN, counted, listing

if TYPE_CHECKING:
    from poul.trainer.outcome import Outcome

YOURS_TO_ERASE = "Your source file, backups, exports and deployed copies of the old model are yours to erase."


@click.command("forget")
@target_options
@name_options
@click.option(
    "--ignore-unknown", is_flag=True, help="Go on if no run has a name, and keep it out from now on."
)
@click.option("--received", metavar="YYYY-MM-DD", help="When the request came.", show_default="today")
@click.option(
    "--ticket", default="", help="Your own reference; private, and kept while the request is pending."
)
@click.option("--receipts", type=directory, default="receipts", help="Where receipts go, outside the run.")
@click.option("--defer", is_flag=True, help="Log the request and issue the receipt, but retrain later.")
@click.option("--dry-run", is_flag=True, help="Show the matched records and the cost; log nothing.")
@compute_options
@key_option
@base_option
@json_option
def command(
    path: Path | None,
    register: Path | None,
    key: Path | None,
    base: str | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Remove people or records from a run, and from the other runs of its register.

    With nobody named, honour the pending requests.
    """
    target, has_list = (
        open_target(path, register, key, base=base),
        options["owner_lists"] or options["id_lists"],
    )
    names, is_trial = pop_names(options, target), options["dry_run"]
    if has_list and not any(names.values()):  # a job's list may be empty, and still come with its ticket
        options |= {"ticket": "", "received": None}
    with progress_bar("Retraining") as progress:
        result = target.forget(**names, progress=progress, **options)
    if isinstance(result, dict):
        lines = {
            run: [*_matched(outcome), *(_cost(outcome) if is_trial else outcome_lines(outcome, run))]
            for run, outcome in result.items()
        }
        report_runs(as_json, result, lines, () if is_trial else _duties(list(result.values())))
    elif is_trial:
        report(
            as_json,
            result,
            _matched(result),
            [*_cost(result), *_others(result, "would reach")],
            standing=False,
        )
    else:
        report(as_json, result, _matched(result), [*_others(result, "reached"), *_duties([result])])


def _matched(outcome: "Outcome") -> Iterator[str]:
    for match in outcome.matched[:SHOWN]:
        who = f"id {listing(match.ids)}" if match.ids else f"owner {match.owner!r}"
        shards = f"shard {match.shard}" if len(match.shards) == 1 else counted(len(match.shards), "shard")
        yield f"Matched {who}: {counted(match.records, 'record')} in {shards}, from slice {match.slices[0]}."
    if len(outcome.matched) > SHOWN:
        records = sum(match.records for match in outcome.matched)
        yield f"In all, {counted(records, 'record')} in {counted(len(outcome.matched), 'request')}."


def _cost(outcome: "Outcome") -> list[str]:
    steps = f"{outcome.owed_steps:,} of {counted(outcome.live_steps, 'live step')}"
    return [f"It would retrain {steps}. Nothing was logged."]


def _others(outcome: "Outcome", verb: str) -> list[str]:
    return [f"It also {verb} {run}." for run in outcome.other_runs]


def _duties(outcomes: list["Outcome"]) -> Iterator[str]:
    receipts = [path for outcome in outcomes for path in outcome.receipts]
    if len(receipts) == 1:
        yield f"Receipt: {receipts[0]}. Hand it to the person, then delete it."
    elif receipts:
        yield f"{len(receipts):,} receipts are in {receipts[0].parent}."
        yield "Hand each to the person that it names, then delete it."
    if any(outcome.matched or outcome.steps for outcome in outcomes):
        yield YOURS_TO_ERASE
