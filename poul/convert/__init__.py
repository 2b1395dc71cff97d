"""A release as a file that other programs serve. docs/spec/conversions.md defines the files.

`verify --model` trusts this package when it is given such a file. A conversion is a function of the release
alone, so that the verifier can repeat it and compare bytes.
"""

from poul.convert.checking import Converted, check_converted, is_converted
from poul.convert.conversions import ENCODER, NEWEST, convert, encoder_source

__all__ = ["ENCODER", "NEWEST", "Converted", "check_converted", "convert", "encoder_source", "is_converted"]
