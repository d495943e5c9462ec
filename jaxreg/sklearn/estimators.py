# mypy: disable-error-code="import-untyped"
"""`PenalizedRegressor` and `PenalizedClassifier`."""

from dataclasses import replace
from numbers import Integral
from typing import Any, Self

import jax
import numpy as np
from scipy.sparse import issparse
from scipy.special import log_softmax, softmax
from sklearn import exceptions
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, clone
from sklearn.utils import Tags, check_random_state
from sklearn.utils.metadata_routing import MetadataRequest, get_routing_for_object
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted

import jaxreg
from jaxreg.edge.alignment import check_row_labels, get_index
from jaxreg.edge.entries import Names
from jaxreg.edge.frames import Table
from jaxreg.edge.labels import read_classes
from jaxreg.edge.messages import WARNING_CATEGORY
from jaxreg.edge.options import Data
from jaxreg.edge.result import Fit
from jaxreg.sklearn.inputs import (
    DEFAULT_FOLDS,
    read_cv,
    read_test_data,
    read_training_data,
    transpose_column_option,
)
from jaxreg.sklearn.scoring import read_cv_score


class ConvergenceWarning(jaxreg.ConvergenceWarning, exceptions.ConvergenceWarning):
    """The estimators' warning, which a filter on either library's class matches."""


class _Penalized(BaseEstimator):
    # Estimators that were pickled before these options existed read them here.
    lower = upper = groups = None
    multi_task = False
    _column_names: Names = None

    # Under metadata routing, `groups` that are meant for an outer splitter must not be an error.
    __metadata_request__fit = {"groups": False}

    def __init__(
        self,
        lam: float | None = None,
        *,
        l1_ratio: Data = 1.0,
        fit_intercept: bool = True,
        standardize: bool = False,
        penalty_factor: Data = None,
        lower: Data = None,
        upper: Data = None,
        groups: Data = None,
        multi_task: bool = False,
        lams: Data = None,
        n_lams: int = 100,
        lam_min_ratio: float | None = None,
        cv: Any = DEFAULT_FOLDS,
        cv_score: Any = "deviance",
        rule: str = "min",
        random_state: Any = 0,
        tol: float | None = None,
        max_iter: int = 100_000,
    ) -> None:
        self.lam = lam
        self.l1_ratio = l1_ratio
        self.fit_intercept = fit_intercept
        self.standardize = standardize
        self.penalty_factor = penalty_factor
        self.lower = lower
        self.upper = upper
        self.groups = groups
        self.multi_task = multi_task
        self.lams = lams
        self.n_lams = n_lams
        self.lam_min_ratio = lam_min_ratio
        self.cv = cv
        self.cv_score = cv_score
        self.rule = rule
        self.random_state = random_state
        self.tol = tol
        self.max_iter = max_iter

    @property
    def penalty(self) -> str:
        """For `SelectFromModel`: "l1" if the penalty has an L1 term, and otherwise "l2"."""
        return "l1" if np.any(getattr(self, "l1_ratio_", self.l1_ratio)) else "l2"

    def get_metadata_routing(self) -> MetadataRequest:
        """Request `sample_weight` as scikit-learn's estimators do, and `groups` if `cv` does."""
        request = clone(super().get_metadata_routing())
        request.fit.add_auto_request("sample_weight")
        request.score.add_auto_request("sample_weight")
        if self.lam is None and get_routing_for_object(self.cv).consumes("split", ["groups"]):
            request.fit.add_auto_request("groups")
        return request

    def _read_data(
        self, X: Data, y: Data, sample_weight: Data, groups: Data, **y_checks: bool
    ) -> tuple[Table, Any]:
        per_row = {"sample_weight": sample_weight, "groups": groups}
        if self.lam is None:
            per_row["cv"] = self.cv
        table, y = read_training_data(self, X, y, per_row, **y_checks)
        self._column_names = table.names
        return table, y

    def _solve(
        self,
        table: Table,
        y: np.ndarray,
        weights: Data,
        groups: Data,
        classes: np.ndarray | None = None,
    ) -> Fit:
        """The chosen fit. Sets the attributes that both estimators have.

        With two `classes`, y holds their indices.
        """
        if self.rule not in ("min", "1se"):
            raise ValueError(f"rule must be 'min' or '1se', not {self.rule!r}.")
        if self.lam is not None and np.ndim(self.l1_ratio):
            raise ValueError("A list of l1_ratio values is cross-validated, which needs lam=None.")
        if self.lam is None and table.values.shape[0] == 1:
            raise ValueError("1 sample is too few to cross-validate. Give lam.")
        options: dict[str, Any] = {
            "X": table,
            "y": y,
            "sample_weight": weights,
            **self._get_column_options(table.values.shape[1]),
            "multi_task": self.multi_task,
            "l1_ratio": self.l1_ratio,
            "fit_intercept": self.fit_intercept,
            "standardize": self.standardize,
            "tol": self.tol,
            "max_iter": self.max_iter,
        }

        if classes is not None and len(classes) == 2:
            options["loss"] = "logistic"
        elif classes is not None:
            options |= {"loss": "multinomial", "classes": classes}

        self.cross_validation_ = None
        if self.lam is not None:
            with WARNING_CATEGORY.set(ConvergenceWarning):
                fit = jaxreg.fit(lam=self.lam, **options)
            self.l1_ratio_, work = float(self.l1_ratio), fit.n_iter
        else:
            with WARNING_CATEGORY.set(ConvergenceWarning):
                search = jaxreg.cross_validate(
                    lams=self.lams,
                    n_lams=self.n_lams,
                    lam_min_ratio=self.lam_min_ratio,
                    folds=read_cv(self.cv, table.values, y, groups),
                    seed=self._seed(),
                    score=read_cv_score(self.cv_score, classes),
                    **options,
                )
            if classes is not None and classes.tolist() != [0, 1]:
                search = _set_classes(search, read_classes(classes))
            fit = search.best if self.rule == "min" else search.best_1se
            if np.isnan(fit.lam):
                raise ValueError(
                    "No lam could be fitted and scored in every fold. "
                    "Give lam, or another cv or cv_score."
                )
            self.cross_validation_, self.l1_ratio_ = search, float(search.l1_ratio)
            work = search.path.n_iter.sum()
        self.lam_, self.gap_, self.n_iter_ = float(fit.lam), float(fit.gap), int(work)
        return fit

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _get_column_options(self, column_count: int) -> dict[str, Any]:
        """The options with a value per column, in the functions' layout."""
        options = {name: getattr(self, name) for name in ("lower", "upper", "penalty_factor")}
        for name in options if self.groups is None else ("lower", "upper"):
            options[name] = transpose_column_option(name, options[name], column_count)
        return options | {"groups": self.groups}

    def _seed(self) -> int:
        if isinstance(self.random_state, Integral):
            return int(self.random_state)
        return int(check_random_state(self.random_state).randint(2**31 - 1))

    def _linear_predictor(self, X: Data) -> np.ndarray:
        """In NumPy, since JAX would compile for every number of rows."""
        check_is_fitted(self, "coef_")
        X = read_test_data(self, X, self._column_names)
        return X @ self.coef_.T + self.intercept_


class PenalizedRegressor(RegressorMixin, _Penalized):
    """Lasso, ridge or elastic-net least squares.

    With `lam=None` it cross-validates: `cv` is a count, a splitter or (train, test) pairs,
    `cv_score` is a scikit-learn scorer or `cross_validate`'s `score`, `random_state` is its `seed`,
    and `rule="1se"` takes the largest λ within one standard error of the best. The other options
    are `fit_path`'s.

    Fitting sets `coef_`, of shape (p,) or (K, p) for K responses, `intercept_`, `lam_`,
    `l1_ratio_`, `gap_`, `n_iter_` and `cross_validation_`, which is None if `lam` was given.
    """

    def fit(self, X: Data, y: Data, sample_weight: Data = None, groups: Data = None) -> Self:
        """`groups` labels the rows, for a `cv` such as `GroupKFold`."""
        table, y = self._read_data(X, y, sample_weight, groups, y_numeric=True, multi_output=True)
        fit = self._solve(table, y.toarray() if issparse(y) else y, sample_weight, groups)
        self.coef_, self.intercept_ = fit.coef.T, fit.intercept
        return self

    def predict(self, X: Data) -> np.ndarray:
        return self._linear_predictor(X)

    def score(self, X: Data, y: Data, sample_weight: Data = None) -> float:
        """R² of the predictions for X."""
        check_row_labels(get_index(X), y=y, sample_weight=sample_weight)
        return super().score(X, y, sample_weight)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


class PenalizedClassifier(ClassifierMixin, _Penalized):
    """Lasso, ridge or elastic-net logistic regression; multinomial for over two classes.

    It has `PenalizedRegressor`'s options and attributes, and `classes_`. As in
    `LogisticRegression`, `coef_` has shape (K, p), or for two classes (1, p), and then gives the
    log odds of `classes_[1]`.
    """

    def fit(self, X: Data, y: Data, sample_weight: Data = None, groups: Data = None) -> Self:
        """`groups` labels the rows, for a `cv` such as `GroupKFold`."""
        table, y = self._read_data(X, y, sample_weight, groups)
        check_classification_targets(y)
        classes, codes = np.unique(y, return_inverse=True)
        if len(classes) == 1:
            raise ValueError(f"y has only one class, {classes.item()!r}. A classifier needs two.")
        fit = self._solve(table, codes if len(classes) == 2 else y, sample_weight, groups, classes)
        self.classes_ = classes
        self.coef_, self.intercept_ = np.atleast_2d(fit.coef.T), np.ravel(fit.intercept)
        return self

    def decision_function(self, X: Data) -> np.ndarray:
        """Each class's score, or for two classes the log odds of `classes_[1]`."""
        scores = self._linear_predictor(X)
        return scores if len(self.classes_) > 2 else scores[:, 0]

    def predict(self, X: Data) -> np.ndarray:
        best = self._scores(X).argmax(axis=1)
        return self.classes_[best]

    def predict_proba(self, X: Data) -> np.ndarray:
        return softmax(self._scores(X), axis=1)

    def predict_log_proba(self, X: Data) -> np.ndarray:
        return log_softmax(self._scores(X), axis=1)

    def score(self, X: Data, y: Data, sample_weight: Data = None) -> float:
        """The accuracy of the predictions for X."""
        check_row_labels(get_index(X), y=y, sample_weight=sample_weight)
        return super().score(X, y, sample_weight)

    def _scores(self, X: Data) -> np.ndarray:
        scores = self._linear_predictor(X)
        return scores if len(self.classes_) > 2 else np.hstack([np.zeros_like(scores), scores])


def _set_classes(search: jaxreg.CrossValidation, classes: Any) -> jaxreg.CrossValidation:
    def is_fit(node: Any) -> bool:
        return isinstance(node, Fit)

    return jax.tree.map(
        lambda node: replace(node, classes=classes) if is_fit(node) else node,
        search,
        is_leaf=is_fit,
    )
