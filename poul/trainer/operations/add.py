"""A later roster: new records become a further slice."""

from poul.data import Records, Schema
from poul.protocol.errors import InputError
from poul.support.wording import listing
from poul.trainer.journal.writer import Writer
from poul.trainer.store.intake import Forgotten, Intake

OWNERLESS = "the run groups records by owner, but the new ones have none: forgetting an owner will miss them"


def add_roster(writer: Writer, records: Records, forgotten: Forgotten) -> list[str]:
    """No request may be pending, since a corrected record takes the id of the old one. Returns warnings."""
    ledger = writer.ledger
    if _meaning(records.schema) != _meaning(ledger.schema()):
        raise InputError(
            "the new records do not have the fields, columns and classes that the run was sealed with; "
            "read them with poul.data.read_as"
        )
    number = len(writer.state.rosters)
    intake = Intake(writer.paths, ledger.index, number, ledger.secrets.index_key, ledger.entropy, forgotten)
    try:
        intake.read(records)
        if not intake.count:
            return intake.warnings()
        if intake.repeats_last_roster(records.numbered):
            return ["these records are the ones that were added last, so they were not added again"]
        if intake.taken_ids:
            raise InputError(
                f"the run has these ids already: {listing(intake.taken_ids)}. "
                "To correct a record, forget it, then add it with --readmit"
            )
        intake.save()
        start = ledger.index.start(number)
        writer.commit([intake.roster()])
    finally:
        writer.discard_unlogged()
    numbering = (
        [f"the new records have the ids {start} to {start + records.count - 1}"] if records.numbered else []
    )
    return [*intake.warnings(), *numbering, *([OWNERLESS] if intake.lacks_owners() else [])]


def _meaning(schema: Schema) -> object:
    return schema.layout, schema.classes, schema.columns
