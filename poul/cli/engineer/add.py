from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from poul.cli.data_options import data_source, file_options, run_and_records
from poul.cli.output import directory, json_option
from poul.cli.progress import progress_bar
from poul.cli.run_options import (
    base_option,
    compute_options,
    forgotten_options,
    key_option,
    report,
)

if TYPE_CHECKING:
    from poul.data import Options


@click.command("add")
@click.argument("path", metavar="RUN", type=directory)
@click.argument("data", type=data_source)
@file_options
@forgotten_options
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
    """Add the records of DATA to a run and train only its last slice again."""
    run, records = run_and_records(path, data, options, key, base)
    with progress_bar("Training") as progress:
        outcome = run.add(records, progress=progress, **flags)
    report(as_json, outcome)
