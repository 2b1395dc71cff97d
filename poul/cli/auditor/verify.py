import re
import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from poul.cli.auditor.options import date_options, limit_option, write_keeping_earlier
from poul.cli.data_options import data_source, file_options
from poul.cli.output import emit, existing_file, existing_path, json_option, new_file, warn
from poul.cli.passphrase import ask_passphrase
from poul.cli.progress import progress_bar
from poul.protocol.errors import InputError

if TYPE_CHECKING:
    from poul.data import Options
    from poul.protocol.hashing import Bytes
    from poul.protocol.log.signing import SigningKey
    from verifier import Result


@click.command()
@click.argument("log", type=existing_path)
@click.option("--key", metavar="KEY", help="The trainer's public key: a .pub file, or 64 hexadecimal digits.")
@click.option(
    "--since", type=existing_file, help="An earlier head or certificate, which the log must continue."
)
@click.option(
    "--auditor-key",
    metavar="KEY",
    help="Take over the replay of a --since certificate that this key signed. By default, that of --sign.",
)
@click.option(
    "--receipt",
    "receipts",
    type=existing_file,
    multiple=True,
    help="A receipt whose request must have been honoured; repeatable.",
)
@click.option("--nonce", help="The nonce that you gave after the seal.")
@click.option("--model", type=existing_path, help="The model in use, or what `poul convert` wrote, to check.")
@click.option("--log-only", is_flag=True, help="Check signatures, history and batches, with no evidence.")
@click.option(
    "--sample", metavar="N|P%", help="Replay this many segments at random, and the largest updates."
)
@click.option("--steps", metavar="SHARD:SLICE:A-B", multiple=True, help="Replay these steps; repeatable.")
@click.option("--challenge", type=existing_file, help="Your challenge, which LOG must answer.")
@click.option("--tolerance", type=float, help="For native runs: the error allowed, as a share of the update.")
@click.option(
    "--base",
    metavar="DIR|FILE|DIGEST",
    multiple=True,
    help="Accept a pretrained base: its directory, hub name, safetensors file or digest; repeatable.",
)
@click.option(
    "--accept",
    metavar="NAME=N",
    multiple=True,
    help="Accept up to N twins, constants or bytes of text that a verdict asked about; repeatable.",
)
@click.option(
    "--deadline",
    metavar="30|1mo",
    help="Hold each request to so many days, or calendar months. By default, that of a --since certificate.",
)
@date_options
@click.option("--device", default="cpu", help="Where to replay: cpu, cuda or cuda:N.")
@click.option(
    "--reference", is_flag=True, help="Replay without compiled kernels: slower, with less to trust."
)
@click.option("--workers", type=click.IntRange(min=1), default=1, help="Processes that replay.")
@click.option(
    "--threads", type=click.IntRange(min=1), help="For each worker. By default trees use all cores."
)
@click.option("--scheduler", metavar="ADDRESS", help="Replay on this Dask cluster.")
@limit_option
@click.option("--html", type=new_file, help="Write a report as one HTML page.")
@click.option("--sign", type=existing_file, help="Your private key, for --certificate.")
@click.option("--certificate", type=new_file, help="Write the verdict as a signed statement.")
@click.option("--certificate-html", type=new_file, help="Also write that as a page to read and print.")
@click.option("--company", metavar="NAME", help="The company's name, for the report and the certificate.")
@click.option("--model-name", metavar="NAME", help="The model's name, likewise.")
@click.option("--auditor", metavar="NAME", help="Your name, likewise.")
@click.option(
    "--absent", type=data_source, help="Reject if rows of this file remain. The next options read it."
)
@file_options
@json_option
def command(
    log: Path,
    html: Path | None,
    sign: Path | None,
    certificate: Path | None,
    certificate_html: Path | None,
    absent: Path | str | None,
    options: "Options",
    as_json: bool,
    **choices: Any,
) -> None:
    """Check that the released model was trained on the remaining records alone.

    LOG is a log.bin, a run's directory or an exported ZIP. The exit code is 0 for accept or consistent,
    1 for reject or a late request, and 3 for inconclusive.
    """
    from poul.protocol.log.signing import public_key
    from poul.support.documents import check_target
    from poul.support.keys import load_private_key
    from verifier import verify
    from verifier.reporting.text import verdict_lines

    if (sign is None) != (certificate is None) or (certificate_html and not certificate):
        raise click.UsageError("--sign and --certificate go together, and --certificate-html needs them")
    targets = list(filter(None, (html, certificate, certificate_html)))
    if len({target.resolve() for target in targets}) < len(targets):
        raise click.UsageError("the report, the certificate and its page each need a file of their own")
    for target in targets:
        check_target(target, anchor=target is certificate)
    signer = load_private_key(sign, ask_passphrase) if sign else None
    own_key = public_key(signer) if signer else None
    choices |= {"accept": _counts(choices["accept"]), "auditor_key": choices["auditor_key"] or own_key}
    with progress_bar("Replaying") as progress:
        rows = (lambda schema: _rows(absent, schema, options, choices["base"])) if absent else None
        result = verify(log, absent=rows, progress=progress, **choices)
    try:
        emit(as_json, result.to_json(), verdict_lines(result))
    finally:  # a reader that wants only the first line must not cost the audit its documents
        report = _write_report(result, html, own_key) if html else None
        if signer and certificate:
            _write_certificate(result, signer, report, certificate, certificate_html)
    sys.exit(result.exit_code)


def _rows(path: Path | str, schema: bytes, options: "Options", bases: tuple[str, ...]) -> "Bytes":
    from poul.data import Schema, read_as
    from verifier.auditor_files import is_digest

    places = [str(Path(b).parent) if Path(b).is_file() else b for b in bases if not is_digest(b)]
    options = replace(options, base=places[0] if places else None)
    records = read_as(path, Schema.from_bytes(schema), options, ids="any")
    warn(records.warnings)
    return records.rows()


def _counts(settings: tuple[str, ...]) -> dict[str, int]:
    matches = [
        re.fullmatch("([a-z]+) *= *([0-9]{1,18}|[0-9]{1,3}(?:,[0-9]{3}){1,5})", s.strip()) for s in settings
    ]
    if not all(matches):
        raise InputError("--accept takes a name and a number, as in twins=2")
    return {match[1]: int(match[2].replace(",", "")) for match in matches if match}


def _write_report(result: "Result", path: Path, signer: bytes | None) -> bytes:
    from verifier.reporting.html import render_report

    page = render_report(result, signer.hex() if signer else None).encode()
    write_keeping_earlier(path, page)
    return page


def _write_certificate(
    result: "Result", signer: "SigningKey", report: bytes | None, path: Path, page: Path | None
) -> None:
    from poul.protocol.log.signing import public_key
    from verifier.reporting.certificate import check_certificate
    from verifier.reporting.html import render_certificate
    from verifier.reporting.statement import certify

    try:
        write_keeping_earlier(path, certify(result, signer, report))
    except InputError as error:
        return warn([f"no certificate was written: {error}"])
    if page:
        write_keeping_earlier(
            page, render_certificate(check_certificate(path, key=public_key(signer).hex())).encode()
        )
