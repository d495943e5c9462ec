"""How well predictions fit held-out rows.

η has shape (λ values, rows) and y (rows,). With K outputs, both have K before the rows.
"""

import inspect
import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxreg.core.losses import Logistic, Loss, Multinomial
from jaxreg.core.losses.multinomial import CLASSES
from jaxreg.edge.entries import AnyArray
from jaxreg.edge.task import Task
from jaxreg.selection.probes import detect_direction, requires_all_classes
from jaxreg.solvers.control import frozen, is_traced

# As in glmnet, a probability counts as at least 1e-5, so that no one row decides the deviance.
MIN_CHANCE = 1e-5
MAX_LOG_ODDS = math.log(1 / MIN_CHANCE - 1)


def _deviance(loss: Loss, eta: Array, y: Array) -> Array:
    if isinstance(loss, Logistic):
        eta = jnp.clip(eta, -MAX_LOG_ODDS, MAX_LOG_ODDS)
    if isinstance(loss, Multinomial):
        least = math.log(MIN_CHANCE), math.log1p(-MIN_CHANCE)
        logs = jnp.clip(jax.nn.log_softmax(eta, CLASSES), *least)
        return 2 * (loss.conjugate(jnp.zeros_like(y), y) - y * logs)
    return 2 * loss.excess(eta, y)


def _absolute(loss: Loss, eta: Array, y: Array) -> Array:
    return jnp.abs(loss.predict(eta) - y)


def _misclassification(loss: Loss, eta: Array, y: Array) -> Array:
    if isinstance(loss, Multinomial):
        return y * (eta.argmax(CLASSES, keepdims=True) != jnp.arange(len(y))[:, None])
    return jnp.where(eta > 0, 1 - y, y)


def _auc(eta: Array, y: Array, weights: Array) -> Array:
    """The chance that a positive row ranks above a negative one, with ties counting half."""
    order = jnp.argsort(eta)
    eta, positive, negative = eta[order], (weights * y)[order], (weights * (1 - y))[order]
    passed = jnp.cumulative_sum(negative, include_initial=True)
    below = sum(passed[jnp.searchsorted(eta, eta, side)] for side in ("left", "right")) / 2
    return positive @ below / (positive.sum() * negative.sum())


PER_ROW = {"deviance": _deviance, "absolute": _absolute, "misclassification": _misclassification}
NAMES = [*PER_ROW, "auc"]


class Score(NamedTuple):
    kind: str | Callable[..., Any]
    loss: Loss
    #: Whether the caller gave weights, which their own function must then take.
    is_weighted: bool
    #: 1 if lower is better, -1 if higher is, and 0 if that could not be detected.
    direction: AnyArray = 1
    #: The score of a perfect prediction, or NaN if it has none.
    perfect_value: AnyArray = 0.0
    #: If the score is undefined unless every class is held out, the number of classes; else 0.
    required_class_count: int = 0

    @classmethod
    def read(cls, kind: Any, task: Task, is_weighted: bool) -> Score:
        loss = task.model.loss
        if not callable(kind) and kind not in NAMES:
            raise ValueError(f"score must be one of {NAMES} or a function, not {kind!r}.")
        if kind == "auc" and not isinstance(loss, Logistic):
            raise ValueError("score='auc' needs loss='logistic'.")
        if kind == "misclassification" and not isinstance(loss, Logistic | Multinomial):
            raise ValueError("score='misclassification' needs loss='logistic' or 'multinomial'.")
        score = cls(kind, loss, is_weighted)
        if kind == "auc":
            return score._replace(direction=-1, perfect_value=1.0, required_class_count=2)
        return score._probe_function(task) if callable(kind) else score

    def _probe_function(self, task: Task) -> Score:
        y: AnyArray
        weights: AnyArray
        y, weights = frozen((task.model.y, task.model.weights))
        if not (traced := is_traced(y, weights)):
            y, weights = np.asarray(y), np.asarray(weights)
            y, weights = y[weights > 0], weights[weights > 0]
        y, weights = task.call.cast(y), task.call.cast(weights)
        direction, perfect_value = frozen(detect_direction(self._call_function, y, weights))
        score = self._replace(direction=direction, perfect_value=perfect_value)
        if traced or not isinstance(self.loss, Logistic | Multinomial):
            return score
        membership = get_class_membership(y)
        membership = membership[:, membership.any(axis=0)]
        if requires_all_classes(self._call_function, y, weights, membership):
            return score._replace(required_class_count=membership.shape[1])
        return score

    @property
    def sign(self) -> AnyArray:
        """The factor that turns the score into a cost. An unknown direction is minimised."""
        return self.direction + (self.direction == 0)

    def is_defined_on(self, y: AnyArray, weights: AnyArray) -> AnyArray:
        """Whether these rows hold the classes that the score needs. `y` has the rows first."""
        if not self.required_class_count:
            return np.True_
        return (weights @ get_class_membership(y) > 0).sum() >= self.required_class_count

    @property
    def name(self) -> str:
        if self.kind == "deviance" and self.loss.is_squared:
            return "mean squared error"
        if isinstance(self.kind, str):
            return {"absolute": "mean absolute error", "auc": "AUC"}.get(self.kind, self.kind)
        return getattr(self.kind, "__name__", "score")

    @property
    def is_per_row(self) -> bool:
        return isinstance(self.kind, str) and self.kind in PER_ROW

    def per_row(self, eta: AnyArray, y: AnyArray) -> Array:
        return _per_row(self.kind, self.loss, eta, y)

    def overall(self, eta: AnyArray, y: AnyArray, weights: AnyArray, size: int) -> AnyArray:
        """One value per λ, on the first `size` rows. The rest are weightless padding."""
        if isinstance(self.kind, str):
            return _overall(self.kind, self.loss, eta, y, weights)
        predictions = jnp.moveaxis(self.loss.predict(eta), -1, 1)[:, :size]
        y, weights = y.T[:size], weights[:size]
        if not (traced := is_traced(predictions, y, weights)):
            predictions, y, weights = jax.device_get((predictions, y, weights))
            if not self.is_defined_on(y, weights):
                return np.full(len(eta), np.nan, eta.dtype)
        score = partial(self._call_function, y, weights=weights)
        values = jax.vmap(score)(predictions) if traced else np.array([*map(score, predictions)])
        if values.ndim != 1:
            raise ValueError(f"score must return one number, not shape {values.shape[1:]}.")
        return values.astype(eta.dtype)

    def _call_function(self, y: AnyArray, prediction: AnyArray, weights: AnyArray) -> Any:
        function: Any = self.kind
        keywords = {"sample_weight": weights} if self.is_weighted else {}
        # scikit-learn's `log_loss` infers the classes from y unless it is given `labels`.
        is_binary = isinstance(self.loss, Logistic) and not is_traced(y)
        if is_binary and y.min() == y.max() and _accepts_labels(function):
            keywords["labels"] = [0, 1]
        return function(y, prediction, **keywords)


def get_class_membership(y: AnyArray) -> AnyArray:
    """A mask of shape (rows, classes). A row of proportions belongs to several classes."""
    if y.ndim > 1:
        return y > 0
    return (jnp if is_traced(y) else np).stack([y < 1, y > 0], axis=1)


def _accepts_labels(function: Callable[..., Any]) -> bool:
    try:
        parameter = inspect.signature(function).parameters.get("labels")
    except ValueError:  # an extension function with no signature
        return False
    return parameter is not None and parameter.kind is parameter.KEYWORD_ONLY


@partial(jax.jit, static_argnums=(0, 1))
def _per_row(name: str, loss: Loss, eta: Array, y: Array) -> Array:
    terms = PER_ROW[name](loss, eta, y)
    return terms.sum(axis=1) if y.ndim > 1 else terms


@partial(jax.jit, static_argnums=(0, 1))
def _overall(name: str, loss: Loss, eta: Array, y: Array, weights: Array) -> Array:
    if name == "auc":
        return jax.vmap(_auc, (0, None, None))(eta, y, weights)
    return _per_row(name, loss, eta, y) @ weights / weights.sum()
