"""From a request's identities to names that a register can look up, and what no run could search for."""

import datetime
import hashlib
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from poul.data import normalise_id
from poul.data.ids import rounding
from poul.data.spellings import NEWEST, Shape, digest_name, shape_of
from poul.data.words import fold
from poul.protocol.errors import InputError
from poul.service.errors import Refused
from poul.trainer.session import Asking, KnownNames

RAW, SHA256 = "raw", "sha256"
OWNER = "owner"  # the type of a name that the caller says is an owner's
CONTACT_TYPES: dict[str, Shape] = {"email": "address", "phone_number": "phone"}
PHONE_HEADING = re.compile("phone|mobile|msisdn|(?<![a-z])(tel|cell)(?![a-z])")
CUSTOMER_TYPES = ("controller_customer_id", "customer_id", "external_id", "user_id")


@dataclass(frozen=True)
class Identity:
    kind: str
    value: str
    format: str = RAW

    @classmethod
    def of(cls, kind: str, text: str, format: str = RAW) -> "Identity":
        """No refusal quotes the value."""
        try:
            value = normalise_id(text)
        except InputError:
            raise Refused("an identity is not valid Unicode") from None
        if not value:
            raise Refused("an identity is empty")
        if format == RAW:
            if cause := rounding(value):
                raise Refused(f"an identity {cause}")
            return cls(fold(kind), value)
        digits = 2 * hashlib.new(format, usedforsecurity=False).digest_size
        if len(value) != digits or value.lower().strip("0123456789abcdef"):
            raise Refused(f"a {format} identity must have {digits} hexadecimal digits")
        return cls(fold(kind), value.lower(), format)

    @property
    def spelled(self) -> str:
        return NEWEST.exact([self.value])[0]


class Lookup(NamedTuple):
    """How one register is asked for one identity."""

    kind: str
    name: str
    shape: Shape | None  # None for a hash that was recorded as such: nothing shows what it stands for
    columns: tuple[str, ...] = ()  # of aliases; without any, it is an owner or a contact
    is_declared: bool = False  # the operator has said that the runs hold this type
    is_digest: bool = False

    def reaches(self, run: KnownNames) -> bool:
        """Whether finding nobody in that run shows that it does not hold the person."""
        if self.columns:
            return not run.alias_columns.isdisjoint(self.columns)
        if run.shapes is None or self.shape is None:
            is_owner = self.kind in run.owner_columns or (self.kind == OWNER and self.shape == "plain")
            return (self.is_declared or is_owner) and not self.is_digest
        # Numbers without their country are plain names, and are found as similar ones.
        has_phones = bool(_phone_columns(run.owner_columns | run.alias_columns))
        return self.shape in run.shapes or (self.shape == "phone" and has_phones and not self.is_digest)


class Gaps(NamedTuple):
    unsearched: list[str]  # types of identity that no run could look up
    unreached: list[str]  # the origins of the runs that could look up none


@dataclass(frozen=True)
class Identities:
    """What the operator has said about the platform's identities."""

    declared: Mapping[str, str | None] = field(default_factory=dict)  # by type, its column of aliases if any
    skipped: Collection[str] = ()
    format: str = RAW  # of the owners, if they were hashed before they were recorded

    @classmethod
    def parse(cls, declared: Sequence[str], skipped: Sequence[str], format: str) -> "Identities":
        pairs = [
            (fold(kind), fold(column) or None) for kind, _, column in (d.partition("=") for d in declared)
        ]
        columns, left_out = dict(pairs), frozenset(map(fold, skipped))
        if len(columns) < len(set(pairs)) or left_out & columns.keys() or "" in columns:
            raise InputError(
                "name each type of identity once, in --identity TYPE[=COLUMN] or --skip-identity"
            )
        return cls(columns, left_out, format)

    def lookups(self, identities: Sequence[Identity], runs: Collection[KnownNames]) -> dict[Identity, Lookup]:
        """For the runs of one register. An identity that has no place there is left out."""
        aliases = {column for run in runs for column in run.alias_columns}
        owners = {OWNER}.union(*(run.owner_columns for run in runs))
        given = [own for own in identities if own.kind not in self.skipped]
        owner_types = owners | {kind for kind, column in self.declared.items() if not column}
        if not self.declared and not any(own.kind in owners - CONTACT_TYPES.keys() for own in given):
            owner_types |= _customer_types([own for own in given if own.kind not in aliases])
        found = {own: self._lookup(own, own.kind in owner_types, aliases, runs) for own in given}
        return {own: lookup for own, lookup in found.items() if lookup}

    def _lookup(
        self, identity: Identity, is_owner: bool, aliases: Collection[str], runs: Collection[KnownNames]
    ) -> Lookup | None:
        kind, value, is_declared = identity.kind, identity.value, identity.kind in self.declared
        column = self.declared.get(kind) or (kind if kind in aliases and not is_owner else None)
        if self.format != RAW and kind != OWNER and not column and (is_owner or kind in CONTACT_TYPES):
            if identity.format == RAW:
                text = value.lower() if kind == "email" else value
                value = hashlib.new(self.format, text.encode(), usedforsecurity=False).hexdigest()
            return (
                Lookup(kind, value, None, (), is_declared) if identity.format in (RAW, self.format) else None
            )
        if identity.format != RAW:
            is_known = identity.format == SHA256 and kind in CONTACT_TYPES
            return Lookup(kind, digest_name(value), CONTACT_TYPES[kind], is_digest=True) if is_known else None
        shape = shape_of(identity.spelled)
        if shape == "plain" and column:
            return Lookup(kind, value, shape, (column,), is_declared) if column in aliases else None
        if shape == "plain" and not is_owner:
            return _national_number(kind, value, runs) if kind == "phone_number" else None
        return Lookup(kind, value, shape, (), is_declared)

    def supported(self, runs: Collection[KnownNames]) -> list[tuple[str, str]]:
        """The types and formats that some run can look up, as far as that does not depend on the value."""
        samples = {"email": "a@example.com", "phone_number": "+442079460000"}
        columns = sorted(column for run in runs for column in run.owner_columns | run.alias_columns)
        pairs = []
        for kind in dict.fromkeys([CUSTOMER_TYPES[0], *CONTACT_TYPES, *self.declared, *columns]):
            for format in dict.fromkeys([RAW, SHA256, self.format]):
                lookups = self.lookups([Identity(kind, samples.get(kind, "a"), format)], runs).values()
                if any(lookup.reaches(run) for lookup in lookups for run in runs):
                    pairs.append((kind, format))
        return pairs


def _national_number(kind: str, value: str, runs: Collection[KnownNames]) -> Lookup | None:
    """Its digits may be a stranger's customer number, so it is looked up only where phone numbers are."""
    numbered = (run for run in runs if run.shapes is None or "plain" in run.shapes)
    if all(_phone_columns(run.owner_columns) for run in numbered):
        return Lookup(kind, value, "phone")
    columns = _phone_columns({column for run in runs for column in run.alias_columns})
    return Lookup(kind, value, "phone", columns) if columns else None


def _phone_columns(columns: Collection[str]) -> tuple[str, ...]:
    return tuple(sorted(filter(PHONE_HEADING.search, columns)))


def _customer_types(identities: Sequence[Identity]) -> set[str]:
    """Two kinds of customer id with different values cannot both be the owners, and one is a stranger's."""
    values = {kind: {own.spelled for own in identities if own.kind == kind} for kind in CUSTOMER_TYPES}
    given = {kind: frozenset(own) for kind, own in values.items() if own}
    return set(given) if len(set(given.values())) == 1 else set()


class Search:
    """One request's identities in all registers. Each register is given as its runs' names, by origin."""

    def __init__(
        self, identities: Sequence[Identity], rules: Identities, registers: Sequence[Mapping[str, KnownNames]]
    ) -> None:
        self._identities = [own for own in identities if own.kind not in rules.skipped]
        self._registers = registers
        self._lookups = [rules.lookups(identities, runs.values()) for runs in registers]

    def askings(self, received: datetime.date) -> list[Asking | None]:
        """For each register."""
        askings = []
        for lookups in self._lookups:
            owners = dict.fromkeys(own.name for own in lookups.values() if not own.columns)
            aliases = dict.fromkeys((column, own.name) for own in lookups.values() for column in own.columns)
            askings.append(Asking(received, tuple(owners), tuple(aliases)) if lookups else None)
        return askings

    def searched(self) -> set[Identity]:
        return {
            identity
            for lookups, runs in zip(self._lookups, self._registers, strict=True)
            for identity, lookup in lookups.items()
            if any(map(lookup.reaches, runs.values()))
        }

    def gaps(self, found_in: Collection[str], led_to: Collection[str]) -> Gaps:
        """`found_in` are the runs that held the person. Their other names were looked up in `led_to`."""
        unreached, searched = [], self.searched()
        for lookups, runs in zip(self._lookups, self._registers, strict=True):
            if not runs.keys().isdisjoint(found_in) and len({(own.kind, own.format) for own in lookups}) == 1:
                searched |= lookups.keys()  # nothing else can have found them
            leads = {
                own for own in lookups.values() if own.is_declared and any(map(own.reaches, runs.values()))
            }
            for origin, run in runs.items():
                is_searched = any(lookup.reaches(run) for lookup in lookups.values())
                is_led_to = origin in led_to or (leads and run.shapes is not None)
                if not (origin in found_in or is_searched or is_led_to):
                    unreached.append(origin)
        return Gaps(sorted({own.kind for own in self._identities if own not in searched}), unreached)
