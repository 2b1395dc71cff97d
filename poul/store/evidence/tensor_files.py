"""A safetensors file as the parts to write. The library gives the same bytes, but copies each array twice."""

import math
from collections.abc import Mapping

import msgspec
import numpy as np

from poul.protocol.files.tensors import Tensors
from poul.protocol.hashing import raw_bytes
from poul.protocol.layout import ValueType

# In the order in which the library stores them, which keeps each array aligned.
TYPES = {
    "uint64": "U64",
    "int64": "I64",
    "float64": "F64",
    "float32": "F32",
    "uint32": "U32",
    "int32": "I32",
    "float16": "F16",
    "uint16": "U16",
    "int16": "I16",
    "int8": "I8",
    "uint8": "U8",
    "bool": "BOOL",
}


def file_parts(tensors: Tensors) -> list[bytes | memoryview]:
    types = {name: ValueType(array.dtype.name, array.shape) for name, array in tensors.items()}
    arrays = (tensors[name] for name in _in_order(types))
    return [header(types), *(raw_bytes(a.astype(a.dtype.newbyteorder("<"), copy=False)) for a in arrays)]


def header(types: Mapping[str, ValueType]) -> bytes:
    described, end = {}, 0
    for name in _in_order(types):
        dtype, shape = types[name]
        start, end = end, end + math.prod(shape) * np.dtype(dtype).itemsize
        described[name] = {"dtype": TYPES[dtype], "shape": shape, "data_offsets": [start, end]}
    text = msgspec.json.encode(described)
    text += b" " * (-len(text) % 8)
    return len(text).to_bytes(8, "little") + text


def _in_order(types: Mapping[str, ValueType]) -> list[str]:
    ranks = list(TYPES)
    return sorted(types, key=lambda name: (ranks.index(types[name].dtype), name))
