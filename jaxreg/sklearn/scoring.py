# mypy: disable-error-code="import-untyped"
"""Turn a scikit-learn scorer into a `score` function for `cross_validate`."""

import inspect
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import get_scorer, get_scorer_names

from jaxreg.selection.scores import NAMES


def read_cv_score(cv_score: Any, classes: np.ndarray | None) -> Any:
    """The `score` argument of `cross_validate`. `classes` is None for a regressor."""
    if isinstance(cv_score, str) and cv_score not in NAMES:
        if cv_score not in get_scorer_names():
            raise ValueError(
                f"cv_score must be one of {list(NAMES)}, a name from sklearn.metrics."
                f"get_scorer_names(), a scorer or a function, not {cv_score!r}."
            )
        return _wrap_scorer(get_scorer(cv_score), cv_score, classes)
    if _is_scorer(cv_score):
        return _wrap_scorer(cv_score, getattr(cv_score, "__name__", "score"), classes)
    return cv_score


def _is_scorer(function: Any) -> bool:
    """Whether it requires (estimator, X, y), where a metric requires (y, prediction)."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except TypeError, ValueError:
        return False
    required = [
        parameter
        for parameter in parameters
        if parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD)
        and parameter.default is parameter.empty
        and parameter.name != "sample_weight"
    ]
    return len(required) == 3


def _wrap_scorer(scorer: Any, name: str, classes: np.ndarray | None) -> Any:
    """A scorer calls an estimator on X, so it gets the predictions as X and an identity model."""

    def compute_score(y: np.ndarray, prediction: np.ndarray, **weights: np.ndarray) -> float:
        if classes is None:
            return scorer(_IdentityRegressor(), prediction, y, **weights)
        if y.ndim == 1:  # two classes, as the probability of the second
            y, prediction = (np.column_stack([1 - values, values]) for values in (y, prediction))
        labels = classes[y.argmax(axis=1)]
        return scorer(_IdentityClassifier(classes), prediction, labels, **weights)

    compute_score.__name__ = name
    return compute_score


class _IdentityRegressor(RegressorMixin, BaseEstimator):
    def predict(self, X: np.ndarray) -> np.ndarray:
        return X


class _IdentityClassifier(ClassifierMixin, BaseEstimator):
    """Its X holds one probability per class."""

    def __init__(self, classes: np.ndarray) -> None:
        self.classes = self.classes_ = classes

    def predict(self, X: np.ndarray) -> np.ndarray:
        return self.classes_[X.argmax(axis=1)]

    def predict_proba(self, X: np.ndarray) -> np.ndarray:
        return X

    def predict_log_proba(self, X: np.ndarray) -> np.ndarray:
        return np.log(np.maximum(X, np.finfo(X.dtype).tiny))

    def decision_function(self, X: np.ndarray) -> np.ndarray:
        logs = self.predict_log_proba(X)
        if len(self.classes_) == 2:
            return logs[:, 1] - logs[:, 0]
        return logs - logs.mean(axis=1, keepdims=True)
