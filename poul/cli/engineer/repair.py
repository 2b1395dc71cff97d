from pathlib import Path
from typing import Any

import click

from poul.cli.output import directory, json_option
from poul.cli.passphrase import ask_passphrase
from poul.cli.progress import progress_bar
from poul.cli.run_options import base_option, compute_options, key_option, report


@click.command("repair")
@click.argument("path", metavar="RUN", type=directory)
@click.option(
    "--accept-losses",
    is_flag=True,
    help="Withdraw lost records by a revision, and go on without a lost list of who asked.",
)
@compute_options
@key_option
@base_option
@json_option
def command(path: Path, key: Path | None, base: str | None, as_json: bool, **options: Any) -> None:
    """Read every file of a run, and recompute whatever is missing or damaged.

    It also honours pending requests. For a file that cannot be recomputed, it says what to do.
    """
    from poul.run import Run

    with progress_bar("Retraining") as progress:
        outcome = Run.open(path, key=key, passphrase=ask_passphrase, base=base).repair(
            progress=progress, **options
        )
    report(as_json, outcome, after=[f"{path} is whole."], standing=bool(outcome.steps))
