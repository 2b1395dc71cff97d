"""A pretrained base is the one input that no replay can vouch for, so the auditor must accept it."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from poul.engine.network.program.program import Program
from poul.protocol.hashing import tagged
from poul.support.pretrained import published_digests
from verifier.result import Finding


def base_digest(program: Program) -> str:
    return tagged("base", *sorted(program.base_digests)).hex()


def is_digest(base: str | Path) -> bool:
    return isinstance(base, str) and re.fullmatch("[0-9a-fA-F]{64}", base.strip()) is not None


def check_base(program: Program, accepted: Sequence[str | Path]) -> Iterator[Finding]:
    digest = base_digest(program)
    if not program.base_digests or any(is_digest(b) and str(b).strip().lower() == digest for b in accepted):
        return
    files = [Path(base) for base in accepted if not is_digest(base)]
    unknown = program.base_digests.difference(*map(published_digests, files))
    if unknown:
        whose = "are not in the base that you gave" if accepted else "come from a pretrained base"
        message = (
            f"{len(unknown):,} of the program's tensors {whose}, and could have seen anyone's records; "
            f"give the published safetensors file with --base, or accept them unseen with --base {digest}"
        )
        yield Finding("evidence", message, "inconclusive")
