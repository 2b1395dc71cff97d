"""From what a user hands to `Run.create` to what the seal will fix. torch is imported only when needed."""

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from poul.data import Options, Records, Schema, read, read_as
from poul.data.people import RecordMetadata, require_people
from poul.data.tables.grid import is_table
from poul.learners.family import ModelChoice, SealedProgram
from poul.learners.table import choose, with_default_model
from poul.protocol.errors import InputError
from poul.protocol.layout import Task
from poul.protocol.plan import Plan
from poul.store.paths import Paths
from poul.store.people.intake import Forgotten
from poul.store.people.names import Similar
from poul.store.state import RunState
from poul.support.pretrained import Published
from poul.trainer.operations.advice import limit_warnings, require_sensible
from poul.trainer.operations.enrol import RegisterChoice
from poul.trainer.outcome import warn


class MapStyle(Protocol):
    """Such as a `torch.utils.data.Dataset` or a list. It needs a length too."""

    def __getitem__(self, index: int, /) -> Any: ...


class Frame(Protocol):
    """A pandas, Polars or Arrow table."""

    def __arrow_c_stream__(self) -> object: ...


Data = Records | MapStyle | Frame


@dataclasses.dataclass(frozen=True)
class RunOptions:
    """The arguments of `Run.create` that shape the seal, as the user gave them."""

    choice: ModelChoice = dataclasses.field(default_factory=ModelChoice)
    metadata: RecordMetadata = dataclasses.field(default_factory=RecordMetadata)
    targets: Sequence[str] | str | int | None = None
    task: Task | None = None
    max_length: int | None = None
    seed: int | None = None
    await_nonce: bool = False
    supersedes: Path | None = None
    rows_removed: bool = False
    register: RegisterChoice = None
    forgotten: Forgotten = "refuse"
    similar_names: Similar | None = None
    read: Callable[[Any, Options], Records] = read  # a successor's adds the options that it inherits


class Proposal(NamedTuple):
    """All that the seal will fix. With a `capacity`, the records' risks still settle the plan's shards."""

    options: RunOptions
    records: Records
    plan: Plan
    program: SealedProgram
    warnings: Sequence[str] = ()


def propose(data: Data, options: RunOptions) -> Proposal:
    if options.choice.model is None and is_table(data) and not isinstance(data, Sequence):
        data = first_records(data, options)  # its columns decide the default model
        options = dataclasses.replace(options, metadata=RecordMetadata(), targets=None, task=None)
    already_read = data if isinstance(data, Records) else None
    if already_read:  # a successor is to inherit the model by its name
        options = dataclasses.replace(options, choice=with_default_model(options.choice, already_read))
    family, choice = choose(options.choice, already_read)
    choice = family.complete(choice, already_read)
    records = family.prepare(first_records(data, dataclasses.replace(options, choice=choice)))
    if options.metadata.weights is not None and records.schema.source == "fields":
        records, choice = _weighed(data, options.metadata.weights, records, choice)
    plan = family.plan(choice, records)
    require_sensible(records.count, plan)
    program = family.program(choice, records, plan)
    warnings = family.model_warnings(choice, records, program.stored, plan)
    warn(limit_warnings(records.count, plan, records.layout))  # now, while more shards are still a choice
    return Proposal(options, records, plan, program, warnings)


def _weighed(data: Data, given: Any, records: Records, choice: ModelChoice) -> tuple[Records, ModelChoice]:
    from poul.capture.datasets.weights import only_balance_classes, read_weights, with_weights

    weights = read_weights(data, given)
    if only_balance_classes(records, weights):
        return records, dataclasses.replace(choice, settings={**choice.settings, "balanced": True})
    return with_weights(records, weights), choice


def first_records(data: Data, options: RunOptions) -> Records:
    metadata, targets, task, max_length = options.metadata, options.targets, options.task, options.max_length
    if isinstance(data, Records):
        _refuse_beside_records(**metadata._asdict(), targets=targets, task=task, max_length=max_length)
        return data
    model, loss = options.choice.model, options.choice.loss
    if task is None and options.choice.outputs is not None:
        task = "custom"  # chosen results are no task's answers
    if is_table(data) and not isinstance(data, Sequence):  # a list of dicts is a data set of tensors
        if not targets or isinstance(targets, int):
            raise InputError("name the table's label column with targets=")
        label = targets if isinstance(targets, str) else tuple(targets)
        return options.read(
            data, Options(label=label, task=task, max_length=max_length, **metadata.as_columns())
        )
    from poul.capture.datasets.describing import describe
    from poul.capture.datasets.lengths import first_padded
    from poul.capture.datasets.reading import named_entries, read_dataset

    if padded := first_padded(data, metadata, model, loss, targets, task, max_length):
        return padded
    schema, warnings = describe(data, model, loss, targets, task, named_entries(data, metadata))
    records = read_dataset(data, schema, metadata)
    return dataclasses.replace(records, warnings=[*warnings, *records.warnings])


def further_records(data: Data, metadata: RecordMetadata, schema: Schema, root: Path) -> Records:
    if isinstance(data, Records):
        _refuse_beside_records(**metadata._asdict())
        require_people(schema, len(data.schema.owners), data.schema.aliases)
        return data
    if schema.source == "table":
        if not is_table(data):
            raise InputError(
                "this run was recorded from a table; add a pandas, Polars or Arrow table, "
                "or poul.data.read_as(path, run.schema)"
            )
        options = Options(**metadata.as_columns())
        if options.weight not in (None, schema.weight):
            raise InputError("a table's weights come from the column that the run was sealed with, if any")
        return read_as(data, schema, for_run(options, root), ids="required")
    return _further_items(data, metadata, schema)


def _further_items(data: Data, metadata: RecordMetadata, schema: Schema) -> Records:
    from poul.capture.datasets.lengths import further_padded
    from poul.capture.datasets.reading import read_dataset
    from poul.capture.datasets.weights import read_weights, with_weights, without_weights

    plain = without_weights(schema)
    if plain != schema and metadata.weights is None:
        raise InputError(
            "the run draws its records by weight; give weights= for these too, in the same scale"
        )
    if plain == schema and metadata.weights is not None:
        raise InputError(
            "the run's records have no weights; leave out weights=. If it was sealed with weights that "
            "balance the classes, it balances the new records too"
        )
    records = further_padded(data, metadata, plain) if plain.padding else read_dataset(data, plain, metadata)
    return records if plain == schema else with_weights(records, read_weights(data, metadata.weights))


def for_run(options: Options, root: Path) -> Options:
    """For further rows of a run. A run of texts has a tokenizer."""
    state = RunState(Paths(root))
    if not state.schema.tokens:
        return options
    return dataclasses.replace(options, base=Published(state.recipe, root).files())


def _refuse_beside_records(**arguments: object) -> None:
    if given := [name for name, value in arguments.items() if value is not None]:
        raise InputError(f"records have their own {' and '.join(given)}; set that where they are read")
