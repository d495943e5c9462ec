# mypy: disable-error-code="import-untyped"
"""Read an estimator's input: frames as the functions do, and the rest by scikit-learn's rules."""

from collections.abc import Iterator
from numbers import Integral
from typing import Any

import jax
import narwhals as nw
import numpy as np
from scipy.sparse import coo_array, issparse
from sklearn.base import BaseEstimator
from sklearn.model_selection import check_cv
from sklearn.utils.validation import check_array, check_X_y, validate_data

from jaxreg.core.design import PaddedMatrix
from jaxreg.edge.alignment import check_row_labels, get_index
from jaxreg.edge.containers import read_array, read_table
from jaxreg.edge.entries import Names
from jaxreg.edge.frames import Table, column_labels, from_native
from jaxreg.edge.options import Data
from jaxreg.edge.placement import read_columns
from jaxreg.edge.sparse import as_sparse, is_sparse

ACCEPTED = {"dtype": [np.float64, np.float32], "accept_sparse": ["csr", "csc", "coo"]}
DEFAULT_FOLDS = 5


def read_training_data(
    estimator: BaseEstimator, X: Data, y: Data, per_row: dict[str, Data], **y_checks: bool
) -> tuple[Table, Any]:
    """X with its column names, and y. Sets `n_features_in_` and `feature_names_in_`.

    `per_row` holds the other arguments with one value per row, whose indexes are checked.
    """
    check_row_labels(get_index(X), y=y, **per_row)
    if not _is_frame(X):
        X, y = validate_data(estimator, _to_host(X), y, **y_checks, **ACCEPTED)
        return Table(X, None), y
    validate_data(estimator, X, y, skip_check_array=True)
    table = read_table(X)
    X, y = check_X_y(_to_host(table.values), y, estimator=estimator, **y_checks, **ACCEPTED)
    return Table(X, table.names), y


def read_test_data(estimator: BaseEstimator, X: Data, column_names: Names) -> Any:
    """X as a NumPy or SciPy array, with a frame's columns in the order of `column_names`."""
    if not _is_frame(X):
        return validate_data(estimator, _to_host(X), reset=False, **ACCEPTED)
    validate_data(estimator, X, reset=False, skip_check_array=True)
    values = _to_host(read_table(X, column_names).values)
    return check_array(values, estimator=estimator, input_name="X", **ACCEPTED)


def transpose_column_option(name: str, value: Data, column_count: int) -> Data:
    """A matrix of `coef_`'s shape, (K, p), as one of `Fit.coef`'s. Other values are unchanged."""
    if value is None or (values := read_array(name, value)).ndim < 2:
        return value
    if values.shape == (column_count, 1):
        return value
    if column_labels(value):
        raise TypeError(f"{name} must be a series, or an array of coef_'s shape.")
    if values.shape[-1] != column_count:
        raise ValueError(
            f"{name} must have one value per column of X, shape ({column_count},), "
            f"not {values.shape}."
        )
    return values.T


def read_cv(cv: Any, X: Any, y: np.ndarray, groups: Data) -> Any:
    """The `folds` argument of `cross_validate`."""
    cv = DEFAULT_FOLDS if cv is None else cv
    if isinstance(cv, Integral | str):
        if groups is not None:
            raise ValueError("groups needs a splitter that uses them, such as cv=GroupKFold().")
        return cv
    if _are_fold_ids(cv):
        return cv
    splits = list(check_cv(cv).split(X, y, groups))
    if not splits and isinstance(cv, Iterator):
        raise ValueError(
            "cv is an exhausted generator: an earlier fit may have consumed its splits. Pass the "
            "splitter itself, such as cv=KFold(3), or a list, cv=list(splitter.split(X))."
        )
    return splits


def _are_fold_ids(cv: Any) -> bool:
    if isinstance(cv, list | tuple):
        return bool(cv) and (isinstance(cv[0], str) or not hasattr(cv[0], "__len__"))
    return len(getattr(cv, "shape", ())) == 1


def _is_frame(X: Data) -> bool:
    return isinstance(from_native("X", X), nw.DataFrame)


def _to_host(X: Data) -> Data:
    """JAX's sparse types and jaxreg's containers, as what scikit-learn knows."""
    if isinstance(X, PaddedMatrix):
        return read_columns(X, np.arange(X.shape[1]))
    if issparse(X) or not is_sparse(X):
        return X
    tiles = jax.device_get(as_sparse(X))
    used = np.nonzero(tiles.rows < X.shape[0])
    return coo_array((tiles.values[used], (tiles.rows[used], tiles.columns[used[0]])), X.shape)
