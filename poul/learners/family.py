"""What a learner's folder declares. A family is all versions of one learner, such as `trees/1`."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np

from poul.data import Records
from poul.engine.learner import NO_BASE, Array, Base, Learner, Recipe
from poul.engine.model import Model
from poul.learners.settings import Declared
from poul.protocol.errors import InputError
from poul.protocol.files.tensors import OPTIMIZER_PREFIX, Tensors, dump_tensors
from poul.protocol.hashing import Bytes
from poul.protocol.plan import Plan
from poul.protocol.tables import Imported

FEW_RECORDS = 10  # for a slice
SHARD_RECORDS, CLASS_RECORDS = 1000, 100  # with fewer in a shard, only a measurement can recommend it
TEXTS_HAVE_A_MODEL = "with --text, the model is that of --base; leave out --model"

ClassWeights = Mapping[str, float] | Sequence[float]
# A published model's directory or name, which stays outside the run; safetensors files, which it copies;
# True for the module's present weights, and False for none of them.
BaseChoice = str | PathLike[str] | Sequence[str | PathLike[str]] | bool | None


class Predictor(Protocol):
    def predict(self, rows: Bytes) -> Array:
        """The shards' joint answer for each record: probabilities, or a regression's values."""


@dataclass(frozen=True)
class ModelChoice:
    """What the user said about the model. None stands for what was left to poul."""

    model: Any = None  # a name as for `--model`, or a torch module
    settings: Mapping[str, Any] = field(default_factory=dict)
    class_weights: ClassWeights | None = None
    loss: Any = None
    base: BaseChoice = None
    lora: int | None = None
    init: Mapping[str, Any] | None = None
    outputs: Sequence[str | int] | str | int | None = None
    abstain: bool | None = None
    encode_once: bool | None = None

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> "ModelChoice":
        """Flags and files give the model and the class weights among the settings."""
        settings = dict(config)
        model, class_weights = settings.pop("model", None), settings.pop("class_weights", None)
        return cls(model, settings, class_weights)

    def weights_by_class(self, records: Records) -> list[float] | None:
        weights, classes = self.class_weights, [str(name) for name in records.schema.classes]
        if weights is None:
            return None
        if records.layout.task not in ("classification", "multilabel"):
            raise InputError(f"class weights do not apply to a {records.layout.task} task; leave them out")
        if isinstance(weights, Mapping):
            classes = classes or [str(number) for number in range(records.layout.outputs)]
            named = {str(name): weight for name, weight in weights.items()}
            if unknown := named.keys() - set(classes):
                raise InputError(
                    f"there is no class {min(unknown)!r} to weigh; the classes are {', '.join(classes)}"
                )
            weights = [named.get(name, 1.0) for name in classes]
        if len(weights) != records.layout.outputs:
            raise InputError(f"{len(weights)} class weights were given for {records.layout.outputs} classes")
        if not all(
            isinstance(weight, int | float | np.integer | np.floating) and 0 < weight < math.inf
            for weight in weights
        ):
            raise InputError("a class weight must be a positive number")
        return [float(weight) for weight in weights]


class SealedProgram(NamedTuple):
    stored: bytes
    base: Base = NO_BASE  # the pretrained tensors that the run keeps
    outside: Path | None = None  # the directory of a base that stays outside the run


class Footprint(NamedTuple):
    """In bytes."""

    record: int
    checkpoint: int
    weights: int  # of one shard
    base: int = 0


class LearnerFamily(ABC):
    """`poul --help` imports each family, so a family imports torch or numba only inside its methods."""

    noun: ClassVar[str]  # in a sentence, such as "a network"
    models: ClassVar[tuple[str, ...]]  # what `--model` calls it
    settings: ClassVar[Mapping[str, Declared]]  # its own, beside the shared ones
    shared_defaults: ClassVar[Mapping[str, object]]  # for `--help`: a value, or words
    arguments: ClassVar[tuple[str, ...]] = ()  # the fields of `ModelChoice` after `settings` that it reads
    tolerated: ClassVar[tuple[str, ...]] = ()  # names of another library's settings, which it judges itself
    remedies: ClassVar[Mapping[str, str]] = {}  # for whoever gives it that setting of another learner

    # By versioned name, the newest last. A released name keeps its bytes for ever.
    file_conversions: ClassVar[Mapping[str, Imported]] = {}  # from a `Model` and a `Description` to bytes
    directory_conversions: ClassVar[Mapping[str, Imported]] = {}  # from a `Model` and a salt to files
    directory_files: ClassVar[tuple[str, ...]] = ()  # every name that those may write

    @property
    def targets(self) -> dict[str, str]:
        """The newest conversion for each name that `poul convert --to` takes."""
        return {name.partition("/")[0]: name for name in (*self.file_conversions, *self.directories)}

    @property
    def directories(self) -> dict[str, Imported]:
        """Its own conversions to a directory, and those that every learner has."""
        return {**self.directory_conversions, "mlflow/1": Imported("poul.convert.mlflow:to_mlflow")}

    # From the user's choice to a seal

    def complete(self, choice: ModelChoice, records: Records | None) -> ModelChoice:
        """The choice that the other methods get. It comes first, so `records` are None if still unread."""
        self.plan(choice)  # a bad setting is refused before the data are read
        return choice

    def prepare(self, records: Records) -> Records:
        """The records as the learner stores them."""
        return records

    @abstractmethod
    def plan(self, choice: ModelChoice, records: Records | None = None) -> Plan:
        """For its newest version. Defaults may follow the size of the records, and never their values."""

    @abstractmethod
    def program(self, choice: ModelChoice, records: Records, plan: Plan) -> SealedProgram: ...

    def require_learnable(self, recipe: Recipe, records: Records) -> None:  # noqa: B027
        """Refuses records that the program could only pass over. It is asked again of each addition."""

    def seal_format(self, program: bytes, plan: Plan) -> int:
        """The oldest format whose readers would not take this seal for malformed."""
        return 2

    # Advice

    def model_warnings(self, choice: ModelChoice, records: Records, program: bytes, plan: Plan) -> list[str]:
        """Before the seal. They include those of reading the records, as far as these apply."""
        return records.warnings

    def size_warnings(self, records: int, plan: Plan) -> list[str]:
        """Once the number of shards is settled."""
        return []

    def release_warnings(self, recipe: Recipe, run: Path, sample: Callable[[int], Bytes]) -> list[str]:
        """After the first release. `sample` gives the rows of some of a shard's members."""
        return []

    def directory_warnings(self, model: Model, conversion: str) -> list[str]:
        return []

    # Costs, for `poul plan` and the forecast of `poul record`

    def slices_to_compare(self, plan: Plan) -> Sequence[int]:
        return (1, 2, 5, 10, 20, 50)

    def is_thin(self, records: Records, plan: Plan) -> bool:
        """Whether a shard or a slice gets too little to expect a good model."""
        layout, count = records.layout, records.count
        classes = layout.outputs if layout.task == "classification" else 0
        thin = count < plan.shards * max(SHARD_RECORDS, CLASS_RECORDS * classes)
        thin = thin or bool(self.size_warnings(count, plan))
        return thin and (plan.shards > 1 or count < FEW_RECORDS * plan.slices)

    def footprint(self, recipe: Recipe, state: Tensors) -> Footprint:
        """From an early state. A learner whose state grows must say how much."""
        weights = sum(array.nbytes for name, array in state.items() if not name.startswith(OPTIMIZER_PREFIX))
        return Footprint(recipe.layout.record_bytes, len(dump_tensors(state)), weights)

    def trial_records(self, recipe: Recipe) -> int:
        """The most records on which a few steps are timed."""
        return 20_000

    def preparation_seconds(self, learner: Learner, rows: Bytes) -> float:
        """What each record costs once, beside the steps."""
        return 0.0

    # Prediction

    @abstractmethod
    def predictor(self, model: Model, device: str) -> Predictor: ...

    def released(self, model: Model, device: str) -> Any:
        """What `poul.load` returns, if it offers more than `predict`."""
        return None

    def importances(self, model: Model) -> Mapping[str, float]:
        """How much the model relies on each column of its table."""
        raise InputError(f"poul has no importances for {self.noun}")

    def coefficients(self, model: Model, values: Mapping[str, Sequence[str]]) -> dict[str, dict[str, float]]:
        """By output and by term. `values` are the cells of each column of categories, which name them."""
        raise InputError(f"poul has no coefficients for {self.noun}; record with --model linear")
