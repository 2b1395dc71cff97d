"""`verify`: the auditor's arguments in, a `Result` out."""

from collections.abc import Iterable
from pathlib import Path

from poul.protocol.errors import InputError
from poul.protocol.limits import DEFAULT_LIMITS, Limits
from poul.protocol.log.signing import Head
from poul.support.documents import read_challenge, read_head
from poul.support.keys import load_public_key
from poul.support.tasks import Progress
from verifier.core.opened.base import is_digest
from verifier.core.options import Absent, Options, genuine_receipt, parse_steps
from verifier.core.verification import Verification
from verifier.reporting.conclusion import conclude
from verifier.result import Result
from verifier.sources.bundle import open_bundle


def verify(
    log: str | Path,
    *,
    key: bytes | str | Path | None = None,
    since: Head | str | Path | None = None,
    receipts: Iterable[str | Path] = (),
    nonce: str | None = None,
    challenge: str | Path | None = None,
    model: str | Path | None = None,
    log_only: bool = False,
    sample: int | str | None = None,
    steps: Iterable[str] = (),
    tolerance: float | None = None,
    absent: Absent | None = None,
    base: str | Path | Iterable[str | Path] = (),
    device: str = "cpu",
    workers: int = 1,
    scheduler: str | None = None,
    limits: Limits = DEFAULT_LIMITS,
    progress: Progress | None = None,
) -> Result:
    """Judge a log.bin, a run's directory or an exported ZIP. The arguments are the options of `poul verify`.

    Whatever the trainer wrote ends in a `Result`. An error is raised only for a fault in the caller's own
    arguments, files or workers, and for a file that is not a poul log.
    """
    options = Options(
        key=key if key is None or isinstance(key, bytes) else load_public_key(key),
        since=since if since is None or isinstance(since, Head) else read_head(Path(since), limits),
        receipts=tuple(genuine_receipt(Path(path), limits) for path in _several(receipts)),
        nonce=None if nonce is None else nonce.strip(),
        challenge=None if challenge is None else read_challenge(Path(challenge), limits),
        model=None if model is None else Path(model),
        log_only=log_only,
        sample=sample,
        steps=tuple(parse_steps(str(text)) for text in _several(steps)),
        tolerance=tolerance,
        absent=absent,
        base=_several(base),
        device=device,
        workers=workers,
        scheduler=scheduler,
        limits=limits,
        progress=progress,
    )
    for accepted in options.base:
        if not is_digest(accepted) and not Path(accepted).is_file():
            raise InputError(f"the base {accepted} is neither a safetensors file nor a digest of 64 digits")
    with open_bundle(Path(log), limits) as bundle:
        verification = Verification(bundle, options)
        verification.run()
    return conclude(verification)


def _several(names: str | Path | Iterable[str | Path]) -> tuple[str | Path, ...]:
    return (names,) if isinstance(names, str | Path) else tuple(names)
