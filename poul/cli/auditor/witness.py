import dataclasses
import os
import sys
import threading
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from poul.cli.auditor.options import limit_option
from poul.cli.output import directory, emit, existing_file, json_option, warn
from poul.cli.passphrase import ask_passphrase
from poul.protocol.errors import InputError
from poul.protocol.limits import Limits
from poul.support import web

if TYPE_CHECKING:
    from poul.witness.following import Follower, Observation


@click.command()
@click.argument("logs", metavar="LOG...", nargs=-1, required=True)
@click.option("--state", type=directory, required=True, help="The witness's own folder; made if it is new.")
@click.option("--key", "keys", metavar="KEY", multiple=True, help="A company's public key; repeatable.")
@click.option("--name", help="The witness's name, such as audit.example/witness. Give it the first time.")
@click.option("--sign", type=existing_file, help="Cosign with this key; by default one is made in --state.")
@click.option("--interval", type=click.FloatRange(0.1, 86_400), default=60, help="Seconds between two looks.")
@click.option("--once", is_flag=True, help="Look once and stop, as for cron.")
@click.option(
    "--port", type=click.IntRange(0, 65_535), help="Also serve the cosignatures; 0 is any free port."
)
@click.option("--host", default=web.LOOPBACK, help="The address to listen on.")
@limit_option
@json_option
def command(
    logs: tuple[str, ...],
    state: Path,
    keys: tuple[str, ...],
    name: str | None,
    sign: Path | None,
    interval: float,
    once: bool,
    port: int | None,
    host: str,
    limits: Limits,
    as_json: bool,
) -> None:
    """Follow logs, cosign each head that continues the last, and keep the proof of any fork.

    LOG is the URL or the path of a log.bin, or a run's directory. A log that is not public gets the access
    token in POUL_LOG_TOKEN. With --once, the exit code is 1 for a fork, and 3 if a log could not be followed.
    """
    from poul.support.fetching import is_http
    from poul.support.keys import load_private_key, load_public_key
    from poul.witness.folder import open_folder
    from poul.witness.following import Follower
    from poul.witness.source import LogSource

    if once and port is not None:
        raise click.UsageError("--once stops at once, so it cannot serve on a --port")
    if port is not None:
        web.require_service_extra("witness")
    sources = [LogSource(log, limits, os.environ.get(web.LOG_TOKEN_VARIABLE, "").strip()) for log in logs]
    for source in sources:
        if not Path(source.name).is_file() and not is_http(source.location):
            raise InputError(f"there is no file {source.name}; give a log.bin, a run, or a URL with https://")
    pinned, signer = (
        list(map(load_public_key, keys)),
        load_private_key(sign, ask_passphrase) if sign else None,
    )
    with open_folder(state, name, signer) as folder:
        if not keys and any(source.name not in folder.origins() for source in sources):
            warn(["no --key was given, so this follows whichever log it finds there first"])
        follower = Follower(folder, sources, pinned)
        if once:
            sys.exit(_look_once(follower, as_json))
        _follow(follower, interval, host, port, as_json)


def _look_once(follower: "Follower", as_json: bool) -> int:
    looks, key = follower.look(), str(follower.folder.key)
    lines = [f"Witness {key}", *(look.describe() for look in looks)]
    emit(as_json, {"key": key, "logs": list(map(dataclasses.asdict, looks))}, lines)
    return 1 if any(look.fork for look in looks) else 3 if any(look.problem for look in looks) else 0


def _follow(follower: "Follower", interval: float, host: str, port: int | None, as_json: bool) -> None:
    def say(look: "Observation") -> None:
        emit(as_json, dataclasses.asdict(look), [look.describe()])

    listener, key = None if port is None else web.listen(host, port), str(follower.folder.key)
    url = web.url_of(listener) if listener else None
    listening = [f"Listening on {url}"] if url else []
    emit(as_json, {"key": key, "url": url}, [f"Witness {key}", *listening])
    follow = partial(follower.follow, interval, say)
    if listener is None:
        return follow(threading.Event())
    from poul.support.connections import run_server
    from poul.witness.routes import witness_app

    run_server(witness_app(follower, follow), listener)
