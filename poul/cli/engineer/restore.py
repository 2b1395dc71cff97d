from pathlib import Path
from typing import Any

import click

from poul.cli.output import directory, existing_file, json_option
from poul.cli.passphrase import ask_passphrase
from poul.cli.progress import progress_bar
from poul.cli.run_options import base_option, compute_options, key_option, report


@click.command("restore")
@click.argument("path", metavar="RUN", type=directory)
@click.argument("log", type=existing_file)
@compute_options
@key_option
@base_option
@json_option
def command(path: Path, log: Path, key: Path | None, base: str | None, as_json: bool, **compute: Any) -> None:
    """Bring a restored backup of a run up to its newest LOG.

    A backup still holds whoever was forgotten after it was taken, and writing to it would fork the
    log. This takes over the newer entries, erases those people again, and retrains what is missing.
    """
    from poul.run import Run

    with progress_bar("Retraining") as progress:
        outcome = Run.open(path, key=key, passphrase=ask_passphrase, base=base).restore(
            log, progress=progress, **compute
        )
    report(as_json, outcome, [f"{path} now continues {log}."])
