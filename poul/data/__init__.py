"""Users' files as records. docs/data.md describes every format."""

from poul.data.arrays.records import from_arrays
from poul.data.ids import normalise_id
from poul.data.lists import read_ids
from poul.data.options import Options
from poul.data.reading import read, read_as
from poul.data.records import Chunk, Records
from poul.data.sample import DIGITS_CREDIT, digits
from poul.protocol.schema import Column, Schema

__all__ = [
    "DIGITS_CREDIT",
    "Chunk",
    "Column",
    "Options",
    "Records",
    "Schema",
    "digits",
    "from_arrays",
    "normalise_id",
    "read",
    "read_as",
    "read_ids",
]
