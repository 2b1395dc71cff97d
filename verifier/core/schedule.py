"""Check 3, schedule: every logged batch is the one that the seed gives. It needs no records."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from poul.protocol.commitments import secret_commitment
from poul.protocol.errors import Invalid
from poul.protocol.files.evidence import SECRET
from poul.protocol.hashing import DIGEST_BYTES
from poul.protocol.log.entries import BATCH_DIGEST_BYTES, Seal, as_rows
from poul.protocol.schedule import order_digest
from verifier.core.history import LoggedStage
from verifier.result import Finding
from verifier.sources.bundle import Bundle


def read_secret(bundle: Bundle, seal: Seal) -> bytes:
    secret = bundle.read(SECRET, DIGEST_BYTES)
    if len(secret) != DIGEST_BYTES or secret_commitment(secret) != seal.secret:
        raise Invalid(f"{SECRET} is not the second seed that the seal commits to")
    return secret


def check_batches(stage: LoggedStage, secret: bytes | None) -> Iterator[Finding]:
    entry = stage.entry
    derived = replace(stage.schedule, secret=secret).batch_digests()  # the copy's order is freed with it
    if derived != entry.batches:
        differ = as_rows(derived, BATCH_DIGEST_BYTES) != as_rows(entry.batches, BATCH_DIGEST_BYTES)
        steps = np.flatnonzero(differ.any(axis=1)).tolist()
        message = (
            f"{len(steps):,} of the {entry.steps:,} batches in entry {stage.index} are not the scheduled ones"
        )
        yield Finding("schedule", message, "reject", entry.shard, entry.slice, steps)
    elif entry.order != order_digest(derived):
        message = f"the order's digest in entry {stage.index} is not that of its batches"
        yield Finding("schedule", message, "reject", entry.shard, entry.slice)
