from pathlib import Path

import click

from poul.cli.output import directory, emit, existing_file, json_option
from poul.cli.passphrase import ask_passphrase, ask_successor_passphrase
from poul.cli.run_options import key_option


@click.command("rotate")
@click.argument("path", metavar="RUN", type=directory)
@click.option("--new-key", type=existing_file, help="From `poul keygen`; by default one is made in the run.")
@key_option
@json_option
def command(path: Path, new_key: Path | None, key: Path | None, as_json: bool) -> None:
    """Change a run's signing key. The old key and the new both sign the change."""
    from poul.run import Run

    run = Run.open(path, key=key, passphrase=ask_passphrase)
    status = run.rotate(new_key, passphrase=ask_successor_passphrase)
    summary = [
        f"The log is now signed by {status.key}.",
        "An auditor who pinned an earlier key need change nothing.",
    ]
    emit(as_json, {"key": status.key, "head": status.head}, summary)
