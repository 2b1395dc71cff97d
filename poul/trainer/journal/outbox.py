"""Receipts. Their private parts are saved before the requests are logged, so that a crash loses none."""

from pathlib import Path

import msgspec

from poul.protocol import wire
from poul.protocol.errors import InputError
from poul.protocol.files.receipt import Owner, Receipt
from poul.protocol.log.merkle import Tree
from poul.trainer.journal.ledger import Ledger
from poul.trainer.store import disk


class Draft(msgspec.Struct, frozen=True):
    request: bytes
    ids: tuple[str, ...]
    owner: Owner | None
    salts: tuple[bytes, ...]


class Outbox(msgspec.Struct, frozen=True):
    directory: str = ""
    ticket: str = ""
    drafts: dict[int, Draft] = {}  # by the index that the request will have


def prepare_directory(directory: Path, run: Path) -> Path:
    directory = directory.resolve()
    if directory.is_relative_to(run.resolve()):
        raise InputError(
            f"receipts hold the forgotten records' salts, so they cannot go to {directory}, "
            "inside the run; name another directory with --receipts"
        )
    probe = directory / f".poul{disk.TEMPORARY}"
    try:
        disk.make_directory(directory, 0o700)
        probe.touch()
        probe.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(
            f"cannot write receipts to {directory} ({error.strerror}); use --receipts"
        ) from error
    return directory


def deliver(ledger: Ledger, tree: Tree, index: int, draft: Draft, directory: Path) -> Path:
    """The name is unique to the request, so delivering it again replaces it."""
    receipt = Receipt(
        format="poul-receipt/1",
        ids=draft.ids,
        owner=draft.owner,
        head=ledger.state.head,
        index=index,
        request=draft.request,
        proof=tuple(tree.inclusion_proof(index)),
        salts=draft.salts,
        schema=ledger.secrets.schema,
        schema_salt=ledger.secrets.schema_salt,
        seal=ledger.secrets.seal,
        rotations=tuple(ledger.state.rotations),
    )
    path = directory / f"receipt-{ledger.origin[-8:]}-{index}-{tree.leaf(index)[:4].hex()}.json"
    disk.make_directory(directory, 0o700)
    disk.replace(path, wire.encode_json(receipt), mode=disk.OWNER_ONLY)
    return path
