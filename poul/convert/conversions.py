"""Making a conversion that a learner declares, and checking one. It is compared, and never parsed or run."""

import pkgutil
from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from poul.convert.description import DESCRIPTION, Description, directory_description, salt_for, stated_release
from poul.engine.context import controlled_numpy
from poul.engine.model import Model
from poul.learners.table import family_of
from poul.protocol.errors import Invalid, Undecidable, Unsupported, need
from poul.protocol.schema import Schema
from poul.protocol.tables import Imported
from poul.protocol.wording import listing

ENCODER = "poul_encoder.py"
# Both are handed out under the first name, and are frozen. Each reads all earlier files.
ENCODERS = ENCODER, "encoder_2.py"


def convert_to_file(model: Model, conversion: str) -> bytes:
    """Raises `Unsupported` for a model that the format cannot hold."""
    write = _find(model, conversion, family_of(model.plan).file_conversions)
    data: bytes = write(model, Description(model, conversion))
    return data


def convert_to_directory(model: Model, conversion: str) -> dict[str, bytes]:
    """Its files by name, the description first."""
    write = _find(model, conversion, family_of(model.plan).directories)
    with controlled_numpy(), np.errstate(all="ignore"):
        return {
            DESCRIPTION: directory_description(model, conversion),
            **write(model, salt_for(model, conversion)),
        }


def _find(model: Model, conversion: str, known: Mapping[str, Imported]) -> Any:
    if not model.shards:
        raise Unsupported("the model has no shard left, since every record was forgotten")
    if conversion not in known:
        family = family_of(model.plan)
        targets = ", ".join(f"--to {target}" for target in family.targets)
        raise Unsupported(
            f"poul has no conversion {conversion!r} for {family.noun}, though a newer poul may; "
            f"it has {targets}"
        )
    return pkgutil.resolve_name(known[conversion].path)


def encoder_source(version: int = 1) -> bytes:
    """It reads the columns from the converted file, so no name becomes code."""
    return (files(__package__) / ENCODERS[version - 1]).read_bytes()


def encoder_needed(model: Model, conversion: str) -> int:
    return 1 if conversion.endswith("/1") and not Schema.from_bytes(model.schema).has_rules else 2


def encoder_at(path: Path) -> int:
    """Its version, or 0 if poul did not write it."""
    return next((n for n in range(1, len(ENCODERS) + 1) if _holds(path, encoder_source(n))), 0)


class Converted(NamedTuple):
    conversion: str
    encoder: Path | None = None  # if one lay beside the file, and so was compared too
    files: tuple[str, ...] = ()  # all that a directory holds


def check_converted(model: Model, path: Path) -> Converted:
    """Raises `Invalid` if a byte differs, and `Unsupported` for a conversion that this poul cannot make."""
    if (stated := stated_release(path)) is None:
        raise Invalid(f"{path.name} is not a file of `poul convert`")
    need(
        stated.commitment == model.commitment(),
        f"{path.name} was converted from another release than the latest, or from another run",
    )
    if path.is_dir():
        return _check_directory(model, path, stated.conversion)
    need(
        _holds(path, convert_to_file(model, stated.conversion)),
        f"{path.name} is not the {stated.conversion} conversion of the release that it names",
    )
    encoder = path.with_name(ENCODER)
    if not encoder.exists():
        return Converted(stated.conversion)
    need(version := encoder_at(encoder), f"{ENCODER} beside {path.name} is not the one that poul writes")
    if version < encoder_needed(model, stated.conversion):
        raise Undecidable(f"{ENCODER} beside {path.name} is too old to read it; convert the model again")
    return Converted(stated.conversion, encoder)


def _check_directory(model: Model, directory: Path, conversion: str) -> Converted:
    """A copy easily gains or loses a file, so that accuses nobody. But either can change what is served."""
    expected, present = convert_to_directory(model, conversion), {path.name for path in directory.iterdir()}
    for name in sorted(present & expected.keys()):
        need(
            _holds(directory / name, expected[name]),
            f"{name} in {directory.name} is not that of the {conversion} conversion of the release",
        )
    if missing := sorted(expected.keys() - present):
        raise Undecidable(f"{directory.name} lacks {listing(missing)} of the conversion; get all its files")
    if extra := sorted(present - expected.keys()):
        raise Undecidable(
            f"{directory.name} also holds {listing(extra)}, which the conversion does not, and which could "
            "change what is served; serve and verify the directory as `poul convert` wrote it"
        )
    return Converted(conversion, files=tuple(sorted(expected)))


def _holds(path: Path, expected: bytes) -> bool:
    if not path.is_file() or not len(expected) <= path.stat().st_size <= 2 * len(expected):
        return False
    if (data := path.read_bytes()) != expected and data.replace(b"\r\n", b"\n") == expected:
        raise Undecidable(
            f"the line ends of {path.name} were changed, as git or FTP may do; copy it as binary"
        )
    return data == expected
