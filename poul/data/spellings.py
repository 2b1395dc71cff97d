"""When two spellings are one id or owner, and when they only might be.

Runs keep hashes of these forms, so a released spelling never changes.
"""

import hashlib
import re
import uuid
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

from poul.data import contacts

_UUID = r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"
_CASELESS = re.compile(rf"[^@\s]+@[^@\s]+|{_UUID}")
_ZERO_FRACTION = re.compile(r"(-?[0-9]+)\.0*")
_WHOLE_NUMBER = re.compile(r"(-?)0*([0-9]+)(\.0*|,0{1,2})?")
_ANY_UUID = re.compile(rf"(?i:urn:uuid:)?(\{{)?({_UUID}|[0-9a-fA-F]{{32}})(?(1)\}})")
UUID_DIGITS = 32

# A run can look a name up only if it has names of that shape: no address leads to a customer number.
Shape = Literal["address", "phone", "plain"]


class Spelling(NamedTuple):
    """Names with one `exact` form are one name. Those that share only its `loose` form are similar."""

    exact: Callable[[Sequence[str]], Sequence[str]]
    loose: Callable[[Sequence[str]], list[str]]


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
    """Also without letter case and leading zeros."""
    joined = _lines(names)
    if joined == joined.casefold() and not any(mark in joined for mark in ("\n0", "\n-0", ".", ",")):
        return list(names)
    return [_loose_number(name) if name[:1] in "-0123456789" else name.casefold() for name in names]


def _lines(names: Sequence[str]) -> str:
    """To see at once whether any name needs care. A plain 0, as in row numbers, needs none."""
    return "\n".join(["", *names, ""]).replace("\n0\n", "\n")


def _loose_number(name: str) -> str:
    if name.isdecimal() and name[0] != "0":
        return name
    number = _WHOLE_NUMBER.fullmatch(name)
    return number[1] + number[2] if number else name.casefold()


def _unified(names: Sequence[str]) -> Sequence[str]:
    """One form for each e-mail address, phone number, UUID and whole number."""
    joined = "".join(names)
    if not any(mark in joined for mark in "@-.+(: ") and max(map(len, names), default=0) < UUID_DIGITS:
        return names
    return [contacts.address(name) if "@" in name else _unified_number(name) for name in names]


def _unified_number(name: str) -> str:
    if len(name) >= UUID_DIGITS and (found := _ANY_UUID.fullmatch(name)):
        return found[2].lower() if "-" in found[2] else str(uuid.UUID(found[2]))
    number = _ZERO_FRACTION.fullmatch(name)
    return number[1] if number else contacts.phone_number(name)


def _loose_with_phones(names: Sequence[str]) -> list[str]:
    """A phone number also loses its country, which its national form does not name."""
    joined = _lines(names)
    if "\n+" in joined or "\n0" in joined:
        names = [contacts.national_digits(name) if name[:1] in "+0" else name for name in names]
    return loose(names)


# By the release that introduced each.
SPELLINGS = {
    1: Spelling(lambda names: names, loose),
    2: Spelling(canonical, loose),
    3: Spelling(_unified, _loose_with_phones),
}
NEWEST = SPELLINGS[max(SPELLINGS)]


def is_contact(exact_name: str) -> bool:
    """Whether it is an e-mail address or an international phone number, which is one person's everywhere."""
    return shape_of(exact_name) != "plain"


def shape_of(exact_name: str) -> Shape:
    if contacts.ADDRESS.fullmatch(exact_name):
        return "address"
    return "phone" if contacts.INTERNATIONAL.fullmatch(exact_name) else "plain"


def digest_name(sha256: str) -> str:
    """The name that stands for a contact's hash. It has an address's shape, so it is one name everywhere."""
    return f"{sha256}@sha256"


def digest_names(exact_contacts: Sequence[str]) -> list[str]:
    return [digest_name(hashlib.sha256(name.encode()).hexdigest()) for name in exact_contacts]


def other_spellings(name: str) -> list[str]:
    """The usual ways to write that phone number or UUID, for a run that hashed it as it was written."""
    (exact,) = NEWEST.exact([name])
    forms = []
    if contacts.INTERNATIONAL.fullmatch(exact):
        forms = contacts.international_forms(exact)
    elif _ANY_UUID.fullmatch(exact):
        bare = [exact, exact.replace("-", "")]
        bare += [form.upper() for form in bare]
        forms = [wrapping % form for form in bare for wrapping in ("%s", "{%s}", "urn:uuid:%s")]
    return [form for form in dict.fromkeys(forms) if form != name]
