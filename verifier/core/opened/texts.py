"""No model reads a text's padding, so other values there could disguise a copy, or hold anyone's data."""

import numpy as np
from numpy.typing import NDArray

from poul.protocol.hashing import Bytes
from poul.protocol.layout import Layout
from poul.protocol.schema import IGNORED, NEXT_TOKENS, TOKEN_IDS, TOKEN_MASK, Padding, Schema


def misspelt(schema: Schema, rows: Bytes) -> NDArray[np.bool_]:
    """For each record of tokens, whether its mask, padding or labels are those of no text."""
    assert schema.tokens
    fields = schema.layout.split(rows)
    ids, mask = fields[TOKEN_IDS], fields[TOKEN_MASK]
    own = np.arange(mask.shape[1]) < np.count_nonzero(mask, axis=1).clip(1)[:, None]
    wrong = (mask != own) | (~own & (ids != schema.tokens.pad))
    if NEXT_TOKENS in fields:
        wrong |= fields[NEXT_TOKENS] != np.where(own, ids, IGNORED)
    found: NDArray[np.bool_] = wrong.any(axis=1)
    return found


def repadded(layout: Layout, padding: Padding | None, rows: Bytes) -> Bytes:
    """With poul's own padding under the mask. A data set may bring any other."""
    fields = layout.split(rows) if padding else {}
    ids, mask = fields.get(TOKEN_IDS), fields.get(TOKEN_MASK)
    if padding is None or ids is None or mask is None or ids.shape != mask.shape:
        return rows
    return layout.join(
        fields | {TOKEN_IDS: np.where(mask == 0, np.array(padding.pad).astype(ids.dtype), ids)}
    )
