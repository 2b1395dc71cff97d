"""Whether a file is the conversion of a release. The file is compared, and never parsed or run."""

from pathlib import Path
from typing import NamedTuple

from poul.convert.conversions import ENCODER, convert, encoder_source
from poul.convert.description import read_claim
from poul.engine.model import Model
from poul.protocol.errors import Invalid, need


class Converted(NamedTuple):
    conversion: str
    encoder: Path | None  # if one lay beside the file, and so was compared too


def is_converted(path: Path) -> bool:
    """Whether the file says so."""
    return path.is_file() and read_claim(path) is not None


def check_converted(model: Model, path: Path) -> Converted:
    """Raises `Invalid` if a byte differs, and `Unsupported` for a conversion that this poul cannot make."""
    if (claim := read_claim(path)) is None:
        raise Invalid(f"{path.name} is not a file of `poul convert`")
    need(
        claim.commitment == model.commitment(),
        f"{path.name} was converted from another release than the latest, or from another run",
    )
    need(
        _holds(path, convert(model, claim.conversion)),
        f"{path.name} is not the {claim.conversion} conversion of the release that it names",
    )
    encoder = path.with_name(ENCODER)
    if not encoder.exists():
        return Converted(claim.conversion, None)
    need(_holds(encoder, encoder_source()), f"{ENCODER} beside {path.name} is not the one that poul writes")
    return Converted(claim.conversion, encoder)


def _holds(path: Path, expected: bytes) -> bool:
    return path.is_file() and path.stat().st_size == len(expected) and path.read_bytes() == expected
