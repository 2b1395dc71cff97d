"""A release as a file or a directory that other programs serve. docs/spec/conversions.md defines them.

`verify --model` trusts this package when it is given one. A conversion is a function of the release and of
what that pins, so that the verifier can repeat it and compare bytes.
"""

from poul.convert.checking import Converted, check_converted, is_converted
from poul.convert.conversions import (
    DIRECTORIES,
    ENCODER,
    NEWEST,
    convert,
    convert_to_directory,
    encoder_source,
)

__all__ = [
    "DIRECTORIES",
    "ENCODER",
    "NEWEST",
    "Converted",
    "check_converted",
    "convert",
    "convert_to_directory",
    "encoder_source",
    "is_converted",
]
