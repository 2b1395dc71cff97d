"""A release as a file that other programs serve. The run remembers it, since `forget` cannot reach it."""

from pathlib import Path
from typing import NamedTuple

from poul.convert import ENCODER, NEWEST, convert, encoder_source, is_converted
from poul.engine.model import read_model
from poul.protocol.errors import InputError
from poul.trainer.operations.export import register_copy
from poul.trainer.store import disk
from poul.trainer.store.paths import Paths

UNLISTED = "the model does not lie in its run, so `poul status` cannot say when this copy is out of date"


class Written(NamedTuple):
    path: Path
    encoder: Path
    conversion: str
    bytes: int
    model_commitment: str
    warnings: list[str]


def write_converted(source: Path, target: str, out: Path) -> Written:
    run = source.resolve() if source.is_dir() else source.resolve().parent
    in_run = Paths(run).private.is_dir() and Paths(run).log.is_file()
    _check_destination(out, run if in_run else None)
    model = read_model(source)
    data, commitment = convert(model, NEWEST[target]), model.commitment()
    out.parent.mkdir(parents=True, exist_ok=True)
    disk.replace(out.with_name(ENCODER), encoder_source())
    disk.replace(out, data)
    if in_run:  # only now, since the entry of an earlier file at this path holds until that is replaced
        register_copy(run, out, commitment)
    warnings = [] if in_run else [UNLISTED]
    return Written(out, out.with_name(ENCODER), NEWEST[target], len(data), commitment.hex(), warnings)


def _check_destination(out: Path, run: Path | None) -> None:
    if run and out.resolve().is_relative_to(run):
        raise InputError(
            f"{out} is inside the run, where nothing may outlast a `forget`; choose another place"
        )
    if out.name == ENCODER or (out.exists() and not is_converted(out)):
        raise InputError(f"{out} is taken by something other than a converted model; choose another name")
