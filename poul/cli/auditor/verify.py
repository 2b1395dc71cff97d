import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from poul.cli.data_options import file_options
from poul.cli.output import emit, existing_file, existing_path, json_option, new_file, warn
from poul.cli.passphrase import ask_passphrase
from poul.cli.progress import progress_bar
from poul.protocol.errors import InputError
from poul.protocol.limits import Limits

if TYPE_CHECKING:
    from poul.data import Options
    from poul.protocol.hashing import Bytes
    from poul.protocol.log.signing import SigningKey
    from verifier import Result


@click.command()
@click.argument("log", type=existing_path)
@click.option("--key", metavar="KEY", help="The trainer's public key: a .pub file, or 64 hexadecimal digits.")
@click.option("--since", type=existing_file, help="An earlier head, which the log must continue.")
@click.option(
    "--receipt",
    "receipts",
    type=existing_file,
    multiple=True,
    help="A receipt whose request must have been honoured; repeatable.",
)
@click.option("--nonce", help="The nonce that you gave after the seal.")
@click.option("--model", type=existing_file, help="The model to check, if not the one beside the log.")
@click.option("--log-only", is_flag=True, help="Check signatures, history and batches, with no evidence.")
@click.option(
    "--sample", metavar="N|P%", help="Replay this many segments at random, and the largest updates."
)
@click.option("--steps", metavar="SHARD:SLICE:A-B", multiple=True, help="Replay these steps; repeatable.")
@click.option("--challenge", type=existing_file, help="Your challenge, which LOG must answer.")
@click.option("--tolerance", type=float, help="For native runs: the error allowed, as a share of the update.")
@click.option(
    "--base",
    metavar="FILE|DIGEST",
    multiple=True,
    help="Accept a pretrained base: its safetensors file, or its digest; repeatable.",
)
@click.option("--device", default="cpu", help="Where to replay: cpu, cuda or cuda:N.")
@click.option(
    "--reference", is_flag=True, help="Replay without compiled kernels: slower, with less to trust."
)
@click.option("--workers", type=click.IntRange(min=1), default=1, help="Processes that replay.")
@click.option("--scheduler", metavar="ADDRESS", help="Replay on this Dask cluster.")
@click.option("--limit", "limits", metavar="NAME=VALUE", multiple=True, help="Change a limit; repeatable.")
@click.option("--html", type=new_file, help="Write a report as one HTML page.")
@click.option("--sign", type=existing_file, help="Your private key, for --certificate.")
@click.option("--certificate", type=new_file, help="Write the verdict as a signed statement.")
@click.option(
    "--absent", type=existing_path, help="Reject if rows of this file remain. The next options read it."
)
@file_options
@json_option
def command(
    log: Path,
    limits: tuple[str, ...],
    html: Path | None,
    sign: Path | None,
    certificate: Path | None,
    absent: Path | None,
    options: "Options",
    as_json: bool,
    **choices: Any,
) -> None:
    """Check that the released model was trained on the remaining records alone.

    LOG is a log.bin, a run's directory or an exported ZIP. The exit code is 0 for accept or consistent,
    1 for reject, and 3 for inconclusive.
    """
    from poul.support.documents import check_target
    from poul.support.keys import load_private_key
    from verifier import verify
    from verifier.reporting.text import verdict_lines

    if (sign is None) != (certificate is None):
        raise click.UsageError("--sign and --certificate go together")
    for target in filter(None, (html, certificate)):
        check_target(target)
    signer = load_private_key(sign, ask_passphrase) if sign else None
    with progress_bar("Replaying") as progress:
        rows = (lambda schema: _rows(absent, schema, options)) if absent else None
        result = verify(log, absent=rows, limits=Limits.parse(limits), progress=progress, **choices)
    emit(as_json, result.to_json(), verdict_lines(result))
    _write_documents(result, html, signer, certificate)
    sys.exit(result.exit_code)


def _rows(path: Path, schema: bytes, options: "Options") -> "Bytes":
    from poul.data import Schema, read_as

    records = read_as(path, Schema.from_bytes(schema), options, ids="any")
    warn(records.warnings)
    return records.rows()


def _write_documents(
    result: "Result", html: Path | None, signer: "SigningKey | None", certificate: Path | None
) -> None:
    if html:
        from verifier.reporting.html import write_report

        write_report(result, html)
    if signer and certificate:
        from verifier.reporting.certificate import write_certificate

        try:
            write_certificate(result, signer, certificate)
        except InputError as error:
            warn([f"no certificate was written: {error}"])
