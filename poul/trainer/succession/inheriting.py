"""The options of a new run: with what it inherits, and as it remembers them for its own successor."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from poul.data import Options, Records
from poul.data.people import RecordMetadata
from poul.learners.table import choose
from poul.protocol.errors import InputError
from poul.store.paths import Paths
from poul.store.state import RunState
from poul.trainer.operations.proposal import Data, Proposal, RunOptions
from poul.trainer.succession.given import Given, Inheritance
from poul.trainer.succession.older import derived_given

READER_NAMES = {"ids": "id", "owners": "owner", "risks": "risk", "aliases": "alias", "weights": "weight"}


def inheritance_of(path: Path, reset: Sequence[str] = ()) -> Inheritance:
    """`reset` names what is left to poul again."""
    state = RunState(Paths(path))
    if stored := state.index.secrets.given:
        return Inheritance(path, msgspec.json.decode(stored, type=Given).without(reset), state.schema)
    given, warnings = derived_given(state.book.seal, state.schema, state.book.membership.sealed)
    if similar := state.index.secrets.similar_names:
        given = msgspec.structs.replace(given, run={"similar_names": similar})
    return Inheritance(path, given.without(reset), state.schema, True, warnings)


def inherit(data: Data, options: RunOptions, reset: Sequence[str]) -> tuple[RunOptions, list[str]]:
    """Also returns warnings."""
    if options.supersedes is None:
        if reset:
            raise InputError("--reset takes back what a successor would inherit, so it needs --supersedes")
        return options, []
    inheritance = inheritance_of(options.supersedes, reset)
    choice, warnings = inheritance.choice(options.choice)
    reader, run = inheritance.given.reader, inheritance.given.run
    options = replace(
        options,
        choice=choice,
        read=inheritance.read,
        similar_names=options.similar_names or run.get("similar_names"),
        forgotten=run.get("forgotten", options.forgotten),
    )
    if isinstance(data, Records):
        _require_aliases(data, inheritance)
        return options, warnings
    names = (
        reader.get(READER_NAMES[field]) if own is None else own
        for field, own in options.metadata._asdict().items()
    )
    task = options.task or (None if options.targets else reader.get("task"))
    return replace(
        options,
        metadata=RecordMetadata(*names),
        targets=reader.get("label") if options.targets is None else options.targets,
        task=task,
        max_length=options.max_length or reader.get("max_length"),
    ), warnings


def remembered(proposal: Proposal) -> bytes:
    options, records = proposal.options, proposal.records
    run = {
        "similar_names": options.similar_names,
        "forgotten": "skip" if options.forgotten == "skip" else None,
    }
    reader = records.options or _named_entries(options)
    return msgspec.json.encode(Given.of(reader, records.source, choose(options.choice)[1], run))


def _named_entries(options: RunOptions) -> Options:
    """Of a data set. Lists of names are data, and no run keeps them."""
    names: dict[str, Any] = {
        READER_NAMES[field]: own for field, own in options.metadata._asdict().items() if isinstance(own, str)
    }
    label: Any = options.targets or ()
    task = None if options.task == "custom" else options.task
    return Options(label=label, task=task, max_length=options.max_length, **names)


def _require_aliases(records: Records, inheritance: Inheritance) -> None:
    """Records that were read beforehand inherit no column."""
    if inheritance.given.reader.get("alias") and not records.schema.aliases:
        raise InputError(
            f"{inheritance.path} has aliases, and these records have none, so a request under one would miss "
            "them. Read them with their aliases, or give reset=['alias']"
        )
