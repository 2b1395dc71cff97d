"""What scikit-learn is doing around an estimator. It tells a step nothing, so the callers are searched."""

import inspect
from typing import Any, NamedTuple

from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags

# These modules keep nothing of the records beside the estimators that they fit.
_BYSTANDERS = (
    "sklearn.base",
    "sklearn.utils",
    "sklearn.frozen",
    "sklearn.metrics",
    "sklearn.callback",
    "sklearn.model_selection._search",
)
_ON_ANSWERS = (
    "sklearn.calibration",
    "sklearn.ensemble._stacking",
    "sklearn.model_selection._classification_threshold",
)
_FOLDS = "sklearn.model_selection._validation"


class Callers(NamedTuple):
    in_fold: bool  # of a search or a cross-validation, which throws this fit away
    learner: str  # something else that learns from the same records, if there is any


def fitting_callers() -> Callers:
    frame, in_fold, learner = inspect.currentframe(), False, ""
    while frame := frame and frame.f_back:
        module = frame.f_globals.get("__name__", "")
        if module == _FOLDS:
            in_fold = True
        elif module == "sklearn.pipeline":
            learner = learner or _fitted_step(frame.f_locals.get("self"))
        elif module.startswith("sklearn.") and not module.startswith(_BYSTANDERS):
            owner = frame.f_locals.get("self")  # a worker of its own has only a function of the module
            learner = type(owner).__name__ if hasattr(owner, "fit") else learner or module
    return Callers(in_fold, learner)


def learner_of_answers() -> str:
    """What is being fitted to the answers of an estimator that was fitted before, if anything is."""
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if frame.f_code.co_name == "fit" and frame.f_globals.get("__name__", "").startswith(_ON_ANSWERS):
            owner = frame.f_locals.get("self")
            if type(owner).__name__ != "FixedThresholdClassifier":
                return type(owner).__name__
    return ""


def _fitted_step(caller: Any) -> str:
    steps = [step for _, step in caller.steps[:-1]] if isinstance(caller, Pipeline) else []
    fitted = [step for step in steps if step not in (None, "passthrough") and _learns(step)]
    return f"the pipeline's {type(fitted[0]).__name__}" if fitted else ""


def _learns(step: Any) -> bool:
    return not hasattr(step, "__sklearn_tags__") or bool(get_tags(step).requires_fit)
