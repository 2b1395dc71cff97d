"""A pretrained base is the one input that no replay can vouch for, so the auditor must accept it."""

import re
from collections.abc import Sequence
from pathlib import Path

from poul.engine.learner import Recipe
from poul.protocol.hashing import tagged
from poul.support.pretrained import published_digests
from verifier.result import Finding


def base_digest(recipe: Recipe) -> str:
    return tagged("base", *sorted(recipe.base_digests)).hex()


def is_digest(base: str | Path) -> bool:
    return isinstance(base, str) and re.fullmatch("[0-9a-fA-F]{64}", base.strip()) is not None


def unaccepted_base(recipe: Recipe, accepted: Sequence[str | Path]) -> Finding | None:
    digest = base_digest(recipe)
    if not recipe.base_digests or any(is_digest(b) and str(b).strip().lower() == digest for b in accepted):
        return None
    files = [Path(base) for base in accepted if not is_digest(base)]
    unknown = recipe.base_digests.difference(*map(published_digests, files))
    if unknown:
        whose = "are not in the base that you gave" if accepted else "come from a pretrained base"
        message = (
            f"{len(unknown):,} of the program's tensors {whose}, and could have seen anyone's records; "
            f"give the published safetensors file with --base, or accept them unseen with --base {digest}"
        )
        return Finding("evidence", message, "inconclusive")
    return None
