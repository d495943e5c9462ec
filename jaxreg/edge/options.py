"""The keyword options, their defaults, and the checks that need no data."""

import operator
from collections.abc import Hashable
from copy import copy
from typing import Any, TypedDict, cast

import numpy as np

from jaxreg.core.losses import LOSSES, Loss

#: An array, a list, or a pandas or polars frame or series.
Data = Any


class ModelOptions(TypedDict, total=False):
    """What is minimised."""

    loss: str | Loss
    l1_ratio: Data
    sample_weight: Data
    offset: Data
    penalty_factor: Data
    fit_intercept: bool
    standardize: bool
    lower: Data
    upper: Data
    groups: Data
    multi_task: bool
    classes: Data


class FitOptions(ModelOptions, total=False):
    """What is minimised, and how well."""

    tol: Data
    max_iter: int
    init: Any


MODEL_DEFAULTS: ModelOptions = {
    "loss": "squared",
    "l1_ratio": 1.0,
    "sample_weight": None,
    "offset": None,
    "penalty_factor": None,
    "fit_intercept": True,
    "standardize": False,
    "lower": None,
    "upper": None,
    "groups": None,
    "multi_task": False,
    "classes": None,
}
FIT_DEFAULTS: FitOptions = {**MODEL_DEFAULTS, "tol": None, "max_iter": 100_000, "init": None}

DEFAULT_TOL = {"float64": 1e-6, "float32": 1e-4}


def with_defaults(given: ModelOptions, defaults: ModelOptions) -> FitOptions:
    if unknown := sorted(given.keys() - defaults.keys()):
        raise TypeError(f"Unknown option {unknown[0]!r}. The options are: {', '.join(defaults)}.")
    return cast(FitOptions, {**defaults, **given})


def as_loss(loss: object) -> Loss:
    if isinstance(loss, Loss):
        for name, value in vars(loss).items():
            if not isinstance(value, Hashable):
                raise TypeError(
                    f"The loss's {name} is compiled in, so it cannot be traced, an array or a "
                    "list. Give a Python number or a tuple."
                )
        return copy(loss)  # a later change to the caller's must not reach JAX's caches
    if isinstance(loss, str) and loss in LOSSES:
        return LOSSES[loss]
    raise ValueError(f"loss must be one of {list(LOSSES)} or a jaxreg.Loss, not {loss!r}.")


def as_flag(name: str, value: object) -> bool:
    if isinstance(value, bool | np.bool_):
        return bool(value)
    raise TypeError(f"{name} must be True or False, and static under jit, not {value!r}.")


def as_count(name: str, value: Any) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer):
        raise TypeError(f"{name} must be an integer, and static under jit, not {value!r}.")
    if value < 1:
        raise ValueError(f"{name} must be at least 1, not {value}.")
    return operator.index(value)
