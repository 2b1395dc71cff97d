"""What the auditor's commands share."""

from pathlib import Path

import click

from poul.cli.output import existing_file
from poul.cli.run_options import together
from poul.protocol.limits import Limits
from poul.protocol.wording import printable

limit_option = click.option(
    "--limit",
    "limits",
    metavar="NAME=VALUE",
    multiple=True,
    callback=lambda context, option, settings: Limits.parse(settings),
    help="Change a limit; repeatable.",
)
date_options = together(
    click.option(
        "--timestamp-root",
        type=existing_file,
        multiple=True,
        help="Check the log's timestamps against this authority's root certificate; repeatable.",
    ),
    click.option(
        "--witness",
        metavar="KEY",
        multiple=True,
        help="A witness that must have cosigned the log: its .vkey file, or that file's line; repeatable.",
    ),
    click.option(
        "--cosignatures",
        metavar="URL|PATH",
        multiple=True,
        help="The witness's URL, its folder, or a file from it. By default, the folder of its key's file.",
    ),
)


def write_keeping_earlier(path: Path, data: bytes) -> Path | None:
    from poul.support.documents import write_document

    if kept := write_document(path, data):
        click.echo(printable(f"The earlier {path} is kept as {kept}."), err=True)
    return kept
