"""Unpenalised fits on many supports of the same columns."""

from dataclasses import replace

import jax
import numpy as np

from jaxreg.core.model import Bounds, Model, Params
from jaxreg.core.status import Status
from jaxreg.edge.entries import AnyArray
from jaxreg.edge.padding import extended
from jaxreg.edge.solving import solve_task
from jaxreg.edge.task import Task
from jaxreg.solvers.path import Solution

# Each width is a compilation, so a support is padded to a power of two, from this one up.
MIN_WIDTH = 128
# With this many rows, a narrower width for the smallest supports repays its compilation.
MANY_ROWS, NARROW_WIDTH = 50_000, 32


class Refits:
    """Each support is solved once, and started from the last. The task's columns are centred."""

    def __init__(self, task: Task) -> None:
        self.task, model = task, task.model
        n, used = model.X.shape
        self.min_width = NARROW_WIDTH if n >= MANY_ROWS else MIN_WIDTH
        rows = self._width(used) + 1
        self.model = _compress(model, rows) if model.loss.is_squared and n > rows else model
        self.coef, self.intercept = np.zeros(used), 0.0
        self.known: dict[bytes, Solution] = {}

    def on(self, support: np.ndarray) -> Solution:
        key = support.tobytes()
        if key not in self.known:
            refit = self._solve(self.model, support)
            # Compression rounds the columns, so only the rows can show a dependence to be exact.
            if refit.status == Status.STALLED and self.model is not self.task.model:
                refit = self._solve(self.task.model, support)
            self.known[key] = refit
            if refit.converged:
                self.coef, self.intercept = np.asarray(refit.coef), float(refit.intercept)
        return self.known[key]

    def _width(self, size: int) -> int:
        return min(
            max(1 << (size - 1).bit_length(), self.min_width), self.task.table.values.shape[1]
        )

    def _solve(self, model: Model, support: np.ndarray) -> Solution:
        call, size = self.task.call, int(support.sum())
        # The solver ignores columns of zeros.
        X: AnyArray = np.zeros((len(model.y), self._width(size)), call.dtype, order="F")
        start = np.zeros(X.shape[1])
        X[:, :size], start[:size] = model.X[:, support], self.coef[support]
        init = Params(call.cast(start[None]), call.cast(np.array([self.intercept])))
        if (bounds := model.bounds) is not None:
            lower = extended(call.cast(bounds.lower[support]), len(start), -np.inf)
            upper = extended(call.cast(bounds.upper[support]), len(start), np.inf)
            bounds = Bounds(lower, upper, bounds.may_exclude_zero)
        model = replace(model, X=X, weights=call.cast(model.weights), bounds=bounds)
        task = self.task._replace(model=model, request=self.task.request._replace(init=init))
        refit: Solution = jax.tree.map(lambda leaf: np.asarray(leaf)[0], solve_task(task))
        coef: AnyArray = np.zeros(len(support))
        coef[support] = refit.coef[:size]
        return refit._replace(coef=coef)


def _compress(model: Model, rows: int) -> Model:
    """The same least squares on every support, in fewer `rows`. X and y are already centred."""
    weighted = np.column_stack([model.X, model.y]) * np.sqrt(model.weights * rows)[:, None]
    R: AnyArray = np.linalg.qr(weighted, mode="r")
    R = np.pad(R, ((0, rows - len(R)), (0, 0)))
    ones: AnyArray = np.ones(rows)
    return replace(
        model, X=R[:, :-1], y=R[:, -1], weights=ones / rows, offset=0 * ones, fit_intercept=False
    )
