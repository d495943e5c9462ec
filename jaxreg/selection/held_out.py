"""The rows that a fold is scored on."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxreg.core.design import Matrix
from jaxreg.core.hardware import device_count
from jaxreg.core.model import Model
from jaxreg.core.units import Origin
from jaxreg.edge.entries import AnyArray
from jaxreg.edge.padding import extended, padded_shape
from jaxreg.edge.placement import place
from jaxreg.edge.streaming import Chunks
from jaxreg.edge.task import Task
from jaxreg.selection.scores import Score
from jaxreg.solvers.path import Solution


class HeldOut:
    """Some `rows`, padded with weightless ones to a `size` that all folds share."""

    def __init__(self, task: Task, rows: np.ndarray, size: int) -> None:
        model, self.task, self.count = task.model, task, len(rows)
        self.chunks = Chunks(task.call, model, rows, *padded_shape(model, size))
        self.y, self.offset = (task.call.cast(v[self.chunks.rows]) for v in (model.y, model.offset))
        self.weight = self.chunks.weights.sum()
        self.weights = self.chunks.weights / (self.weight + (self.weight == 0))

    def score(self, score: Score, solution: Solution) -> AnyArray:
        return score.overall(self._eta(solution), self.y.T, self.weights, self.count)

    def _eta(self, solution: Solution) -> Array:
        chunks = self.chunks
        fitted = extended(solution.coef, chunks.columns, axis=1), solution.intercept
        if not can_take_rows(self.task.model.X):
            model, origin = _placed_whole(self.task, chunks.rows)
            return _eta(model.X, origin.X, *fitted, 0.0)[..., chunks.rows] + self.offset.T
        parts = []
        for index, offset in enumerate(
            self.offset.reshape(chunks.count, -1, *self.offset.shape[1:])
        ):
            model, origin = chunks.placed(index)
            parts.append(jax.block_until_ready(_eta(model.X, origin.X, *fitted, offset.T)))
        return jnp.concatenate(parts, axis=-1) if parts[1:] else parts[0]


def can_take_rows(X: AnyArray) -> bool:
    """Taking rows of sharded X would gather them on every device."""
    return isinstance(X, np.ndarray | Array) and device_count(X) == 1


def _placed_whole(task: Task, rows: np.ndarray) -> tuple[Model, Origin]:
    task = task.reweighted(np.bincount(rows, minlength=len(task.model.y)) > 0)
    model, origin = place(task.call, task.model)
    return origin.apply(model)


@jax.jit
def _eta(X: Matrix, origin: Array, coef: Array, intercept: Array, offset: ArrayLike) -> Array:
    coef = jnp.moveaxis(coef, 1, -1)
    eta = (X @ coef.reshape(-1, len(origin)).T).T.reshape(*intercept.shape, -1)
    return eta + (intercept + coef @ origin)[..., None] + offset
