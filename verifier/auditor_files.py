"""The auditor's pretrained bases and converted model, read on behalf of the core."""

import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import safetensors
from numpy.typing import NDArray

from poul.convert.description import is_converted, salt_for
from poul.engine.model import Model
from poul.protocol.errors import InputError, Undecidable
from poul.protocol.files.evidence import file_digest
from poul.protocol.files.model import MANIFEST
from poul.protocol.pretrained import PinnedFile
from poul.support import pretrained
from verifier.core.findings import ConvertedModel
from verifier.core.opened.stages import ReplayContext
from verifier.core.options import AuditOptions


def with_auditor_files(options: AuditOptions, named: Sequence[str | Path], run: Path) -> AuditOptions:
    """Adds the bases that --base names, and the comparison that a converted --model needs."""
    bases = Bases.named(named, run) if named else None
    if options.model and _is_conversion(options.model):
        options = replace(options, model=None, conversion=partial(_compare_conversion, options.model, bases))
    return replace(options, base=bases)


def is_digest(base: str | Path) -> bool:
    return isinstance(base, str) and re.fullmatch("[0-9a-fA-F]{64}", base.strip()) is not None


@dataclass(frozen=True)
class Bases:
    """What --base names. It fits `verifier.core.opened.base.AcceptedBases`."""

    unseen: tuple[str, ...]
    own: tuple[Path, ...]
    places: tuple[Path, ...]  # `own`, and where the trainer says that a base accepted unseen lies
    hub_names: tuple[str, ...]

    @classmethod
    def named(cls, bases: Sequence[str | Path], run: Path) -> "Bases":
        unseen = tuple(str(base).strip().lower() for base in bases if is_digest(base))
        own = tuple(_place(base) for base in bases if not is_digest(base))
        last = pretrained.remembered(run) if unseen else None
        places = (*own, last) if last and pretrained.is_directory(last) else own
        return cls(unseen, own, places, tuple(filter(None, map(pretrained.hub_name, bases))))

    def digests(self) -> set[bytes]:
        return set().union(*map(pretrained.published_digests, self.own))

    def files(self, wanted: Sequence[PinnedFile]) -> Collection[str]:
        return pretrained.find_files(self.own, wanted).keys()

    def tensors(self, wanted: Collection[bytes]) -> dict[bytes, NDArray[Any]]:
        found: dict[bytes, NDArray[Any]] = {}
        for place in self.places:
            with suppress(InputError):  # one of them may be the trainer's
                found |= pretrained.find_base_tensors([place], wanted)
        return found


def _place(base: str | Path) -> Path:
    if not pretrained.hub_name(base) and not Path(base).exists():
        raise InputError(
            f"the base {base} is neither a safetensors file nor a digest of 64 digits, "
            "nor a model's directory or its full name on the Hugging Face Hub"
        )
    return Path(base).absolute() if Path(base).is_file() else pretrained.base_directory(base)


def _is_conversion(path: Path) -> bool:
    """Or else a model's own file. The auditor chose it, so any other kind says nothing about the trainer."""
    if is_converted(path):
        return True
    with suppress(safetensors.SafetensorError, OSError), safetensors.safe_open(path, framework="np") as file:
        names = file.keys()
        if MANIFEST in names:
            return False
    raise InputError(
        f"{path} is not a poul model, or only part of one; "
        "give a run's model.safetensors, or a file or directory as `poul convert` wrote it"
    )


def _compare_conversion(
    path: Path, bases: Bases | None, model: Model, context: ReplayContext
) -> ConvertedModel:
    """Converts the release again, and raises unless `path` holds exactly that."""
    from poul.convert.conversions import check_converted  # no other audit loads the learners' folders

    sealed = model.recipe.pretrained
    if sealed.outside:
        files = pretrained.find_files(bases.places if bases else (), sealed.files)
        if len(files) < len(sealed.files):
            raise Undecidable("the conversion cannot be repeated until --base gives the pinned files")
        model = replace(model, base=pretrained.Lazy(context.base), files=files)
    conversion, encoder, names = check_converted(model, path)
    checked = [path / name for name in names] or [path, *filter(None, [encoder])]
    # A certificate is public, and the digest of unsalted weights would confirm a guess at a forgotten record.
    is_salted = salt_for(model, conversion) or conversion.startswith("mlflow/")
    digests = {file.name: file_digest(file.read_bytes()).hex() for file in checked if is_salted}
    converted = ConvertedModel(conversion, encoder, names, digests)
    named = [name.lower() for name in bases.hub_names] if bases else []
    if (
        converted.conversion.startswith("peft/")
        and sealed.name
        and named
        and sealed.name.lower() not in named
    ):
        raise Undecidable(
            f"PEFT would load this adapter onto {sealed.name}, which is not the base that you named and "
            f"could hold any weights; if you trust its publisher, verify with --base {sealed.name}"
        )
    return converted
