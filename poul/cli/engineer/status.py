import dataclasses
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click

from poul.cli import USAGE_ERROR
from poul.cli.output import emit, json_option, warn
from poul.cli.people_options import open_target, target_options
from poul.protocol.wording import counted

if TYPE_CHECKING:
    from poul.trainer.operations.status import RegisterStatus, Status

LISTED = 20


@click.command("status")
@target_options
@click.option("--check", is_flag=True, help="Read every file, and list what is damaged; exit 2 if any is.")
@json_option
def command(path: Path | None, register: Path | None, check: bool, as_json: bool) -> None:
    """Show pending requests and their deadlines, what honouring them costs, disk use and stale exports."""
    from poul.trainer.operations.status import Status

    status = open_target(path, register).status(check=check)
    if isinstance(status, Status):
        warn(status.warnings)
        emit(as_json, dataclasses.asdict(status), _summary(status, path or Path()))
        is_damaged = bool(status.damage)
    else:
        warn(
            [*status.faults, *(f"{run}: {text}" for run, own in status.runs.items() for text in own.warnings)]
        )
        emit(as_json, dataclasses.asdict(status), _register_summary(status))
        is_damaged = any(own.damage for own in status.runs.values()) or (check and bool(status.faults))
    if is_damaged:
        sys.exit(USAGE_ERROR)


def _register_summary(status: "RegisterStatus") -> Iterator[str]:
    yield f"{counted(len(status.runs), 'run')}; {counted(status.people, 'request')} in the register."
    for run, own in status.runs.items():
        yield from (f"{run}:", *(f"  {line}" for line in _summary(own, Path(run))))
    yield from (
        f"{place}: not there. If it comes back, it catches up before it signs." for place in status.missing
    )


def _summary(status: "Status", path: Path) -> Iterator[str]:
    from rich.filesize import decimal

    released = f"last released on {status.released}" if status.released else "not yet released"
    yield f"{counted(status.records, 'record')}; {counted(status.requests, 'request')} so far; {released}."
    if status.revisions or status.returns:
        returns = counted(status.returns, "person", "people")
        yield f"{counted(status.revisions, 'revision')}; {returns} taken back."
    if status.copy_of:
        yield (
            f"This is a second copy of {status.copy_of}. It signs nothing, unless `poul restore {path}` "
            "makes it live."
        )
    if status.register_is_missing:
        yield f"Its register {status.register} is missing, so a rollback to a backup would go unnoticed."
    if status.busy:
        yield "A command is writing to the run now."
    yield f"Pending: {counted(len(status.pending), 'request')}."
    for request in status.pending[:LISTED]:
        ticket = f", ticket {request.ticket}" if request.ticket else ""
        due = f"OVERDUE since {request.due}" if request.overdue else f"due {request.due}"
        age = f"received {request.received}, {counted(request.age_days, 'day')} ago"
        yield f"  entry {request.entry}{ticket}: {counted(request.records, 'record')}, {age}, {due}"
    if len(status.pending) > LISTED:
        yield f"  and {len(status.pending) - LISTED:,} that are due later"
    if status.awaits_nonce:
        yield f"It waits for the auditor's nonce: `poul record --out {path} --resume --nonce TEXT`."
    elif status.owes_release:
        cost = f"{counted(status.owed_stages, 'stage')}, {status.owed_steps:,} of {status.live_steps:,}"
        yield f"The next release takes {cost} live steps: `poul forget {path}`."
    yield from _timestamps(status, path)
    yield "Disk: " + ", ".join(f"{part} {decimal(size)}" for part, size in status.disk_bytes.items()) + "."
    for export in status.stale_exports:
        where = "" if export.exists else " (no longer at that path)"
        advice = ": delete it, and have its copies deleted" if export.may_hold_askers else ""
        yield f"The export {export.path}{where} of {export.date} still holds {export.holdings}{advice}."
    if status.damage is not None:
        yield f"Checked every file: {len(status.damage):,} damaged."
        yield from (f"  {damage.describe()}." for damage in status.damage[:LISTED])


def _timestamps(status: "Status", path: Path) -> Iterator[str]:
    waiting = counted(status.unstamped_entries or 0, "entry", "entries")
    if status.timestamp_url and status.unstamped_entries:
        yield f"Waiting for a timestamp from {status.timestamp_url}: {waiting}. Run `poul timestamp {path}`."
    elif status.timestamp_url:
        yield f"Every entry has a timestamp. The authority is {status.timestamp_url}."
    elif status.unstamped_entries:
        yield f"Without a timestamp: {waiting}, since the run no longer has a --timestamp-url."
