"""Infer the properties of a caller's score function by calling it on synthetic predictions."""

import warnings
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxreg.edge.entries import AnyArray
from jaxreg.solvers.control import is_traced

#: A function of (y, prediction, weights), with the rows on the first axis.
type Metric = Callable[[AnyArray, AnyArray, AnyArray], Any]

# A difference in score under this fraction of the largest one is round-off.
MIN_RELATIVE_DIFFERENCE = 1e-2


def detect_direction(metric: Metric, y: AnyArray, weights: AnyArray) -> tuple[AnyArray, AnyArray]:
    """Return the direction, and the score of a perfect prediction.

    The direction is 1 if lower is better, -1 if higher is, and 0 if the probes disagree or tie.
    """
    null = weights @ y / weights.sum() + 0 * y
    # Exact zeros and ones are outside the domain of logarithmic scores.
    perfect = y + np.finfo(y.dtype).eps ** 0.5 * (null - y)
    # The null prediction is not enough: its correlation is undefined, and it has no bias.
    shuffled = (null + y[np.random.default_rng(0).permutation(len(y))]) / 2
    biased = (null + y[abs(y - null).reshape(len(y), -1).sum(axis=1).argmax()]) / 2
    predictions = perfect, null, shuffled, biased
    values = [_try_metric(metric, y, prediction, weights)[0] for prediction in predictions]
    xp = jnp if is_traced(values) else np
    with np.errstate(invalid="ignore"):
        differences = xp.stack(values[1:]) - values[0]
    sizes = xp.where(xp.isfinite(differences), abs(differences), 0)
    threshold = MIN_RELATIVE_DIFFERENCE * sizes.max()
    rises, falls = (differences > threshold).any(), (differences < -threshold).any()
    return rises.astype(np.int8) - falls.astype(np.int8), values[0]


def requires_all_classes(
    metric: Metric, y: np.ndarray, weights: np.ndarray, membership: np.ndarray
) -> bool:
    """Whether `metric` is undefined on rows that lack a class. `membership` is (rows, classes)."""
    prediction = (y + weights @ y / weights.sum()) / 2

    def is_defined(rows: np.ndarray) -> bool:
        value, has_warned = _try_metric(metric, y[rows], prediction[rows], weights[rows])
        return is_traced(value) or (np.isfinite(value) and not has_warned)

    subsets = [~membership[:, index] for index in (0, -1)]
    return is_defined(np.ones(len(y), bool)) and not all(is_defined(s) for s in subsets if s.any())


def _try_metric(metric: Metric, *arguments: AnyArray) -> tuple[AnyArray, bool]:
    """The value, or NaN if there is none, and whether `metric` warned.

    An error that real predictions cause too is raised when those are scored.
    """
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            value = metric(*arguments)
            value = value.reshape(()) if is_traced(value) else np.float64(float(value))
        except Exception:
            value = np.float64(np.nan)
    return value, bool(caught)
