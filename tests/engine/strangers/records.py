"""What the second implementations share: a stage's members as columns, and sums in a fixed order."""

import math
from collections import defaultdict, namedtuple

import numpy as np

M = float(np.finfo(np.float32).max)

# Each part has a row for each record, and a column for each element.
Records = namedtuple("Records", "number category count target weight offset")


def part_of(field, has_counts):
    role, encoding = field.get("role", "input"), field.get("encoding")
    if role != "input":
        return role
    if encoding in ("vocabulary", "buckets"):
        return "category"
    return "count" if has_counts and (encoding, field["dtype"]) == ("counts", "uint8") else "number"


def read_records(layout, rows, has_counts=False):
    fields = layout["fields"]
    stored = np.frombuffer(
        b"".join(rows), [(f["name"], f["dtype"], tuple(f.get("shape", ()))) for f in fields]
    )
    parts = {
        name: np.zeros((len(rows), 0), np.int64 if name == "category" else float) for name in Records._fields
    }
    for field in fields:
        name = part_of(field, has_counts)
        cells = stored[field["name"]].reshape(len(rows), math.prod(field.get("shape", ())))
        parts[name] = np.hstack([parts[name], cells])
    return Records(**parts)


def total(values):
    """Adds along the last axis, from the first to the last. NumPy's `sum` adds in another order."""
    values = np.asarray(values, float)
    return np.cumsum(values, axis=-1)[..., -1] if values.shape[-1] else np.zeros(values.shape[:-1])


def owners_of(categories, lots):
    """How many owners have each category."""
    owners = defaultdict(set)
    for category, lot in zip(categories.tolist(), lots, strict=True):
        owners[category].add(lot)
    return {category: len(held) for category, held in owners.items()}
