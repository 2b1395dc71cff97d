"""When two spellings are one id or owner, when they only might be, and the keyed hashes of both."""

import re
from collections.abc import Sequence
from itertools import islice, product
from typing import Literal

import numpy as np

from poul.protocol.errors import InputError
from poul.protocol.hashing import Bytes, hasher

NAME_BYTES = 16
LOOSE_BYTES = 8
MOST_RESPELLINGS = 729  # every choice of lower, title and upper case for six words
WIDEST_NUMBER = 20

Kind = Literal["id", "owner"]
# Whether names that differ only in letter case or leading zeros mean the same person.
Similar = Literal["same", "different"]
SETTLE = "say with --similar-names same or --similar-names different whether they mean one person"

_CASELESS = re.compile(r"[^@\s]+@[^@\s]+|[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}")
_ZERO_FRACTION = re.compile(r"(-?[0-9]+)\.0*")
_WHOLE_NUMBER = re.compile(r"(-?)0*([0-9]+)(\.0*|,0{1,2})?")


def canonical(names: Sequence[str]) -> Sequence[str]:
    """E-mail addresses and UUIDs in lower case, and whole numbers without a fraction of zeros."""
    joined = "".join(names)
    return [_canonical(name) for name in names] if any(mark in joined for mark in "@-.") else names


def _canonical(name: str) -> str:
    if number := _ZERO_FRACTION.fullmatch(name):
        return number[1]
    lower = name.lower()
    return lower if lower != name and _CASELESS.fullmatch(name) else name


def loose(names: Sequence[str]) -> list[str]:
    """Also without letter case and leading zeros. Names that agree in this form are called similar."""
    joined = "\n" + "\n".join(names)
    if joined == joined.casefold() and not any(mark in joined for mark in ("\n0", "\n-0", ".", ",")):
        return list(names)
    return [_loose_number(name) if name[:1] in "-0123456789" else name.casefold() for name in names]


def _loose_number(name: str) -> str:
    if name.isdecimal() and name[0] != "0":
        return name
    number = _WHOLE_NUMBER.fullmatch(name)
    return number[1] + number[2] if number else name.casefold()


def respellings(name: str) -> list[str]:
    """Likely ways to write a similar name, for a run that kept no hash of the loose form."""
    (plain,) = loose([name])
    if plain.removeprefix("-").isdecimal():
        padded = (plain.zfill(width) for width in range(len(plain), WIDEST_NUMBER + 1))
        return [plain, *padded, *(f"{plain}.{'0' * zeros}" for zeros in range(WIDEST_NUMBER))]
    cases = [dict.fromkeys((word, word.title(), word.upper())) for word in re.split(r"([^\W\d_]+)", plain)]
    mixed = map("".join, islice(product(*cases), MOST_RESPELLINGS))
    return [plain.upper(), plain.title(), plain.capitalize(), *mixed]


def name_hashes(key: bytes, kind: Kind, names: Sequence[str]) -> Bytes:
    copy, digests = hasher(f"index-{kind}", key).copy, []
    for name in names:
        state = copy()
        state.update(name.encode())
        digests.append(state.digest())
    return np.frombuffer(b"".join(digests), np.uint8).reshape(len(names), 32)[:, :NAME_BYTES].copy()


def loose_hashes(key: bytes, kind: Kind, names: Sequence[str], hashes: Bytes) -> Bytes:
    """The start of the hash of each name's loose form. `hashes` are those of the names themselves."""
    plain, starts = loose(names), hashes[:, :LOOSE_BYTES].copy()
    if plain != names:
        differ = [row for row, name in enumerate(names) if name != plain[row]]
        starts[differ] = name_hashes(key, kind, [plain[row] for row in differ])[:, :LOOSE_BYTES]
    return starts


def check_similar(choice: Similar | None) -> Similar | None:
    if choice not in (None, "same", "different"):
        raise InputError(f"`similar_names` is 'same' or 'different', not {choice!r}")
    return choice
