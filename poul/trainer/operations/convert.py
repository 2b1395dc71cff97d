"""A release as files that other programs serve. The run remembers them, since `forget` cannot reach them."""

from pathlib import Path
from typing import NamedTuple

from poul.convert import mlflow
from poul.convert.conversions import (
    ENCODER,
    convert_to_directory,
    convert_to_file,
    encoder_at,
    encoder_needed,
    encoder_source,
)
from poul.convert.description import DESCRIPTION, is_converted
from poul.engine.model import Model
from poul.learners.table import family_of
from poul.protocol.errors import InputError
from poul.protocol.wording import listing
from poul.store.paths import Paths
from poul.support import disk
from poul.support.pretrained import open_model, remembered
from poul.trainer.operations.export import register_copy

TAKEN = "{} is taken by something other than a converted model; choose another name"
UNLISTED = "the model does not lie in its run, so `poul status` cannot say when this copy is out of date"


class Written(NamedTuple):
    path: Path
    encoder: Path | None  # a directory has none
    conversion: str
    bytes: int
    model_commitment: str
    warnings: list[str]


def write_converted(source: Path, target: str, out: Path, base: str | None = None) -> Written:
    run = source.resolve() if source.is_dir() else source.resolve().parent
    in_run = Paths(run).private.is_dir() and Paths(run).log.is_file()
    if in_run and out.resolve().is_relative_to(run):
        raise InputError(
            f"{out} is inside the run, where nothing may outlast a `forget`; choose another place"
        )
    if out.resolve() in (remembered(run), Path(base).resolve() if base else None):
        raise InputError(f"{out} is the run's base; choose another place")
    model = open_model(source, base)
    family = family_of(model.plan)
    conversion = family.targets.get(target, target)
    warnings = [] if in_run else [UNLISTED]
    if conversion in family.directories:
        size, encoder = _write_directory(model, conversion, out), None
        if conversion in family.directory_conversions:
            warnings += family.directory_warnings(model, conversion)
    else:
        size, encoder = _write_file(model, conversion, out), out.with_name(ENCODER)
    if in_run:  # only now, since the entry of an earlier file at this path holds until that is replaced
        register_copy(run, out, model.commitment())
    return Written(out, encoder, conversion, size, model.commitment().hex(), warnings)


def _write_file(model: Model, conversion: str, out: Path) -> int:
    data = convert_to_file(model, conversion)
    if out.name == ENCODER or (out.exists() and not (out.is_file() and is_converted(out))):
        raise InputError(TAKEN.format(out))
    out.parent.mkdir(parents=True, exist_ok=True)
    encoder = out.with_name(ENCODER)  # other files beside it may need a newer one
    disk.replace(encoder, encoder_source(max(encoder_at(encoder), encoder_needed(model, conversion))))
    disk.replace(out, data)
    return len(data)


def _write_directory(model: Model, conversion: str, out: Path) -> int:
    """The description goes first, so that the next attempt knows what an interrupted one has left."""
    own_names = {DESCRIPTION, *mlflow.FILES, *family_of(model.plan).directory_files}
    names = {path.name for path in out.iterdir()} - {DESCRIPTION + disk.TEMPORARY} if out.is_dir() else set()
    if out.is_file() or (names and not is_converted(out)):
        raise InputError(TAKEN.format(out))
    if others := sorted(name for name in names if name.removesuffix(disk.TEMPORARY) not in own_names):
        raise InputError(
            f"{out} also holds {listing(others)}, with which it would not verify; "
            "move that away, or choose another name"
        )
    files = convert_to_directory(model, conversion)
    disk.make_directory(out)
    for name, data in files.items():
        disk.replace(out / name, data)
    earlier = (path for path in out.iterdir() if path.name.removesuffix(disk.TEMPORARY) in own_names)
    disk.remove_all([path for path in earlier if path.name not in files])
    return sum(map(len, files.values()))
