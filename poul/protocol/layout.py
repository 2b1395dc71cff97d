"""What a record's bytes mean. Records travel as rows of a two-dimensional byte array."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, Literal, NamedTuple, get_args

import msgspec
import numpy as np
from numpy.typing import ArrayLike, NDArray

from poul.protocol.errors import Unsupported, need
from poul.protocol.hashing import Bytes
from poul.protocol.limits import Limits
from poul.protocol.wire import Message, Name, Natural, Positive

Dtype = Literal["bool", "uint8", "int8", "int16", "int32", "int64", "float32", "float64"]
Role = Literal["input", "target", "weight", "offset"]
Task = Literal["classification", "multilabel", "regression", "custom"]

_STORED_AS: dict[str, np.dtype[Any]] = {name: np.dtype(name).newbyteorder("<") for name in get_args(Dtype)}

# The name of the one input that a `joined` layout gives the model.
JOINED = "inputs"
FLOAT32_MAX = 3.4028234663852886e38
CACHED_BYTES = 2**19  # of the records that are put together at once


class ValueType(NamedTuple):
    """A value inside a program, which computes in float32, int64 and bool only."""

    dtype: str
    shape: tuple[int, ...]

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class Field(Message, frozen=True):
    """One named array of every record, and how it is prepared for the model.

    raw         passed as it is
    columns     standardised element by element; a target is scaled back in predictions
    channels    standardised along the first axis
    buckets     each element is a hash bucket below `buckets`, and becomes a one-hot vector
    vocabulary  each element is a category's 64-bit hash, or 0 if it is missing. A network gets one
                vector of `buckets` inputs for the whole field, and fits which category has which
    counts      hashed n-gram counts, of which the model gets the square roots

    NaN is a missing value. With `flag_missing`, the model also learns which were missing.
    `mean` and `scale` are declared together, or else fitted by each shard's first stage.
    """

    name: Name
    dtype: Dtype
    shape: Annotated[tuple[Positive, ...], msgspec.Meta(max_length=6)] = ()
    role: Role = "input"
    encoding: Literal["raw", "columns", "channels", "buckets", "vocabulary", "counts"] = "raw"
    flag_missing: bool = False
    buckets: Natural = 0
    mean: tuple[float, ...] = ()
    scale: tuple[float, ...] = ()

    @property
    def stored_as(self) -> np.dtype[Any]:
        return _STORED_AS[self.dtype]

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.stored_as.itemsize

    @property
    def scales(self) -> int:
        """How many means and scales standardise the field."""
        return {"columns": math.prod(self.shape), "channels": math.prod(self.shape[:1])}.get(self.encoding, 0)

    @property
    def prepared(self) -> ValueType:
        """One record's value as the model sees it. Missing flags follow the values on the first axis."""
        if self.encoding == "buckets":
            return ValueType("float32", (*self.shape, self.buckets))
        if self.encoding == "vocabulary":
            return ValueType("float32", (self.buckets,))
        if self.flag_missing:
            return ValueType("float32", (2 * math.prod(self.shape[:1]), *self.shape[1:]))
        if self.encoding != "raw" or self.dtype == "float32":
            return ValueType("float32", self.shape)
        return ValueType("bool" if self.dtype == "bool" else "int64", self.shape)


class Layout(Message, frozen=True):
    """A record is its fields' little-endian bytes, one after another.

    With `joined`, the prepared inputs are flattened into one vector; otherwise each is an argument
    of the model. `outputs` counts the classes, labels or regression targets.
    """

    fields: Annotated[tuple[Field, ...], msgspec.Meta(min_length=1, max_length=256)]
    task: Task
    outputs: Natural
    joined: bool = False

    def __post_init__(self) -> None:
        if len({field.name for field in self.fields}) != len(self.fields):
            raise ValueError("two fields have one name")

    @property
    def record_bytes(self) -> int:
        return sum(field.nbytes for field in self.fields)

    @property
    def needs_format_3(self) -> bool:
        return any(field.dtype == "float64" or field.role in ("weight", "offset") for field in self.fields)

    def field_of(self, role: Role) -> Field | None:
        """The first with that role."""
        return next((field for field in self.fields if field.role == role), None)

    def named(self, role: str) -> list[str]:
        """The names under which a program finds the prepared inputs or targets."""
        names = [field.name for field in self.fields if field.role == role]
        return [JOINED] if self.joined and role == "input" else names

    def prepared(self) -> dict[str, ValueType]:
        """One record's inputs and targets as the program sees them."""
        types = {field.name: field.prepared for field in self.fields}
        if not self.joined:
            return types
        width = sum(types.pop(field.name).size for field in self.fields if field.role == "input")
        return {JOINED: ValueType("float32", (width,)), **types}

    @property
    def input_shape(self) -> tuple[int, ...]:
        """The shape of one record in the model's first argument."""
        return self.prepared()[self.named("input")[0]].shape

    def split(self, rows: Bytes) -> dict[str, NDArray[Any]]:
        """Each field as a fresh, contiguous array of shape (records, *field.shape)."""
        arrays, start = {}, 0
        for field in self.fields:
            block = rows[:, start : (start := start + field.nbytes)].copy()
            arrays[field.name] = block.view(field.stored_as).reshape(len(rows), *field.shape)
        return arrays

    def join(self, arrays: Mapping[str, ArrayLike]) -> Bytes:
        """The inverse of `split`. Equal records have equal bytes."""
        given = [np.asarray(arrays[field.name]) for field in self.fields]
        rows = np.empty((len(given[0]), self.record_bytes), np.uint8)
        start, size = 0, max(1, CACHED_BYTES // self.record_bytes)
        for field, array in zip(self.fields, given, strict=True):
            values = array.reshape(len(rows), math.prod(field.shape))
            for first in range(0, len(rows), size):
                block = np.ascontiguousarray(values[first : first + size], field.stored_as)
                block = canonical_floats(block) if block.dtype.kind == "f" else block
                rows[first : first + size, start : start + field.nbytes] = block.view(np.uint8)
            start += field.nbytes
        return rows


def canonical_floats(values: NDArray[np.float32]) -> NDArray[np.float32]:
    """NaN and zero each get one bit pattern."""
    canonical: NDArray[Any] = values + np.float32(0)
    if (missing := np.isnan(canonical)).any():
        canonical[missing] = np.nan
    return canonical


def check_layout(layout: Layout, limits: Limits, *, extended: bool = False) -> None:
    """What every learner asks of an untrusted layout. An `extended` learner takes format 3's fields too."""
    if layout.needs_format_3 and not extended:
        raise Unsupported("this learner takes no weights, offsets or 64-bit numbers; trees and linear do")
    limits.check("record_bytes", layout.record_bytes, "the size of a record")
    for field in layout.fields:
        _check_field(field)
    need(any(field.role == "input" for field in layout.fields), "the records have no input")
    need(not layout.joined or JOINED not in layout.named("target"), f"a target is named {JOINED!r}")
    if layout.task == "regression":
        width = sum(math.prod(field.shape) for field in layout.fields if field.role == "target")
        need(width == layout.outputs, f"the regression has {layout.outputs} outputs but {width} targets")


def _check_field(field: Field) -> None:
    what = f"the field {field.name!r}"
    bucketed = field.encoding in ("buckets", "vocabulary")
    need(bucketed == (field.buckets > 0), f"{what} must have buckets or not use them")
    if field.encoding == "vocabulary":
        is_row = field.dtype == "int64" and len(field.shape) == 1
        plain = is_row and field.role == "input" and not field.flag_missing
        need(plain, f"{what} has a vocabulary, but is not an input with one row of int64 hashes")
    need(not field.buckets or "int" in field.dtype, f"{what} has buckets, but does not hold integers")
    need(len(field.mean) == len(field.scale), f"{what} must declare its mean and scale together")
    need(
        len(field.mean) in (0, field.scales), f"{what} must declare {field.scales} means and scales, or none"
    )
    need(all(abs(mean) <= FLOAT32_MAX for mean in field.mean), f"{what} has a mean out of range")
    need(all(2**-126 <= scale <= FLOAT32_MAX for scale in field.scale), f"{what} has a scale out of range")
