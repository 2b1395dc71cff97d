from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from poul.cli.data_options import data_source, run_and_records, snapshot_options
from poul.cli.output import directory, json_option
from poul.cli.progress import progress_bar
from poul.cli.run_options import base_option, compute_options, key_option, report, similar_option

if TYPE_CHECKING:
    from poul.data import Options


@click.command("sync")
@click.argument("path", metavar="RUN", type=directory)
@click.argument("data", type=data_source)
@snapshot_options
@click.option("--dry-run", is_flag=True, help="Show what would change; log nothing.")
@click.option("--confirm-removal", is_flag=True, help="Go on although most of the run's records would go.")
@similar_option
@compute_options
@key_option
@base_option
@json_option
def command(
    path: Path,
    data: Path | str,
    options: "Options",
    key: Path | None,
    base: str | None,
    as_json: bool,
    **flags: Any,
) -> None:
    """Make a run hold what DATA, the whole table, holds now.

    New, changed, gone and expired records make one revision and one retraining, which also honours the
    pending requests. People who asked to be forgotten are left out.
    """
    run, records = run_and_records(path, data, options, key, base)
    with progress_bar("Training") as progress:
        outcome = run.sync(records, progress=progress, **flags)
    counts = (
        f"{outcome.added:,} added, {outcome.changed:,} changed, {outcome.removed:,} removed, "
        f"{outcome.kept_out:,} kept out"
    )
    if flags["dry_run"]:
        report(as_json, outcome, [f"It would be {counts}. Nothing was logged."], standing=False)
    else:
        report(as_json, outcome, [f"Records: {counts}."])
