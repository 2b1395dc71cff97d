"""A damaged journal gives a beginning of its events, and never another event."""

import random

import pytest

from poul import InputError
from poul.store.register.journal import START, Asked, Journal, KeyAdded, TakenBack

EVENTS = [
    KeyAdded.of(bytes(32)),
    Asked(b"a" * 16, bars=bytes(48), asker=b"b" * 16, received="2026-01-02", logs=("poul/one",)),
    TakenBack(b"c" * 16, events=(b"a" * 16,), date="2026-02-03"),
]


def test_every_cut_flip_and_splice_keeps_exactly_the_events_before_it(tmp_path):
    journal, draw = Journal(tmp_path / "journal"), random.Random(0)
    journal.append(EVENTS, START)
    whole, ends = journal.path.read_bytes(), [cursor.length for _, cursor in journal.read()]
    assert len(ends) == len(EVENTS)
    for at in range(len(whole)):
        flipped = bytes([whole[at] ^ 1 << draw.randrange(8)])
        for rest in (b"", flipped + whole[at + 1 :], flipped + draw.randbytes(draw.randrange(99))):
            journal.path.write_bytes(whole[:at] + rest)
            assert [event for event, _ in journal.read()] == EVENTS[: sum(end <= at for end in ends)]


def test_an_event_of_a_later_release_is_not_passed_over(tmp_path):
    (journal := Journal(tmp_path / "journal")).append([{"kind": "later", "id": bytes(16)}], START)
    with pytest.raises(InputError, match="upgrade poul"):
        journal.end()
