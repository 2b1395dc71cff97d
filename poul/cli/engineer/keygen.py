from pathlib import Path

import click

from poul.cli.output import emit, json_option, new_file
from poul.cli.passphrase import VARIABLE, ask_new_passphrase
from poul.support.keys import public_path, write_key_pair


@click.command()
@click.argument("file", type=new_file, required=False)
@click.option("--out", type=new_file, help="The same as FILE.")
@click.option(
    "--passphrase", "encrypt", is_flag=True, help=f"Ask for a passphrase, unless {VARIABLE} is set."
)
@json_option
def command(file: Path | None, out: Path | None, encrypt: bool, as_json: bool) -> None:
    """Make a signing key: FILE, which stays secret, and FILE.pub, which you give to others.

    The key is encrypted when --passphrase is given or POUL_PASSPHRASE is set.
    """
    path = file or out
    if path is None or (file and out):
        raise click.UsageError("name one key file, as in `poul keygen trainer.key`")
    passphrase = ask_new_passphrase(required=encrypt)
    key = write_key_pair(path, passphrase).hex()
    emit(
        as_json,
        {"key": key, "private": path, "public": public_path(path), "encrypted": bool(passphrase)},
        [
            f"Private key: {path} ({'with' if passphrase else 'without'} a passphrase). Keep it secret.",
            f"Public key:  {public_path(path)}. Others check your signatures with --key, and this file or",
            f"             {key}",
        ],
    )
