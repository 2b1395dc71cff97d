"""All that is needed to turn another file's rows into the same record bytes. A released format."""

import math
from collections.abc import Sequence
from typing import Annotated, Literal

import msgspec

from poul.protocol import wire
from poul.protocol.class_names import ClassOpening, CoveredSchema
from poul.protocol.errors import Invalid, Unsupported
from poul.protocol.layout import Dtype, Field, Layout, Task
from poul.protocol.limits import DEFAULT_LIMITS
from poul.protocol.wire import Digest, Message, Name

FORMAT = 1  # of every schema that needs nothing newer
WIDE_FORMAT = 2  # of a table whose categories are 64-bit hashes
TOKENS_FORMAT = 3  # of a schema with `tokens` or `padding`
NEWEST_FORMAT = 4  # of a schema with anything that poul 0.2 cannot read; its seal has format 3
CATEGORY_BUCKETS = 128  # in format 1
TEXT_BUCKETS = 2048
MAX_COLUMNS = 20_000
MAX_TEXT_COLUMNS = 200
MAX_CLASSES = 10_000
MAX_NAME = 400
MOST_TOKENS = 32_768
FREE_TEXT_BYTES = 128  # an auditor must accept more, such as many markers of missing values

INPUT = "x"
TARGET = "y"
WEIGHT, OFFSET = "weight", "offset"
DURATION = "h:m:s"  # the unit of a column of durations, which count in seconds
# A text's fields have the names of Transformers' arguments.
TOKEN_IDS, TOKEN_MASK, NEXT_TOKENS = "input_ids", "attention_mask", "labels"
IGNORED = -100  # the label of a token that the loss passes over, as in torch

Kind = Literal["number", "date", "category", "text"]
Names = Annotated[tuple[Name, ...], msgspec.Meta(max_length=MAX_COLUMNS)]


class Column(Message, frozen=True):
    """An input of a table. The fields after `kind` are rules of format 4, which records.md defines."""

    name: Name
    kind: Kind
    precise: bool = False  # a number or a date keeps 64 bits
    exact: bool = False  # a category's letter case counts, and `NA` is one like any other
    infinite: bool = False  # a number may be
    unit: Name = ""  # follows each number
    last_year: Annotated[int, msgspec.Meta(ge=0, le=9999)] = 0  # that two digits can mean

    @property
    def numeric(self) -> bool:
        return self.kind in ("number", "date")


Token = Annotated[int, msgspec.Meta(ge=0, lt=2**31)]


class Tokens(Message, frozen=True):
    """How a text becomes tokens. The layout has their greatest number."""

    tokenizer: Digest  # of the base's tokenizer.json
    pad: Token
    end: Token | None = None  # follows a text that leaves room for it


class Padding(Message, frozen=True):
    """How a data set's lists of tokens are brought to one length."""

    length: Annotated[int, msgspec.Meta(ge=2, le=MOST_TOKENS)]
    pad: Token
    continues: bool = False  # an item without labels has its own tokens as labels


class Schema(Message, frozen=True, kw_only=True):
    """It travels in the model and in receipts, so it lists no values but the class names.

    table   `columns` are the inputs and `labels` the target's columns; with `tokens`, one text
    arrays  one input `x` and a target `y`, from arrays or images; `resize` scales images to `x`
    fields  one array for each field of the layout, taken as it is but for `padding`

    `classes` names the outputs: the classes, the labels or the regression targets.
    `id`, `owner`, `further_owners` and `aliases` are the columns that name records and people.
    `weight` and `offset` are the columns of the fields of those roles.
    """

    format: int
    source: Literal["table", "arrays", "fields"]
    layout: Layout
    classes: Names = ()
    columns: Annotated[tuple[Column, ...], msgspec.Meta(max_length=MAX_COLUMNS)] = ()
    labels: Names = ()
    id: Name | None = None
    owner: Name | None = None
    na: Names = ()
    resize: bool = False
    tokens: Tokens | None = None
    padding: Padding | None = None
    further_owners: Names = ()
    aliases: Names = ()
    weight: Name | None = None
    offset: Name | None = None
    decimal_commas: bool = False  # the first table had some, so a later `1.234` is never guessed at

    @classmethod
    def for_arrays(cls, layout: Layout) -> "Schema":
        version = NEWEST_FORMAT if layout.needs_format_3 else format_for(layout)
        return cls(format=version, source="fields", layout=layout)

    @classmethod
    def from_bytes(cls, data: bytes) -> "Schema":
        DEFAULT_LIMITS.check("document_bytes", len(data), "the size of the schema")
        covered = CoveredSchema.read(data)
        plain = wire.unpack(covered.sealed if covered else data, "the schema")
        version = plain.get("format") if isinstance(plain, dict) else None
        if isinstance(version, int) and version > NEWEST_FORMAT:
            raise Unsupported(f"the schema has format {version}; a newer poul can read it")
        schema = wire.convert(plain, cls, "the schema")
        DEFAULT_LIMITS.check("record_bytes", schema.layout.record_bytes, "the size of a record")
        DEFAULT_LIMITS.check("items", schema.layout.outputs, "the number of outputs")
        if schema.format != schema.oldest_format or not schema._fits_layout():
            raise Invalid("the schema is malformed: its columns and classes do not fit its layout")
        return msgspec.structs.replace(schema, classes=covered.classes) if covered else schema

    def to_bytes(self) -> bytes:
        """As a plain map, since msgspec would size its header for all the fields that it might hold."""
        return wire.encode(msgspec.to_builtins(self, builtin_types=(bytes,)))

    def covered(self, salts: Sequence[bytes]) -> CoveredSchema:
        names = tuple(ClassOpening(name, salt) for name, salt in zip(self.classes, salts, strict=True))
        sealed = msgspec.structs.replace(self, classes=tuple(name.digest() for name in names))
        return CoveredSchema(4, sealed.to_bytes(), names)

    @property
    def oldest_format(self) -> int:
        """The oldest format that can hold all this, which is the one that it must have."""
        if self.further_owners or self.aliases or self.has_rules or self.layout.needs_format_3:
            return NEWEST_FORMAT
        return TOKENS_FORMAT if self.tokens or self.padding else format_for(self.layout)

    @property
    def has_rules(self) -> bool:
        """Whether a column is read by a rule of format 4."""
        return self.decimal_commas or any(own != Column(own.name, own.kind) for own in self.columns)

    @property
    def owners(self) -> tuple[str, ...]:
        return (self.owner, *self.further_owners) if self.owner else self.further_owners

    def with_people(self, owners: Sequence[str], aliases: Sequence[str]) -> "Schema":
        first = owners[0] if owners else None
        schema = msgspec.structs.replace(
            self, owner=first, further_owners=tuple(owners[1:]), aliases=tuple(aliases)
        )
        return msgspec.structs.replace(schema, format=schema.oldest_format)

    def with_decimal_commas(self) -> "Schema":
        return msgspec.structs.replace(self, format=NEWEST_FORMAT, decimal_commas=True)

    @property
    def target(self) -> Field | None:
        return next((field for field in self.layout.fields if field.role == "target"), None)

    @property
    def causal(self) -> bool:
        """Whether the model learns to continue the texts."""
        return self.tokens is not None and self.layout.task == "custom"

    @property
    def category_capacity(self) -> int:
        """How many categories a network can tell apart, over all columns. 0 in format 1."""
        return sum(field.buckets for field in self.layout.fields if field.encoding == "vocabulary")

    @property
    def output_names(self) -> tuple[str, ...]:
        return self.classes or tuple(map(str, range(self.layout.outputs)))

    def stores_like(self, other: Layout) -> bool:
        """Whether records have the same bytes and task under both layouts, however they are prepared."""
        own = self.layout
        return (_storage(own), own.task, own.outputs) == (_storage(other), other.task, other.outputs)

    def encodes_like(self, other: "Schema") -> bool:
        """Whether a person's row becomes the same bytes under both schemas.

        Every field counts, but for the ids and owners, the notation and how the model prepares a record.
        """
        aligned = msgspec.structs.replace(
            other, layout=self.layout, id=self.id, decimal_commas=self.decimal_commas
        )
        return aligned.with_people(self.owners, self.aliases) == self and _storage(other.layout) == _storage(
            self.layout
        )

    def _fits_layout(self) -> bool:
        layout = self.layout
        if self.tokens and (self.source, [column.kind for column in self.columns]) != ("table", ["text"]):
            return False
        if self.padding and self.source != "fields":
            return False
        if self.source == "fields":
            return len(self.classes) in (0, layout.outputs)
        if len(set(self.classes)) != layout.outputs or len(self.classes) != layout.outputs:
            return False
        if layout.task != "custom" and not self.classes:
            return False
        if self.source == "table":
            allowed = {"classification": [1], "multilabel": [1, layout.outputs], "custom": [0]}
            if not self.columns or len(self.labels) not in allowed.get(layout.task, [layout.outputs]):
                return False
            if self.tokens:
                length = math.prod(layout.fields[0].shape)
                return length <= MOST_TOKENS and layout == token_layout(length, layout.task, layout.outputs)
            inputs = table_fields(self.columns, self.category_capacity)
        else:
            inputs = [Field(INPUT, layout.fields[0].dtype, layout.fields[0].shape)]
        precise = self.target is not None and self.target.dtype == "float64"
        targets = target_fields(layout.task, layout.outputs, precise=precise)
        fields = (*inputs, *targets, *loss_fields(weight=bool(self.weight), offset=bool(self.offset)))
        return self.stores_like(Layout(fields, layout.task, layout.outputs))


def format_for(layout: Layout) -> int:
    """The oldest format that can describe the layout."""
    return WIDE_FORMAT if any(field.encoding == "vocabulary" for field in layout.fields) else FORMAT


def _storage(layout: Layout) -> list[object]:
    # A vocabulary's capacity changes what a network sees, but no record's bytes.
    return [
        (f.name, f.dtype, f.shape, f.role, None if f.encoding == "vocabulary" else f.buckets)
        for f in layout.fields
    ]


def table_fields(columns: Sequence[Column], capacity: int) -> list[Field]:
    """A `capacity` of 0 gives format 1's categories."""
    numbers = sum(column.numeric for column in columns)
    categories = sum(column.kind == "category" for column in columns)
    fields = []
    if numbers:
        dtype: Dtype = "float64" if any(column.precise for column in columns) else "float32"
        fields.append(Field("numbers", dtype, (numbers,), encoding="columns", flag_missing=True))
    if categories and capacity:
        fields.append(Field("categories", "int64", (categories,), encoding="vocabulary", buckets=capacity))
    elif categories:
        fields.append(
            Field("categories", "uint8", (categories,), encoding="buckets", buckets=CATEGORY_BUCKETS)
        )
    for index in range(len(columns) - numbers - categories):
        fields.append(Field(f"text{index}", "uint8", (TEXT_BUCKETS,), encoding="counts"))
    return fields


def target_fields(task: Task, outputs: int, *, precise: bool = False) -> list[Field]:
    if task == "classification":
        return [Field(TARGET, "int64", role="target")]
    if task == "multilabel":
        return [Field(TARGET, "uint8", (outputs,), role="target")]
    if task == "regression":
        return [
            Field(TARGET, "float64" if precise else "float32", (outputs,), role="target", encoding="columns")
        ]
    return []


def loss_fields(*, weight: bool, offset: bool) -> list[Field]:
    fields = [Field(WEIGHT, "float32", role="weight")] if weight else []
    return [*fields, Field(OFFSET, "float32", (1,), role="offset")] if offset else fields


def token_layout(length: int, task: Task, outputs: int) -> Layout:
    inputs = Field(TOKEN_IDS, "int32", (length,)), Field(TOKEN_MASK, "uint8", (length,))
    targets = target_fields(task, outputs) or [Field(NEXT_TOKENS, "int32", (length,), role="target")]
    return Layout((*inputs, *targets), task, outputs)
