import dataclasses
from pathlib import Path

import click

from poul.cli.output import directory, emit, json_option, warn
from poul.cli.passphrase import ask_passphrase
from poul.cli.people_options import register_option
from poul.cli.run_options import key_option


@click.command("retire")
@click.argument("path", metavar="RUN", type=directory)
@click.option("--abandon", is_flag=True, help="Go on although no run takes over, or the key is lost.")
@register_option("If RUN was deleted: the register that waits for it. RUN may then be its origin.")
@key_option
@json_option
def command(path: Path, abandon: bool, register: Path | None, key: Path | None, as_json: bool) -> None:
    """Close a run that was superseded, or a trial that is given up, and erase its model and records."""
    from poul.store.writer import Access
    from poul.trainer.operations.retire import retire

    done = retire(Access(path, key, ask_passphrase, register), abandon)
    warn(done.warnings)
    lines = [f"{path} is retired, and takes no more requests."]
    lines += [f"{successor} answers for its receipts." for successor in done.successors]
    lines += [f"Change every job and service that names {path}."] if done.successors else []
    emit(as_json, dataclasses.asdict(done), lines)
