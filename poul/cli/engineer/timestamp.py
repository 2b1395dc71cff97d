from pathlib import Path

import click

from poul.cli.output import directory, emit, json_option
from poul.cli.run_options import timestamp_option, timestamp_root_option


@click.command("timestamp")
@click.argument("path", metavar="RUN", type=directory)
@timestamp_option
@timestamp_root_option
@click.option("--off", is_flag=True, help="Ask for no more timestamps. Those that the run has stay valid.")
@json_option
def command(
    path: Path, timestamp_url: str | None, timestamp_root: Path | None, off: bool, as_json: bool
) -> None:
    """Get an RFC 3161 timestamp for a run's newest head now. It dates every entry so far.

    With --timestamp-url, the run uses that authority from now on.
    """
    from poul.run import Run
    from poul.store import timestamps

    run = Run.open(path)
    if off and (timestamp_url or timestamp_root):
        raise click.UsageError("give --off alone, without --timestamp-url or --timestamp-root")
    if off:
        timestamps.switch_off(path)
    if timestamp_url:
        timestamps.remember_authority(path, timestamp_url)
    if timestamp_root:
        timestamps.remember_root(path, timestamp_root)
    status = run.status() if off else run.timestamp(timestamp_url)
    said = "The run asks for no more timestamps." if off else f"Stamped by {status.timestamp_url}."
    keys = ("timestamp_url", "unstamped_entries", "head")
    emit(as_json, {key: getattr(status, key) for key in keys}, [said])
