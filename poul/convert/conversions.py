"""The table of conversions. A released name keeps its bytes for ever; other bytes need a new name."""

from collections.abc import Callable
from importlib.resources import files

from poul.convert.description import Description
from poul.engine.model import Model
from poul.protocol.errors import Unsupported
from poul.protocol.tables import Imported, Table

ENCODER = "poul_encoder.py"
NEWEST = {"onnx": "onnx/1", "lightgbm": "lightgbm/1"}

CONVERSIONS: Table[Callable[[Model, Description], bytes]] = Table(
    "conversion",
    {
        "onnx/1": Imported("poul.convert.onnx.model:to_onnx"),
        "lightgbm/1": Imported("poul.convert.lightgbm:to_lightgbm"),
    },
)


def convert(model: Model, conversion: str) -> bytes:
    """Raises `Unsupported` for a model that the format cannot hold."""
    if not model.shards:
        raise Unsupported("the model has no shard left, since every record was forgotten")
    return CONVERSIONS[conversion](model, Description(model, conversion))


def encoder_source() -> bytes:
    """The same for every model: it reads the columns from the converted file, so no name becomes code."""
    return (files(__package__) / ENCODER).read_bytes()
