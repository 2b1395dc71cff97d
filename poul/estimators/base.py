"""What the classifier and the regressor share."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, ClassVar, Never, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from poul.data import Options, Schema, read, read_as
from poul.data.ids import NUMBERED
from poul.data.words import fold
from poul.estimators.callers import fitting_callers, learner_of_answers
from poul.estimators.release import Release
from poul.estimators.tables import Joined, array_names, as_array, as_table, declared_types, has_names
from poul.learners.family import ClassWeights
from poul.learners.table import family_of
from poul.protocol.errors import InputError, PoulWarning
from poul.run import Location, Names, Run
from poul.serving.loading import ReleasedPredictor

BEYOND_REACH = (
    "{} was fitted on everyone, and keeps what it learnt: no request reaches it, and no proof covers it. "
    "Fit this estimator by itself on the raw columns, which need no scaling, encoding or calibration"
)
_HOLD_OUT = "give early_stopping_round to the constructor, which holds out owners whom a request can reach"
# By the first word of an argument of LightGBM's `fit`.
INSTEAD = {"eval": _HOLD_OUT, "callbacks": _HOLD_OUT, "categorical": "give it to the constructor"}
THREADS = ("n_jobs", "num_threads")
MONOTONE = ("monotone_constraints", "monotone_constraint", "monotonic_cst", "mc")


class BadInput(InputError, ValueError):
    """scikit-learn expects a `ValueError` of an estimator."""


@contextmanager
def _as_value_error() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise BadInput(str(error)) from error


class TableEstimator(BaseEstimator):  # type: ignore[misc]
    _task: ClassVar[str]

    def __init__(
        self, *, types: Mapping[str, str] | None = None, seed: int | None = None, **settings: Any
    ) -> None:
        """`settings` are LightGBM's, or `model="linear"` and its own. `types` is `poul record --type`."""
        self.types, self.seed, self._settings = types, seed, settings

    @classmethod
    def open(cls, path: Location) -> Self:
        """The estimator of a run that was recorded from a table, by `fit` or by `poul record`."""
        release = Release(path)
        schema = release.predictor().schema
        if schema.source != "table" or schema.tokens or schema.layout.task != cls._task:
            raise InputError(f"{path} is no {cls._task} of a table, as a {cls.__name__} is; use poul.load")
        estimator = cls()
        estimator._adopt(release, schema)
        return estimator

    def _adopt(self, release: Release, schema: Schema) -> None:
        """A run does not keep the order of its columns, unless they were an array's."""
        names = [column.name for column in schema.columns]
        self._release, self._order_is_known = release, bool(numbered := array_names(names))
        self._names = numbered or names
        self.n_features_in_ = len(self._names)
        if not numbered:
            self.feature_names_in_ = np.array(names, object)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {**super().get_params(deep), **self._settings}

    def set_params(self, **params: Any) -> Self:
        own = super().get_params(False)
        self._settings = self._settings | {name: params.pop(name) for name in params.keys() - own.keys()}
        super().set_params(**params)
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_release")

    @_as_value_error()
    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        init_score: Any = None,
        ids: Any = None,
        owners: Any = None,
        aliases: Any = None,
        path: Location | None = None,
        **refused: Never,
    ) -> Self:
        """`sample_weight`, `init_score`, `ids`, `owners` and `aliases` name columns of X, or hold the values.

        Without `ids`, a frame's own index gives them; a default or repeated one gives none.
        The run is made at `path`, or else in a temporary directory that is removed with the estimator.
        So is that of each fold in a search, whose last fit alone goes to `path`.
        """
        if name := min(refused, default=None):
            raise InputError(f"fit() takes no {name}; {INSTEAD.get(name.partition('_')[0], 'leave it out')}")
        if y is None:
            raise InputError(f"{type(self).__name__} requires y to be passed, but the target y is None")
        callers = fitting_callers()
        if callers.learner and path is not None:
            raise InputError(
                f"a run at path= would take requests, but {BEYOND_REACH.format(callers.learner)}"
            )
        table = as_table(X)
        joined, settings = Joined(table), self._settings_for(table.column_names)
        types = declared_types(table, settings.pop("categorical_feature", None)) | dict(self.types or {})
        labels = joined.targets(self._targets(y))
        options = Options(
            label=labels,
            task=self._task,
            types=types | dict.fromkeys(labels, "number" if self._task == "regression" else "category"),
            weight=joined.amounts("sample_weight", sample_weight),
            offset=joined.amounts("init_score", init_score),
            **joined.names(X, ids, owners, aliases),
        )
        records = read(joined.table, options)
        records.warnings[:] = [note for note in records.warnings if not note.startswith(NUMBERED)]
        self._check_schema(records.schema, settings)
        release = Release(None if callers.in_fold else path)
        defaults: dict[str, Any] = {"model": "trees", "register": False if release.temporary else None}
        Run.create(
            release.path,
            data=records,
            class_weights=self._class_weights(),
            seed=self.seed,
            **defaults | settings,
        ).train(**self._compute())
        if callers.learner:
            release.beyond_reach = callers.learner
            warnings.warn(f"Note that {BEYOND_REACH.format(callers.learner)}.", PoulWarning, stacklevel=3)
        self._release, self._names, self._order_is_known = release, table.column_names, True
        self.n_features_in_ = len(self._names)
        self.__dict__.pop("feature_names_in_", None)
        if has_names(X):
            self.feature_names_in_ = np.array(self._names, object)
        return self

    def _targets(self, y: Any) -> Mapping[str, Any]:
        """The label's columns, by name."""
        raise NotImplementedError

    def _check_schema(self, schema: Schema, settings: Mapping[str, Any]) -> None:
        """Raises if the run would not mean what the caller does."""

    def _class_weights(self) -> ClassWeights | None:
        return None

    def _compute(self) -> dict[str, Any]:
        """Trees use every core, unless LightGBM's setting says otherwise."""
        threads = max(self._settings.get(name) or 0 for name in THREADS)
        return {"threads": int(threads)} if threads > 0 else {}

    def _settings_for(self, names: list[str]) -> dict[str, Any]:
        """A list of constraints goes by X's order of columns, which the run does not keep."""
        settings = {
            name: value for name, value in self._settings.items() if name not in THREADS and value is not None
        }
        for key in MONOTONE:
            if isinstance(signs := settings.get(key), list | tuple | np.ndarray):
                if len(signs) != len(names):
                    raise InputError(f"{key} has {len(signs)} entries, but X has {len(names)} columns")
                settings[key] = {name: int(sign) for name, sign in zip(names, signs, strict=True) if sign}
        return settings

    @property
    def run_(self) -> Run:
        """The run, with its log and evidence: for `add`, `export`, `status` and the verifier."""
        check_is_fitted(self)
        return self._release.run()

    def forget(self, ids: Names = (), *, owners: Names = (), rows: Names = (), **options: Any) -> Self:
        """Retrain without these records, and write their receipts. `options` are those of `Run.forget`."""
        check_is_fitted(self)
        if learner := self._release.beyond_reach:
            raise InputError(
                f"forget() would claim too much, since {BEYOND_REACH.format(learner)}. "
                "Until then, fit it all again without the person"
            )
        self.run_.forget(ids=ids, owners=owners, rows=rows, **self._compute() | options)
        return self

    @property
    def feature_importances_(self) -> NDArray[np.float64]:
        """Each column's share of the gain of all splits. A column that is no input has 0."""
        model = self._predictor().model
        try:
            by_column = family_of(model.plan).importances(model)
        except InputError as error:
            raise AttributeError(f"{error}; see coefficients()") from None
        places = {fold(name): place for place, name in enumerate(self._names)}
        places |= {name: place for place, name in enumerate(self._names)}
        gains = np.zeros(len(self._names))
        for name, gain in by_column.items():
            gains[places.get(name, places[fold(name)])] += gain
        shares: NDArray[np.float64] = gains / (gains.sum() or 1)
        return shares

    def coefficients(self, X: Any = None) -> dict[str, dict[str, float]]:
        """Of a linear model, by output and term. Its categories are named by those that X holds."""
        predictor = self._predictor()
        return predictor.coefficients(None if X is None else as_table(X, self._names))

    def _predictor(self) -> ReleasedPredictor:
        check_is_fitted(self)
        return self._release.predictor()

    @_as_value_error()
    def _outputs(self, X: Any, init_score: Any) -> NDArray[np.float64]:
        """As in LightGBM, an offset that X does not hold counts only if it is given again."""
        predictor, names = self._predictor(), None
        self._release.beyond_reach = learner_of_answers() or self._release.beyond_reach
        if not has_names(X):
            X, names = as_array(X), self._names
            if not self._order_is_known:
                raise InputError(
                    "the run does not keep the order of its columns; give a frame that names them"
                )
            if X.shape[1] != len(names):
                raise InputError(
                    f"X has {X.shape[1]} features, but {type(self).__name__} is expecting {len(names)} "
                    "features as input"
                )
        if offset := predictor.schema.offset:
            X, names = Joined(as_table(X, names)).with_offset(offset, init_score), None
        elif init_score is not None:
            raise InputError("this estimator was fitted without init_score; leave it out")
        outputs = []
        for rows in predictor.encoder.pieces(X, names):
            if rows is None:
                break
            outputs.append(predictor.outputs(rows))
        else:
            return np.concatenate(outputs, dtype=np.float64)
        records = read_as(as_table(X, names), predictor.schema, labelled=False, ids="any")
        return np.concatenate([predictor.outputs(chunk.rows) for chunk in records.chunks()], dtype=np.float64)
