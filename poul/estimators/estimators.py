"""The two estimators."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import assert_all_finite, column_or_1d

from poul.data import Schema
from poul.data.sources.objects import text_of
from poul.data.tables.cells import keyword
from poul.estimators.base import TableEstimator
from poul.estimators.release import Release
from poul.protocol.class_names import withdrawn_name
from poul.protocol.errors import InputError


class Classifier(ClassifierMixin, TableEstimator):  # type: ignore[misc]
    """Boosted trees, or logistic regression, which can forget a record and prove it."""

    _task = "classification"

    def __init__(
        self,
        *,
        class_weight: Mapping[Any, float] | str | None = None,
        types: Mapping[str, str] | None = None,
        seed: int | None = None,
        **settings: Any,
    ) -> None:
        """`settings` are LightGBM's, or `model="linear"` and its own. `types` is `poul record --type`."""
        super().__init__(types=types, seed=seed, **settings)
        self.class_weight = class_weight

    def _targets(self, y: Any) -> dict[str, Any]:
        labels = column_or_1d(y, warn=True)
        if labels.dtype == object and not any(isinstance(label, str) for label in labels[:100]):
            labels = np.array(labels.tolist())
        assert_all_finite(labels, input_name="y")
        classes, places = _distinct(labels)
        check_classification_targets(classes)
        if len(classes) < 2:
            raise InputError("y has only one class; a model needs at least two to tell apart")
        names = [keyword(text_of(label)) for label in classes]
        if len(set(names)) < len(names):
            raise InputError("two classes of y differ only in spaces or a zero fraction; respell them")
        # The names are the run's alone to keep, since one may leave with its last member.
        self._dtype, self._is_binary = labels.dtype, len(classes) == 2
        pairs = zip(names, classes.tolist(), strict=True)
        self._respelt = {name: label for name, label in pairs if isinstance(label, str) and name != label}
        return {_name_of(y): pa.array(names).take(places)}

    def _check_schema(self, schema: Schema, settings: Mapping[str, Any]) -> None:
        """A run sorts its classes by their value and without regard to case, unlike scikit-learn."""
        if not self._is_binary or not (schema.offset or settings.get("scale_pos_weight", 1) != 1):
            return
        first, second = (self._respelt.get(name, name) for name in schema.classes)
        if self._dtype.kind in "OU" and second < first:
            raise InputError(
                f"init_score and scale_pos_weight count for the second class, which is {first!r} in "
                f"scikit-learn's order but {second!r} in a run's; give y as 0 and 1"
            )

    def _adopt(self, release: Release, schema: Schema) -> None:
        super()._adopt(release, schema)
        names = list(_present(schema))
        whole = all(name.removeprefix("-").isdecimal() and str(int(name)) == name for name in names)
        truths = set(names) <= {"true", "false"}
        self._dtype, self._respelt = np.dtype(np.int64 if whole else bool if truths else object), {}

    def _classes(self) -> tuple[NDArray[Any], NDArray[np.int64]]:
        """In ascending order, and the place of each among the model's outputs."""
        places = _present(self._predictor().schema)
        parsers: dict[str, Any] = {"b": "true".__eq__, "i": int, "u": int, "f": float}
        parse = parsers.get(self._dtype.kind, str)
        classes = np.array([self._respelt.get(name) or parse(name) for name in places], self._dtype)
        order = classes.argsort()
        return classes[order], np.array(list(places.values()))[order]

    @property
    def classes_(self) -> NDArray[Any]:
        """Those of the latest release. A class leaves with its last record."""
        return self._classes()[0]

    def predict_proba(self, X: Any, *, init_score: Any = None) -> NDArray[np.float64]:
        """By row, and by class in the order of `classes_`."""
        outputs = self._outputs(X, init_score).take(self._classes()[1], axis=1)
        outputs /= (outputs @ np.ones(outputs.shape[1]))[:, None]
        return outputs

    def predict(self, X: Any, *, init_score: Any = None) -> NDArray[Any]:
        likeliest = self.predict_proba(X, init_score=init_score).argmax(axis=1)
        chosen: NDArray[Any] = self.classes_[likeliest]
        return chosen

    def _settings_for(self, names: list[str]) -> dict[str, Any]:
        """Trees can count two classes afresh in each stage, so that forgetting reaches the weights."""
        return super()._settings_for(names) | ({"is_unbalance": True} if self._balances else {})

    @property
    def _balances(self) -> bool:
        return self.class_weight == "balanced" and self._settings.get("model", "trees") == "trees"

    def _class_weights(self) -> dict[str, float] | None:
        if self.class_weight is None or (self._balances and self._is_binary):
            return None
        if not isinstance(self.class_weight, Mapping):
            raise InputError(
                "class_weight is a dict such as {'fraud': 20}; weights that were counted from the records "
                "would be sealed, and outlast a forget. Only trees of two classes take 'balanced'"
            )
        spelt = {0: "false", 1: "true"} if self._dtype.kind == "b" else {}
        return {spelt.get(label, keyword(text_of(label))): own for label, own in self.class_weight.items()}


class Regressor(RegressorMixin, TableEstimator):  # type: ignore[misc]
    """Boosted trees, or a linear model, for one value or several. It can forget a record and prove it."""

    _task = "regression"

    def _targets(self, y: Any) -> dict[str, Any]:
        values = np.asarray(y, float)
        if values.ndim not in (1, 2):
            raise InputError(
                f"y has the shape {values.shape}; give a value, or a row of them, for each record"
            )
        names = [_name_of(y)] if values.ndim == 1 else getattr(y, "columns", None)
        names = [f"y{index}" for index in range(values.shape[1])] if names is None else list(map(str, names))
        self._shape = values.shape[1:]
        return dict(zip(names, np.atleast_2d(values.T), strict=True))

    def _adopt(self, release: Release, schema: Schema) -> None:
        super()._adopt(release, schema)
        self._shape = (len(schema.labels),) if len(schema.labels) > 1 else ()

    def predict(self, X: Any, *, init_score: Any = None) -> NDArray[np.float64]:
        return self._outputs(X, init_score).reshape(-1, *self._shape)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


def _distinct(labels: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """The different labels, and each one's place among them. Sorting a million texts would be slow."""
    if labels.dtype != object:
        classes = np.unique(labels)
        return classes, np.searchsorted(classes, labels)
    places: dict[Any, int] = {}
    codes = np.array([places.setdefault(label, len(places)) for label in labels.tolist()])
    if not all(isinstance(label, str) for label in places):
        raise InputError(
            "y mixes text with other values, or lacks some; give each record a class of one type"
        )
    return np.array(list(places), object), codes


def _present(schema: Schema) -> dict[str, int]:
    return {name: place for place, name in enumerate(schema.classes) if name != withdrawn_name(place)}


def _name_of(y: Any) -> str:
    name = getattr(y, "name", None)
    return name if isinstance(name, str) and name.strip() else "y"
