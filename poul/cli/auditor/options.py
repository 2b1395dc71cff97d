"""What the auditor's commands share."""

from pathlib import Path

import click

from poul.cli.output import printable
from poul.protocol.limits import Limits

limit_option = click.option(
    "--limit",
    "limits",
    metavar="NAME=VALUE",
    multiple=True,
    callback=lambda context, option, settings: Limits.parse(settings),
    help="Change a limit; repeatable.",
)


def write(path: Path, data: bytes) -> Path | None:
    from poul.support.documents import write_document

    if kept := write_document(path, data):
        click.echo(printable(f"The earlier {path} is kept as {kept}."), err=True)
    return kept
