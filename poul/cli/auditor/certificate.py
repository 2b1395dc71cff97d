import sys
from pathlib import Path

import click

from poul.cli.output import emit, existing_file, existing_path, json_option
from poul.protocol.errors import Invalid


@click.command()
@click.argument("file", type=existing_file)
@click.option("--key", metavar="KEY", help="The auditor's public key: a .pub file, or 64 hexadecimal digits.")
@click.option("--log", type=existing_path, help="Check that this log continues the certified head.")
@click.option("--model", type=existing_path, help="Check that this is the certified model.")
@json_option
def command(file: Path, key: str | None, log: Path | None, model: Path | None, as_json: bool) -> None:
    """Check a certificate that `poul verify --sign` wrote. It needs no evidence.

    Exits with 1 if the certificate does not hold, and otherwise with the code of the verdict in it.
    """
    import msgspec

    from verifier.reporting.certificate import certified_lines, check_certificate
    from verifier.result import EXIT_CODES

    try:
        certified = check_certificate(file, key=key, log=log, model=model)
    except Invalid as error:
        emit(as_json, {"valid": False, "reason": str(error)}, [f"The certificate does not hold: {error}."])
        sys.exit(EXIT_CODES["reject"])
    statement = certified.statement
    emit(
        as_json,
        {"valid": True, "key": certified.key, "signer_pinned": key is not None}
        | msgspec.structs.asdict(statement),
        certified_lines(certified, key is not None, log is not None, model is not None),
    )
    sys.exit(EXIT_CODES[statement.verdict])
