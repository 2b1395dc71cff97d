import dataclasses
import sys
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from poul.cli.auditor.options import date_options, limit_option
from poul.cli.data_options import data_source, file_options
from poul.cli.output import emit, existing_file, existing_path, json_option, warn
from poul.protocol.limits import Limits
from poul.support.fetching import without_password

if TYPE_CHECKING:
    from poul.data import Options
    from poul.protocol.hashing import Bytes

AS_TOKENS = (
    "Your texts were compared as the model saw them: the first {:,} tokens of each. What follows those, and "
    "what the tokenizer drops, such as letter case in some models, was not compared."
)


def _announce(address: str) -> None:
    click.echo(f"Fetching from {without_password(address)}, without sending the receipt or a name.", err=True)


@click.command()
@click.argument("file", type=existing_file)
@click.option("--log", type=existing_path, help="The company's newest log.bin, in place of its site.")
@click.option("--offline", is_flag=True, help="Fetch nothing from the site that the receipt names.")
@click.option(
    "--auditor", metavar="URL", help="The address of the auditor's page, for their newest certificate."
)
@click.option("--certificate", type=existing_file, help="An auditor's certificate, as a file.")
@click.option("--auditor-key", metavar="KEY", help="The auditor's public key.")
@click.option("--link", metavar="URL", help="Check nothing, and print a link to this page with the receipt.")
@click.option("--data", type=data_source, help="Your own rows, with a header: does the receipt cover them?")
@click.option(
    "--name", "names", multiple=True, help="Your name or address: is the receipt yours? Repeatable."
)
@click.option("--key", metavar="KEY", help="The trainer's public key: a .pub file, or 64 hexadecimal digits.")
@click.option("--base", metavar="MODEL", help="For texts: the pretrained model, by its name or its folder.")
@date_options
@limit_option
@file_options
@json_option
def command(
    file: Path,
    log: Path | None,
    offline: bool,
    auditor: str | None,
    certificate: Path | None,
    auditor_key: str | None,
    link: str | None,
    data: Path | str | None,
    names: tuple[str, ...],
    key: str | None,
    base: str | None,
    limits: Limits,
    options: "Options",
    as_json: bool,
    **proofs: Any,
) -> None:
    """Check your receipt: are you out of the model, and has an auditor confirmed it?

    Without --log, it fetches a few small proofs from the site that the receipt names.
    Exits with 1 if something does not hold, and with 3 if it is pending or cannot be told. Otherwise it exits
    with 0, also where something was not checked: only a first line of "Out, and confirmed" says yes.
    """
    from poul.data import Schema, read_as
    from poul.support.documents import read_receipt
    from poul.support.keys import load_public_key
    from verifier.reporting.page import receipt_link
    from verifier.reporting.receipt import check_receipt, with_names
    from verifier.reporting.receipt_text import receipt_lines
    from verifier.reporting.vouching import Auditor

    if link is not None:
        url = receipt_link(link, read_receipt(file, limits))
        return emit(as_json, {"link": url}, [url])
    if auditor is not None and (offline or auditor_key is None):
        raise click.UsageError("--auditor needs --auditor-key, and cannot go with --offline")
    known = Auditor(None if auditor_key is None else load_public_key(auditor_key), auditor, certificate)
    caveats, owners = [], list[str]()

    def own_rows(stored: bytes) -> "Bytes":
        assert data
        schema = Schema.from_bytes(stored)
        records = read_as(data, schema, dataclasses.replace(options, base=base), ids="any")
        if schema.tokens:
            caveats.append(AS_TOKENS.format(schema.layout.fields[0].shape[0]))
            warn(records.warnings)
        for chunk in records.chunks() if records.has_owners else ():
            owners.extend(name for column in (chunk.owners, *chunk.further_owners) for name in column if name)
        return records.rows()

    check = check_receipt(
        file,
        log=log,
        rows=own_rows if data else None,
        names=names,
        key=key,
        auditor=known,
        announce=None if offline else cache(_announce),
        limits=limits,
        **proofs,
    )
    if check.owner is not None and not names:
        check = with_names(check, owners)
    facts = check.to_json() | ({"caveats": caveats} if caveats else {})
    emit(as_json, facts, [*receipt_lines(check), *caveats])
    sys.exit(check.standing.exit_code)
