"""What is established about a receipt."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from verifier.standing import Case, Subject

# The JSON's `status`, by the reason of the answer on removal. It is null for any other.
STATUS = {reason: reason for reason in ("honoured", "pending", "returned", "contradicted", "undecided")}
STATUS |= {"unwitnessed": "honoured", "moved": "undecided", "maybe-returned": "undecided"}
JSON_KEYS = (
    *("genuine", "reason", "key", "key_pinned", "entry", "received", "records", "owner", "ids"),
    *("rows", "covers", "uncovered", "status", "released", "added_records", "joined_later", "moved"),
    *("witnessed", "logged_by", "released_by", "names", "named", "returned", "audited", "successor"),
)


@dataclass(frozen=True, kw_only=True)
class ReceiptCheck(Case):
    """A receipt's case, with the details. Dates are the trainer's word, and times are proven."""

    subject: Subject = "receipt"
    reason: str | None = None  # why it is not genuine, or why the log did not settle the request
    key: str | None = None
    entry: int | None = None
    last_entry: int = 0  # of the requests with this `asker`, as far as the log or the site shows
    received: str | None = None
    records: int | None = None
    owner: str | None = None
    ids: tuple[str, ...] = ()  # a label that nothing signs, unless the receipt has `names`
    names: tuple[str, ...] = ()  # that the log commits to: the owner's, and those that the person gave
    asker: str | None = None
    returned: str | None = None  # the day on which the person was taken back, or may have been
    rows: int | None = None
    uncovered: list[int] = field(default_factory=list)  # the person's rows, counted from 1
    released: str | None = None
    added_records: int = 0  # to the run, after any request
    joined_later: int = 0  # how many of the receipt's own records had joined after the seal
    audited: str | None = None  # the date of the certificate
    unaudited: str | None = None  # why none could be fetched, if the auditor may have one
    logged_by: str | None = None
    released_by: str | None = None
    successor: str | None = None  # the origin of the newest log, if the answer followed a chain to it
    origins: tuple[str, ...] = ()  # of the receipt's own log, and of each that the answer followed it to
    later_keys: tuple[bytes, ...] = ()  # of the logs on the way
    handed_over: bool = True  # each of those but the newest was retired for the next

    def followed_to(self, origin: str, keys: Iterable[bytes]) -> "ReceiptCheck":
        """No audit of the receipt's own log is about the model that is released there."""
        origins, later_keys = (*self.origins, origin), (*self.later_keys, *keys)
        return replace(self, successor=origin, origins=origins, later_keys=later_keys, replaced=True)

    @property
    def status(self) -> str | None:
        return STATUS.get(self.standing.answers["removal"].reason)

    def to_json(self) -> dict[str, object]:
        shown = {key: getattr(self, key) for key in JSON_KEYS}
        return shown | {"standing": self.standing.to_json()}
