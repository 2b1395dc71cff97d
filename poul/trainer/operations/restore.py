"""Bringing a restored backup up to the newest log, so that the log goes on and does not fork."""

from pathlib import Path

import numpy as np

from poul.protocol.errors import InputError, Invalid
from poul.protocol.log.entries import Request
from poul.support.wording import counted
from poul.trainer.journal.writer import Writer, today


def adopt_log(writer: Writer, newest: Path) -> None:
    data, own = newest.read_bytes(), writer.paths.log.read_bytes()
    if not data.startswith(own):
        cause = "is older than" if own.startswith(data) else "does not continue"
        raise InputError(f"{newest} {cause} {writer.paths.log}; give the newest log.bin of this run")
    reader = writer.reader()
    try:
        list(reader.read(data, len(own)))
    except Invalid as error:
        raise InputError(f"{newest} cannot be used: {error}") from error
    writer.append(data[len(own) : reader.length])
    writer.catch_up()


def withdraw_lost_records(writer: Writer) -> list[str]:
    """Records added after the backup cannot be opened without their salts, so a request removes them."""
    ledger, state = writer.ledger, writer.state
    positions = [
        position
        for roster in state.lost
        for position in (
            np.flatnonzero(~ledger.index.column(roster, "erased")) + ledger.index.start(roster)
        ).tolist()
    ]
    if not (missing := sorted(set(positions) - ledger.requested())):
        return []
    writer.commit([Request(ledger.index.take("commitments", missing).tobytes(), today().isoformat())])
    return [
        f"{counted(len(missing), 'record')} were added after this backup was taken, and a logged request has "
        "withdrawn them. Add them again, but first remove by hand anyone among them who has asked to be "
        "forgotten: this copy of the run never knew their ids"
    ]
