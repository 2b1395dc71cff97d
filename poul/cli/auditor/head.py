from pathlib import Path

import click

from poul.cli.output import emit, existing_path, json_option, new_file, warn


@click.command()
@click.argument("log", type=existing_path)
@click.option("--out", type=new_file, help="Write the head to this file instead of printing it.")
@json_option
def command(log: Path, out: Path | None, as_json: bool) -> None:
    """Print the latest signed head of LOG (a log.bin, a run or an export).

    Keep it, or publish it: `poul verify --since FILE` later rejects any log that does not continue it.
    """
    from poul.support.documents import write_document
    from verifier.challenge import signed_log

    found = signed_log(log)
    head = found.head
    if found.torn_bytes:
        warn([f"{found.torn_bytes:,} bytes after this head are not signed"])
    if out:
        write_document(out, head.note.encode())
    if not out and not as_json:
        click.echo(head.note.encode(), nl=False)  # bytes, since the signature is over UTF-8 in any locale
        return
    emit(
        as_json,
        {
            "head": head.note,
            "origin": head.origin,
            "size": head.size,
            "root": head.root.hex(),
            "key": found.keys[-1].hex(),
        },
        [f"Wrote the head of {head.size:,} entries to {out}.", f"Signed by the key {found.keys[-1].hex()}."],
    )
