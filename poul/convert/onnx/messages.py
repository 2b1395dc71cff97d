"""ONNX's protobuf messages, with the field numbers of onnx.proto.

They are written here because protobuf libraries do not promise the same bytes from one version to the next.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Attribute = int | str | list[int] | list[str] | NDArray[Any]

IR_VERSION = 8
ML = "ai.onnx.ml"
OPSETS = {"": 18, ML: 3}
TYPES = {
    "float32": 1,
    "uint8": 2,
    "int8": 3,
    "int16": 5,
    "int32": 6,
    "int64": 7,
    "bool": 9,
    "float64": 11,
}
BATCH = "records"


def _varint(number: int) -> bytes:
    number &= 2**64 - 1
    digits = bytearray()
    while number > 127:
        digits.append(number & 127 | 128)
        number >>= 7
    return bytes([*digits, number])


def field(number: int, *values: int | str | bytes) -> bytes:
    """Repeated values are not packed."""
    whole, sized, parts = _varint(number << 3), _varint(number << 3 | 2), []
    for value in values:
        if isinstance(value, int):
            parts += [whole, _varint(value)]
        else:
            data = value.encode() if isinstance(value, str) else value
            parts += [sized, _varint(len(data)), data]
    return b"".join(parts)


def tensor(name: str, array: NDArray[Any]) -> bytes:
    data = array.astype(array.dtype.newbyteorder("<"), copy=False).tobytes()
    return field(1, *array.shape) + field(2, TYPES[array.dtype.name]) + field(8, name) + field(9, data)


def _attribute(name: str, value: Attribute) -> bytes:
    if isinstance(value, np.ndarray):
        content, kind = field(5, tensor("", value)), 4
    elif isinstance(value, list):
        content, kind = (field(9, *value), 8) if isinstance(value[0], str) else (field(8, *value), 7)
    else:
        content, kind = (field(4, value), 3) if isinstance(value, str) else (field(3, value), 2)
    return field(1, name) + content + field(20, kind)


def node(op: str, inputs: Sequence[str], output: str, attributes: Mapping[str, Attribute]) -> bytes:
    domain, _, name = op.rpartition(":")
    given = [_attribute(key, attributes[key]) for key in sorted(attributes)]
    return field(1, *inputs) + field(2, output) + field(4, name) + field(5, *given) + field(7, domain)


def batch_of(name: str, dtype: str, shape: Sequence[int | None]) -> bytes:
    """An input or an output, with the records on its first axis. None is an axis of unknown length."""
    axes = [field(2, BATCH), *(b"" if size is None else field(1, size) for size in shape)]
    return field(1, name) + field(2, field(1, field(1, TYPES[dtype]) + field(2, field(1, *axes))))


def model(
    nodes: Iterable[bytes],
    constants: Iterable[bytes],
    inputs: Iterable[bytes],
    output: bytes,
    description: str,
) -> bytes:
    """The description's field comes last, so that it is the file's last line."""
    graph = [field(1, *nodes), field(2, "poul"), field(5, *constants), field(11, *inputs), field(12, output)]
    opsets = [field(1, domain) + field(2, version) for domain, version in OPSETS.items()]
    metadata = field(1, "poul") + field(2, description)
    parts = [field(1, IR_VERSION), field(2, "poul"), field(7, b"".join(graph)), field(8, *opsets)]
    return b"".join([*parts, field(14, metadata)])
