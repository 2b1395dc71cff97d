"""Boosted trees in scikit-learn's manner, which can forget. It needs the `sklearn` extra."""

from importlib.util import find_spec

if not find_spec("sklearn"):
    raise ModuleNotFoundError(
        "poul.estimators needs scikit-learn: pip install 'poul[sklearn]'", name="sklearn"
    )

from poul.estimators.trees import Classifier, Regressor

__all__ = ["Classifier", "Regressor"]
