import logging
import os
import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from poul.cli.output import directory, existing_file, warn
from poul.cli.passphrase import VARIABLE, ask_passphrase
from poul.cli.run_options import (
    Command,
    compute_options,
    key_option,
    similar_option,
    timestamp_option,
    timestamp_root_option,
)
from poul.protocol.wording import printable
from poul.support import web

UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86_400}


def _seconds(_: click.Context, __: click.Parameter, text: str) -> float:
    match = re.fullmatch(r"([0-9]{1,5}(?:\.[0-9]+)?) ?([smhd])", text.strip().lower())
    if not match or not float(match[1]):
        raise click.BadParameter(f"{text!r} is not a span of time like 90s, 30m, 6h or 7d")
    return float(match[1]) * UNITS[match[2]]


def _span(name: str, default: str, text: str) -> Callable[[Command], Command]:
    return click.option(name, default=default, metavar="SPAN", callback=_seconds, help=text)


class _Passphrase:
    """Asked for at the start if a key needs it. Later, nobody is there to answer."""

    def __init__(self) -> None:
        self.may_ask, self._text = True, os.environ.get(VARIABLE, "")

    def __call__(self) -> str:
        if self.may_ask and not self._text:
            self._text = ask_passphrase()
        return self._text


class _Lines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        when = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(record.created))
        return f"{when} {record.levelname.lower()} {printable(record.getMessage())}"


@click.command("serve")
@click.argument("runs", metavar="[RUN]...", type=directory, nargs=-1)
@click.option("--register", type=directory, help="Follow all its runs, as they come and go.")
@click.option("--port", type=click.IntRange(0, 65_535), default=8080, help="0 takes any that is free.")
@click.option("--host", default=web.LOOPBACK, help="The address to listen on.")
@click.option("--url", help="Where clients reach the service, if that is through a proxy.")
@click.option("--state", type=directory, default="service", help="For ids, receipts and certificates.")
@_span("--every", "24h", "The time between two retrainings.")
@_span("--margin", "7d", "Retrain early once a deadline is this near.")
@click.option("--after-release", metavar="COMMAND", help="A shell command, given POUL_RUN and POUL_MODEL.")
@_span("--command-timeout", "1h", "End that command after this long.")
@_span("--keep-receipts", "30d", "Erase a receipt that nobody has collected after this long.")
@click.option("--callback-host", "callback_hosts", metavar="HOST[:PORT]", multiple=True, help="Repeatable.")
@click.option("--fides-url", metavar="URL", help="Where to tell Fides that a halted request may go on.")
@click.option(
    "--identity",
    "kinds",
    metavar="TYPE[=COLUMN]",
    multiple=True,
    help="This type of identity names the owners, or the aliases in COLUMN; repeatable.",
)
@click.option(
    "--skip-identity",
    "skipped",
    metavar="TYPE",
    multiple=True,
    help="No run holds this type, so a request is completed without it; repeatable.",
)
@click.option(
    "--owner-format",
    type=click.Choice(["raw", "sha256", "sha1", "md5"]),
    default="raw",
    help="If the runs' owners are hashes, in lower-case hexadecimal.",
)
@similar_option
@click.option("--signing-key", type=existing_file, help="An RSA or ECDSA key that signs the answers.")
@click.option("--signing-certificate", type=existing_file, help="That key's X.509 certificate.")
@click.option("--controller-id", default="controller", help="What OpenDSR answers call the client.")
@click.option("--rate", type=click.FloatRange(min=0, min_open=True), default=1000, help="Calls a second.")
@timestamp_option
@timestamp_root_option
@compute_options
@key_option
def command(host: str, port: int, url: str | None, **options: Any) -> None:
    """Take erasure requests over HTTP, and retrain for many at once.

    Clients need the access token in POUL_TOKEN. With a RUN, it follows the other runs of its register too.
    """
    web.require_service_extra("serve")
    from poul.service.errors import log
    from poul.service.identities import Identities
    from poul.service.service import Service
    from poul.service.settings import TOKEN_VARIABLE, Settings
    from poul.service.web.app import application
    from poul.support.connections import run_server

    if not options["runs"] and not options["register"] and (named := os.environ.get("POUL_REGISTER")):
        options["register"] = Path(named)
    compute: Any = {name: options.pop(name) for name in ("workers", "threads", "device", "scheduler")}
    passphrase = _Passphrase()
    with web.listen(host, port) as listener:
        settings = Settings(
            token=os.environ.get(TOKEN_VARIABLE, "").strip(),
            log_token=os.environ.get(web.LOG_TOKEN_VARIABLE, "").strip(),
            url=url or web.url_of(listener),
            identities=Identities.parse(
                *(options.pop(name) for name in ("kinds", "skipped", "owner_format"))
            ),
            similar=options.pop("similar_names"),
            passphrase=passphrase,
            compute=compute,
            **options,
        )
        service = Service(settings)
        passphrase.may_ask = False
        warn(service.warnings())
        if host not in (web.LOOPBACK, "localhost", "::1") and not settings.url.startswith("https:"):
            warn(["the access token and names travel in the clear; put a TLS proxy in front, and give --url"])
        handler = logging.StreamHandler()
        handler.setFormatter(_Lines())
        log.addHandler(handler)
        log.setLevel(logging.INFO)
        names = sorted(run.name for run in service.runs.values())
        click.echo(f"Serving {', '.join(names)} at {web.url_of(listener)}")
        run_server(application(service), listener)
