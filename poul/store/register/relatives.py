"""A run and its successors note where the others lie, since their default register may not outlast them.

In a new container, the register is made again from one run. A request must still reach all of them.
"""

import os
from contextlib import suppress
from pathlib import Path

import msgspec

from poul.store.own_log import origin_in
from poul.store.paths import Paths
from poul.store.register.directory import holds_run
from poul.store.register.enrolment import Enrolment
from poul.store.retirement import is_retired
from poul.support import disk


def gather(enrolment: Enrolment) -> None:
    """Enrols the run's relatives that its register has lost sight of. Call it under the register's lock."""
    if enrolment.is_named or not (register := enrolment.register):
        return
    for origin, place in places_of_relatives(enrolment.paths).items():
        known = register.place_of(origin)
        if (known and holds_run(known, origin)) or not holds_run(place, origin) or is_retired(place):
            continue
        # What an earlier release left beside this run may be a backup, which must not begin to sign.
        if (its_own := Enrolment(Paths(place))).has_link and _share_register(its_own, enrolment):
            register.enrol(origin, place)


def introduce(enrolment: Enrolment) -> None:
    """Tells each run of a default register where the others are now. Call it under the register's lock."""
    if enrolment.is_named or not enrolment.register:
        return
    places = enrolment.register.places()
    for origin, place in places.items():
        if holds_run(place, origin):
            _note(Paths(place), {other: places[other] for other in places.keys() - {origin}})


def look_around(enrolment: Enrolment) -> None:
    """An earlier release told no run of its successors, but they mostly lie beside it."""
    root, found = enrolment.paths.root.resolve(), {}
    with suppress(OSError):
        for place in sorted(root.parent.iterdir(), reverse=True):
            if origin_in(Paths(place).log) not in ("", enrolment.origin):
                with suppress(OSError):
                    if _share_register(its_own := Enrolment(Paths(place)), enrolment):
                        found[its_own.origin] = place
    _note(enrolment.paths, found)


def places_of_relatives(paths: Paths) -> dict[str, Path]:
    """By origin."""
    root = paths.root.resolve()
    return {origin: Path(os.path.normpath(root / os.fsdecode(way))) for origin, way in _noted(paths).items()}


def _share_register(one: Enrolment, other: Enrolment) -> bool:
    return bool(one.directory and other.directory and one.directory.path == other.directory.path)


def _note(paths: Paths, places: dict[str, Path]) -> None:
    """The ways are relative, so that the runs can be mounted or copied elsewhere together."""
    root, noted = paths.root.resolve(), _noted(paths)
    ways = {origin: os.fsencode(os.path.relpath(place, root)) for origin, place in places.items()}
    if noted | ways != noted:
        with suppress(OSError):  # one run that cannot be written holds up no other
            disk.replace(paths.relatives, msgspec.msgpack.encode(noted | ways), mode=disk.OWNER_ONLY)


def _noted(paths: Paths) -> dict[str, bytes]:
    """By origin, the way from this run to that one. A damaged note is written again."""
    with suppress(OSError, msgspec.DecodeError, UnicodeError):
        return msgspec.msgpack.decode(paths.relatives.read_bytes(), type=dict[str, bytes])
    return {}
