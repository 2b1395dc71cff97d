"""Whether the files beside the log are the trainer's own word. Only then can a fault in them accuse it."""

import zlib
from collections.abc import Mapping

from poul.protocol import wire
from poul.protocol.errors import Invalid, Undecidable
from poul.protocol.files.contents import Contents
from poul.protocol.files.evidence import CONTENTS, LOG, LONGEST_TIMESTAMP, MODEL, file_digest, timestamp_name
from poul.protocol.log.signing import Head
from verifier.sources.bundle import Bundle

BYTES_OF_A_TIMESTAMP = 1024  # its time, nonce and signature. The certificates repeat, and so compress


def check_contents(bundle: Bundle, key: bytes, names: set[str], *, with_model: bool) -> None:
    """Raises `Undecidable` unless the signed list names just these files, the log and the model.

    Without `with_model`, the model is left out.
    """
    try:
        stored = bundle.read(CONTENTS).replace(b"\r\n", b"\n")
        contents = wire.decode_json(stored.decode(errors="replace"), Contents, CONTENTS)
    except Invalid as error:
        raise _changed(CONTENTS) from error
    if contents.to_bytes() != stored or not contents.is_signed_by(key):
        raise _changed(CONTENTS)
    ignored = set() if with_model else {MODEL}
    present = {*names, LOG, MODEL} if bundle.has(MODEL) else {*names, LOG}
    if differing := (present ^ contents.files.keys()) - ignored:
        raise _changed(min(differing))
    for name in sorted(present - ignored):
        if file_digest(bundle.read_log() if name == LOG else bundle.read(name)) != contents.files[name]:
            raise _changed(name)


def _changed(name: str) -> Undecidable:
    return Undecidable(f"{name[:200]!r} is not as the company's signed list has it; get the export again")


def check_timestamps(bundle: Bundle, heads: Mapping[int, Head]) -> None:
    """Each is its head's. The trainer could be its own authority, so the room in them is bounded too."""
    packer, room, sizes = zlib.compressobj(), 0, bundle.stamped(heads)
    for size in sizes:
        from poul.protocol.files.timestamp import Timestamp

        try:
            Timestamp(
                stored := bundle.read(timestamp_name(size), LONGEST_TIMESTAMP), heads[size].note.encode()
            )
        except (Invalid, Undecidable) as error:
            raise Undecidable(f"{timestamp_name(size)} is no timestamp of its head: {error}") from error
        room += len(packer.compress(stored))
    room += len(packer.flush())
    if room > LONGEST_TIMESTAMP // 2 + BYTES_OF_A_TIMESTAMP * len(sizes):
        raise Undecidable(
            f"the files under timestamps/ hold {room:,} bytes that do not repeat, which is more than "
            "timestamps need; ask the trainer what they are"
        )
