"""What a frozen encoder gives for each record. It runs on one record at a time, so it need run only once."""

from collections.abc import Callable, Iterator, Mapping
from itertools import accumulate

import numpy as np

from poul.engine.network.program.lengths import Array, Cuts, cut_fields, own_lengths, resized
from poul.engine.network.program.program import Program, feature_types
from poul.protocol.hashing import raw, tagged

# Runs a program's encoder on a batch of one. It gives None if an index is out of range.
Encode = Callable[[Program, Mapping[str, Array]], Mapping[str, Array] | None]

MOST_BYTES = 2**30  # that are remembered; any further record is computed each time
ENTRY_BYTES = 256  # beside its values


class Features:
    """`known` holds a record's features as one row, under the digest of its prepared inputs."""

    def __init__(self, program: Program, cuts: Cuts, encode: Encode) -> None:
        self._program, self._cuts, self._encode = program, cuts, encode
        self._types, self._inputs = feature_types(program), program.layout.named("input")
        self.width = sum(kind.size for kind in self._types.values())
        self.known: dict[bytes, Array] = {}

    def __call__(self, prepared: Mapping[str, Array]) -> dict[str, Array]:
        """For a batch, in the shapes that they have at the sealed length."""
        rows = np.stack([self._row(key, prepared, i) for i, key in enumerate(self.keys(prepared))])
        ends = accumulate(kind.size for kind in self._types.values())
        return {
            name: rows[:, end - kind.size : end].reshape(-1, *kind.shape).copy()
            for (name, kind), end in zip(self._types.items(), ends, strict=True)
        }

    def keys(self, prepared: Mapping[str, Array]) -> Iterator[bytes]:
        for i in range(len(prepared[self._inputs[0]])):
            yield tagged("encoder-input", *(raw(prepared[name][i]) for name in self._inputs))

    def remember(self, key: bytes, row: Array) -> None:
        if (len(self.known) + 1) * (row.nbytes + ENTRY_BYTES) <= MOST_BYTES:
            self.known[key] = row

    def _row(self, key: bytes, prepared: Mapping[str, Array], index: int) -> Array:
        if key in self.known:
            return self.known[key]
        program, record = self._program, {name: prepared[name][index : index + 1] for name in self._inputs}
        if program.cut:
            program = self._cuts.for_encoder(int(own_lengths(program, record)[0]))
        results = self._encode(program, cut_fields(program, record))
        if results is None:
            row = np.full(self.width, np.nan, np.float32)
        else:
            parts = [resized(results[name][0], kind.shape).ravel() for name, kind in self._types.items()]
            row = np.concatenate(parts) + np.float32(0)
        self.remember(key, row)
        return row
