"""`verify`: the auditor's arguments in, a `Result` out.

The code that serves an option is imported when the option is given, so an audit trusts only what it uses.
"""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from poul.engine.learner import Recipe
from poul.protocol.errors import InputError, PoulError
from poul.protocol.files.challenge import Challenge
from poul.protocol.hashing import Bytes, Messages
from poul.protocol.limits import DEFAULT_LIMITS, Limits
from poul.protocol.log.entries import as_rows
from poul.protocol.log.signing import Head
from poul.support.deadlines import Deadline
from poul.support.tasks import Progress
from poul.support.workers import Pool
from verifier.core import verification
from verifier.core.audit import Audit
from verifier.core.options import Absent, AuditOptions, VerifiedReceipt, parse_steps
from verifier.core.scope import Computing
from verifier.reporting.conclusion import ReportOptions, conclude
from verifier.result import Names, Result
from verifier.scheduling import Scheduling
from verifier.sources import open_bundle

if TYPE_CHECKING:
    from poul.support.timestamps import Authorities
    from poul.support.witness_files import Witness

Several = str | Path | Iterable[str | Path]


def verify(
    log: str | Path,
    *,
    key: bytes | str | Path | None = None,
    since: Head | str | Path | None = None,
    auditor_key: bytes | str | Path | None = None,
    receipts: Iterable[str | Path] = (),
    nonce: str | None = None,
    challenge: str | Path | None = None,
    model: str | Path | None = None,
    log_only: bool = False,
    sample: int | str | None = None,
    steps: Iterable[str] = (),
    tolerance: float | None = None,
    absent: Absent | None = None,
    base: Several = (),
    accept: Mapping[str, int] | None = None,
    deadline: int | str | None = None,
    timestamp_root: Several = (),
    witness: Several = (),
    cosignatures: Several = (),
    company: str | None = None,
    model_name: str | None = None,
    auditor: str | None = None,
    device: str = "cpu",
    reference: bool = False,
    workers: int = 1,
    threads: int | None = None,
    scheduler: str | None = None,
    limits: Limits = DEFAULT_LIMITS,
    progress: Progress | None = None,
) -> Result:
    """Judge a log.bin, a run's directory or an exported ZIP. The arguments are the options of `poul verify`.

    Whatever the trainer wrote ends in a `Result`. An error is raised only for a fault in the caller's own
    arguments, files or workers, and for a file that is not a poul log.
    """
    earlier, auditor_key = None, _public_key(auditor_key)
    if since is not None:
        from verifier.reporting.earlier import read_earlier

        earlier = read_earlier(since, auditor_key, limits)
    names = Names(company, model_name, auditor)
    if deadline is None and earlier and earlier.statement:
        deadline = earlier.statement.deadline
    due = None if deadline is None else Deadline.parse(deadline)
    reporting = ReportOptions(names, due, earlier, trusted_authorities(timestamp_root))
    options = AuditOptions(
        key=_public_key(key),
        since=earlier.head if earlier else None,
        vouched=earlier is not None and not earlier.obstacle(reference),
        receipts=tuple(genuine_receipt(Path(path), limits) for path in _several(receipts)),
        witnesses=trusted_witnesses(witness, cosignatures, limits),
        nonce=None if nonce is None else nonce.strip(),
        challenge=None if challenge is None else _challenge(Path(challenge), limits),
        model=None if model is None else Path(model),
        log_only=log_only,
        sample=sample,
        steps=tuple(parse_steps(str(text)) for text in _several(steps)),
        tolerance=tolerance,
        absent=absent,
        accept=dict(accept or {}),
        device=device,
        reference=reference,
        threads=1 if threads is None and (workers > 1 or scheduler) else threads,
        limits=limits,
    )
    if workers < 1:
        raise InputError("the number of workers must be at least 1")
    with open_bundle(Path(log), limits) as bundle, Pool(workers, scheduler, bundle.path) as pool:
        if (bases := _several(base)) or options.model:
            from verifier.auditor_files import with_auditor_files

            options = with_auditor_files(options, bases, bundle.path)
        audit = verification.run(
            bundle, options, Computing(Scheduling(pool, progress), _selftest, _fastest, _hash_many)
        )
        return conclude(audit, reporting)


def audit_log(
    log: Path, options: AuditOptions, authorities: "Authorities | None" = None
) -> tuple[Audit, Result]:
    """The first three checks, for the commands that hold a receipt or a certificate against a log."""
    with open_bundle(log, options.limits) as bundle, Pool() as pool:
        computing = Computing(Scheduling(pool, None), _selftest, _fastest, _hash_many)
        audit = verification.run(bundle, replace(options, log_only=True), computing)
        return audit, conclude(audit, ReportOptions(authorities=authorities))


def trusted_authorities(roots: Several) -> "Authorities | None":
    if not (files := list(map(Path, _several(roots)))):
        return None
    from poul.support.timestamps import Authorities

    return Authorities(files)


def trusted_witnesses(keys: Several, sources: Several, limits: Limits) -> tuple["Witness", ...]:
    keys, sources = _several(keys), _several(sources)
    if not keys and not sources:
        return ()
    from poul.support.witness_files import read_witnesses

    return tuple(read_witnesses(keys, sources, limits))


def genuine_receipt(path: Path, limits: Limits) -> VerifiedReceipt:
    """Anyone can write a receipt that is not genuine, so one is no evidence against the trainer."""
    from poul.protocol.files.receipt import open_receipt
    from poul.support.documents import read_receipt

    try:
        receipt = read_receipt(path, limits)
        opened = open_receipt(receipt, limits)
    except InputError:
        raise
    except PoulError as error:
        raise InputError(f"cannot use the receipt {path}: {error}") from error
    records = list(zip(receipt.salts, map(bytes, as_rows(opened.request.records)), strict=True))
    return VerifiedReceipt(opened.head, receipt.index, receipt.request, records, receipt.schema, opened.keys)


def _challenge(path: Path, limits: Limits) -> Challenge:
    from poul.support.documents import read_challenge

    return read_challenge(path, limits)


def _public_key(key: bytes | str | Path | None) -> bytes | None:
    if key is None or isinstance(key, bytes):
        return key
    from poul.support.keys import load_public_key

    return load_public_key(key)


def _fastest(recipe: Recipe) -> Recipe:
    from poul.fast.recipes import fastest

    return fastest(recipe)


def _hash_many(messages: Messages) -> Bytes:
    from poul.fast.hashing import hash_many

    return hash_many(messages)


def _selftest(recipe: Recipe, device: str) -> bool:
    from poul.selftest import passes

    return passes(recipe, device)


def _several(names: Several) -> tuple[str | Path, ...]:
    return (names,) if isinstance(names, str | Path) else tuple(names)
