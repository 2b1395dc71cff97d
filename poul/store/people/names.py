"""The keyed hashes that stand for ids, owners and aliases, and the marks that are made from them."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice, product
from typing import Literal, NamedTuple

import numpy as np

from poul.data.spellings import SPELLINGS, Shape, is_contact, other_spellings
from poul.fast.hashing import hash_many
from poul.protocol.errors import InputError
from poul.protocol.hashing import Bytes, Messages, keyed_blocks, prefix_of, tagged, tagged_rows

NAME_BYTES = 16
LOOSE_BYTES = 8
NEWEST_SPELLING = max(SPELLINGS)
MOST_RESPELLINGS = 729  # every choice of lower, title and upper case for six words
WIDEST_NUMBER = 20
LONG_NAME = 9  # characters; two kinds of names may well share a shorter number, but hardly a longer one

Kind = Literal["id", "owner"]
# Whether names that differ only in letter case or leading zeros mean the same person.
Similar = Literal["same", "different"]
SETTLE = "say with --similar-names same or --similar-names different whether they mean one person"

# Among a register's marks if some of them were lost, and if some come from the list of an earlier release.
INCOMPLETE = tagged("index-incomplete")[:NAME_BYTES]
INHERITED = tagged("index-inherited")[:NAME_BYTES]


class Hashed(NamedTuple):
    exact: Bytes
    loose: Bytes  # the start of the hash of each name's loose form, which similar names share


@dataclass(frozen=True)
class NameKey:
    """How one run turns names into hashes."""

    key: bytes
    spelling: int = NEWEST_SPELLING
    merges_similar: bool = False

    def spelled(self, names: Sequence[str]) -> Sequence[str]:
        rule = SPELLINGS[self.spelling]
        return rule.loose(rule.exact(names)) if self.merges_similar else rule.exact(names)

    def hash(self, kind: Kind, spelled: Sequence[str]) -> Hashed:
        exact, plain = name_hashes(self.key, kind, spelled), SPELLINGS[self.spelling].loose(spelled)
        loose = exact[:, :LOOSE_BYTES].copy()
        if plain != spelled:
            differ = [row for row, name in enumerate(spelled) if name != plain[row]]
            loose[differ] = name_hashes(self.key, kind, [plain[row] for row in differ])[:, :LOOSE_BYTES]
        return Hashed(exact, loose)

    def hash_aliases(self, column: str, names: Sequence[str]) -> Hashed:
        """An address or a phone number is one name in every column. Any other matches only in its own."""
        rule = SPELLINGS[NEWEST_SPELLING]
        spelled, column_key = rule.exact(names), tagged("index-alias", self.key, column)
        exact, loose = NameKey(self.key).hash("owner", spelled)
        plain = [row for row, name in enumerate(spelled) if not is_contact(name)]
        forms = rule.loose([spelled[row] for row in plain])
        short = [row for row, form in zip(plain, forms, strict=True) if len(form) < LONG_NAME]
        exact[plain] = keyed_blocks(column_key, exact[plain])
        loose[short] = keyed_blocks(column_key, similar_marks(loose[short]))[:, :LOOSE_BYTES]
        return Hashed(exact, loose)


def name_hashes(key: bytes, kind: Kind, names: Sequence[str]) -> Bytes:
    return hash_many(Messages.of_texts(prefix_of(f"index-{kind}", key), names))[:, :NAME_BYTES].copy()


def earlier_spellings(name: str) -> list[str]:
    """The forms under which an earlier release may have hashed this very name."""
    return list(
        dict.fromkeys([*(rule.exact([name])[0] for rule in SPELLINGS.values()), *other_spellings(name)])
    )


def respellings(name: str) -> list[str]:
    """Likely ways to write a similar name, for a run that kept no hash of the loose form."""
    (plain,) = SPELLINGS[2].loose([name])
    if plain.removeprefix("-").isdecimal():
        padded = (plain.zfill(width) for width in range(len(plain), WIDEST_NUMBER + 1))
        return [plain, *padded, *(f"{plain}.{'0' * zeros}" for zeros in range(WIDEST_NUMBER))]
    cases = [dict.fromkeys((word, word.title(), word.upper())) for word in re.split(r"([^\W\d_]+)", plain)]
    mixed = map("".join, islice(product(*cases), MOST_RESPELLINGS))
    return [plain.upper(), plain.title(), plain.capitalize(), *mixed]


def check_similar(choice: Similar | None) -> Similar | None:
    if choice not in (None, "same", "different"):
        raise InputError(f"`similar_names` is 'same' or 'different', not {choice!r}")
    return choice


def similar_marks(loose: Bytes) -> Bytes:
    return np.concatenate([loose, np.zeros((len(loose), NAME_BYTES - LOOSE_BYTES), np.uint8)], axis=1)


def content_marks(fingerprints: Bytes) -> Bytes:
    """For a run whose ids are row numbers, which the next file gives to other people."""
    return tagged_rows("index-content-gone", fingerprints, using=hash_many)[:, :NAME_BYTES]


def once_present_mark(owner: bytes) -> bytes:
    """Of an owner who had a record removed by its id. It tells them from a typing error."""
    return tagged("index-once-present", owner)[:NAME_BYTES]


def shared_mark(alias: bytes) -> bytes:
    """Of an alias that several owners have had. After one of them has left, it would point at another."""
    return tagged("index-shared", alias)[:NAME_BYTES]


def attached_mark(alias: bytes) -> bytes:
    """Of an alias whose owner is known, and has left."""
    return tagged("index-attached", alias)[:NAME_BYTES]


def kind_mark(key: bytes, shape: Shape) -> bytes:
    """Of all names of one shape. One that is found leads only into the runs that have such, under its key."""
    return tagged("index-kind", key, shape)[:NAME_BYTES]


def ids_only_mark(key: bytes) -> bytes:
    """Of a key under which an earlier release hashed the ids of records as if they were owners."""
    return tagged("index-ids-only", key)[:NAME_BYTES]


def split_hashes(joined: bytes | Bytes) -> list[bytes]:
    data = joined if isinstance(joined, bytes) else joined.tobytes()
    return [data[start : start + NAME_BYTES] for start in range(0, len(data), NAME_BYTES)]


def hash_rows(hashes: Iterable[bytes], width: int = NAME_BYTES) -> Bytes:
    return np.frombuffer(b"".join(hashes), np.uint8).reshape(-1, width)
