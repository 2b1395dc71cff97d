"""A safetensors file with fixed bytes. The library does not promise to keep its order."""

import json
from collections.abc import Mapping
from typing import Any

from poul.protocol.errors import Unsupported
from poul.protocol.files.tensors import Tensors
from poul.protocol.hashing import raw_bytes

KINDS = {"i": "I", "u": "U", "f": "F"}


def tensor_file(tensors: Tensors, metadata: Mapping[str, str] | None = None) -> bytes:
    """The widest types come first."""
    names = sorted(tensors, key=lambda name: (-tensors[name].itemsize, name))
    if "__metadata__" in names:
        raise Unsupported("the model cannot be converted: a tensor has a reserved name")
    header, end = dict[str, Any]({"__metadata__": metadata} if metadata else {}), 0
    for name in names:
        array, start, end = tensors[name], end, end + tensors[name].nbytes
        dtype = "BOOL" if array.dtype == bool else f"{KINDS[array.dtype.kind]}{8 * array.itemsize}"
        header[name] = {"dtype": dtype, "shape": array.shape, "data_offsets": [start, end]}
    text = json.dumps(header, separators=(",", ":"), ensure_ascii=bool(metadata)).encode()
    text += b" " * (-len(text) % 8)
    return b"".join([len(text).to_bytes(8, "little"), text, *(raw_bytes(tensors[name]) for name in names)])
