"""When two spellings are one id or owner, and when they only might be."""

import re
from collections.abc import Sequence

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
