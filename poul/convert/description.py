"""What a converted file or directory says of itself: its release, and what the encoder needs to know."""

import json
import re
from pathlib import Path
from typing import NamedTuple

import msgspec

from poul.engine.model import Model
from poul.learners.truths import learnt_truths
from poul.protocol.errors import Unsupported, need
from poul.protocol.hashing import tagged
from poul.protocol.schema import Column, Schema

MOST_BYTES = 2**31 - 1  # of a converted file: protobuf's limit, and that of LightGBM's lengths
DESCRIPTION = "poul.json"  # in a directory; a file has it as its last line
ENDING_BYTES = 256
_ENDING = re.compile(rb',"model":"([0-9a-f]{64})","conversion":"([a-z]+/[0-9]+)"\}\s*\Z')


class Description:
    def __init__(self, model: Model, conversion: str) -> None:
        self.schema, self.layout = Schema.from_bytes(model.schema), model.recipe.layout
        need(self.schema.stores_like(self.layout), "the model's schema does not fit its program")
        self.inputs = [field for field in self.layout.fields if field.role == "input"]
        self._release = salt_for(model, conversion) | _release(model, conversion)
        self.conversion = conversion
        self._truths = {} if conversion.endswith("/1") else learnt_truths(model)  # a /1 is frozen

    def line(self, **more: object) -> str:
        """ASCII, with a line feed on each side."""
        schema = self.schema
        encodable = schema.source == "table" and not schema.tokens  # tokens come from the base's tokenizer
        described: dict[str, object] = {
            "task": self.layout.task,
            "outputs": schema.output_names,
            "inputs": [[field.name, field.dtype, field.shape, field.encoding] for field in self.inputs],
            "columns": [_described(column) for column in schema.columns if encodable],
            "na": schema.na,
        }
        if schema.offset:
            described["offset"] = schema.offset
        if schema.decimal_commas:
            described["decimal_commas"] = True
        if self._truths:
            described["truths"] = self._truths
        whole = described | more | self._release
        return f"\n{json.dumps(whole, separators=(',', ':'))}\n"


def _described(column: Column) -> list[object]:
    """The first encoder knows no rules, and fails on a column that has any."""
    rules = {name: rule for name, rule in msgspec.to_builtins(column).items() if name not in ("name", "kind")}
    return [column.name, column.kind, *([rules] if rules else [])]


def salt_for(model: Model, conversion: str) -> dict[str, str]:
    """It goes beside the weights, so that their digest in a certificate tests no guess. A /1 has none."""
    return {} if conversion.endswith("/1") else {"salt": tagged("conversion-salt", model.manifest.salt).hex()}


def _release(model: Model, conversion: str) -> dict[str, str]:
    return {"origin": model.manifest.origin, "model": model.commitment().hex(), "conversion": conversion}


def directory_description(model: Model, conversion: str) -> bytes:
    return f"{json.dumps(_release(model, conversion), separators=(',', ':'))}\n".encode()


class StatedRelease(NamedTuple):
    """What a file says of itself. Nothing is checked."""

    commitment: bytes
    conversion: str


def stated_release(path: Path) -> StatedRelease | None:
    path = path / DESCRIPTION if path.is_dir() else path
    if not path.is_file():
        return None
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - ENDING_BYTES))
        match = _ENDING.search(file.read(ENDING_BYTES))
    return StatedRelease(bytes.fromhex(match[1].decode()), match[2].decode()) if match else None


def is_converted(path: Path) -> bool:
    """Whether it says so."""
    return stated_release(path) is not None


def vote_weights(model: Model) -> dict[int, int]:
    return {shard: size if model.plan.vote_weights == "size" else 1 for shard, size in model.sizes.items()}


def check_size(size: int) -> None:
    if size > MOST_BYTES:
        raise Unsupported("the converted file would take over 2 GB, which its format cannot hold")
