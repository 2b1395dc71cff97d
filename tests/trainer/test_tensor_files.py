import numpy as np

from poul.protocol.files.tensors import dump_tensors
from poul.store.evidence.tensor_files import TYPES, file_parts


def test_the_parts_are_the_bytes_that_the_library_writes():
    values = np.arange(6).reshape(2, 3)
    tensors = {f"{name}/{dtype}": values.astype(dtype) for dtype in sorted(TYPES) for name in ("b", "ä", "A")}
    tensors |= {"scalar": np.array(2.5), "empty": np.zeros((0, 3), np.uint8), 'a "view"': values.T}
    assert b"".join(file_parts(tensors)) == dump_tensors(tensors)
