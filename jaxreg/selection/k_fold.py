"""Fit each fold, and score it on its held-out rows. A fold is a vector of weights."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh

from jaxreg.core.hardware import device_count, get_copy_limit
from jaxreg.core.losses import Logistic
from jaxreg.core.status import Status
from jaxreg.edge.devices import read_mesh, spread
from jaxreg.edge.entries import AnyArray
from jaxreg.edge.meshes import replicated
from jaxreg.edge.progress import Progress
from jaxreg.edge.solving import solve_task
from jaxreg.edge.streaming import Summary, pooled
from jaxreg.edge.task import Task
from jaxreg.selection.folds import Folds
from jaxreg.selection.held_out import HeldOut, can_take_rows
from jaxreg.selection.scores import Score
from jaxreg.solvers.control import arithmetic, is_traced
from jaxreg.solvers.path import Solution
from jaxreg.solvers.rounds import Watch
from jaxreg.solvers.setup import is_tall

# Log-odds that are as good as infinite.
CERTAINTY = 50


class KFold:
    """What the folds share, over any number of paths on the same data."""

    def __init__(
        self, task: Task, folds: Folds, score: Score, progress: Progress, mesh: Mesh | None
    ) -> None:
        self.folds, self.score, self.progress, self.task = folds, score, progress, task
        (n, p), model, count = task.model.X.shape, task.model, len(folds.tests)
        self.is_sharded = device_count(model.X) > 1
        self.mesh = None if mesh is None else read_mesh(mesh)
        if self.is_sharded and self.mesh is not None:
            raise ValueError("mesh spreads the folds, so X must be on the host or on one device.")
        self.held_out = [HeldOut(task, rows, max(map(len, folds.tests))) for rows in folds.tests]
        # Each row then enters one Gram matrix, once, and no fit reads X.
        can_pool = (
            folds.trains is None
            and not task.call.traced
            and model.loss.is_squared
            and can_take_rows(model.X)
            and is_tall(model.X, len(task.request.lams) * count * model.layout.outputs)
            and count * p <= 5 * n
        )
        self.parts = self._each(lambda k: self.held_out[k].chunks.summary()) if can_pool else None

    def solve_whole(self, task: Task) -> Solution:
        return solve_task(task, self.progress.watcher(), self._summary(None))

    def score_folds(self, task: Task) -> tuple[AnyArray, AnyArray]:
        """Each fold's scores, and its fits' statuses."""
        n, folds = len(task.model.y), range(len(self.held_out))

        def score(fold: int, solution: Solution) -> tuple[AnyArray, AnyArray]:
            return replicated((self.held_out[fold].score(self.score, solution), solution.status))

        if not task.call.traced:
            return _stack(self._each(lambda fold: score(fold, self._solve(task, fold))))
        counts = np.stack([self.folds.training_counts(fold, n) for fold in folds])
        over_folds = jax.vmap if self.mesh is None else partial(spread, mesh=self.mesh)
        solutions = over_folds(partial(solve_fold, task))(counts.astype(task.call.dtype))
        return _stack([score(k, jax.tree.map(lambda leaf, k=k: leaf[k], solutions)) for k in folds])

    def fold_weights(self) -> AnyArray:
        def weight(rows: HeldOut) -> AnyArray:
            return rows.weight * self.score.is_defined_on(rows.y, rows.weights)

        return _stack([weight(rows) for rows in self.held_out])

    def _summary(self, left_out: int | None) -> Summary | None:
        if self.parts is None:
            return None
        return pooled(
            [p._replace(weight=p.weight * (k != left_out)) for k, p in enumerate(self.parts)]
        )

    def _solve(self, task: Task, fold: int) -> Solution:
        counts, summary = self.folds.training_counts(fold, len(task.model.y)), self._summary(fold)
        if self.mesh is None:
            return solve_fold(task, counts, self.progress.watcher(), summary)
        device = self.mesh.local_devices[fold % len(self.mesh.local_devices)]

        def moved(leaf: AnyArray) -> AnyArray:
            return jax.device_put(leaf, device) if isinstance(leaf, Array) else leaf

        model, request, summary = jax.tree.map(moved, (task.model, task.request, summary))
        with jax.default_device(device):
            task = task._replace(model=model, request=request)
            return jax.device_get(solve_fold(task, counts, self.progress.watcher(), summary))

    def _each[T](self, work: Callable[[int], T]) -> list[T]:
        """`work` for each fold, in threads. A solver's small steps leave most of a machine idle."""
        call, device, folds = self.task.call, jax.default_device.value, range(len(self.held_out))
        # Devices that work together must all be given their programs in the same order.
        if call.traced or self.is_sharded:
            return list(map(work, folds))

        def in_thread(fold: int) -> T:
            with arithmetic(call.dtype, traced=False), jax.default_device(device):
                return jax.block_until_ready(work(fold))

        # Each fold at work holds a copy of X.
        affordable = get_copy_limit() // (self.task.model.X.size * call.dtype.itemsize)
        threads = max(min(os.process_cpu_count() or 1, affordable), 1)
        with ThreadPoolExecutor(
            threads if self.mesh is None else len(self.mesh.local_devices)
        ) as pool:
            try:
                return list(pool.map(in_thread, folds))
            except BaseException:  # Ctrl-C, above all
                self.progress.is_over = True
                raise


def solve_fold(
    task: Task, counts: AnyArray, watch: Watch = None, summary: Summary | None = None
) -> Solution:
    """The path with each row's weight multiplied by its count."""
    task = task.reweighted(counts)
    model = task.model
    if not (isinstance(model.loss, Logistic) and model.fit_intercept):
        return solve_task(task, watch, summary)
    # If a rare class is all held out, the fits tend to certainty in the other one.
    xp = jnp if is_traced(model.weights, model.y) else np
    side = xp.sign(model.weights @ model.y) - xp.sign(model.weights @ (1 - model.y))
    is_pure = (side != 0) & (task.request.fault == 0)
    fault = xp.where(is_pure, np.int32(Status.INVALID_Y), task.request.fault)
    solution = solve_task(task._replace(request=task.request._replace(fault=fault)), watch)
    if is_traced(is_pure) or is_pure:
        limit = {
            "coef": 0,
            "intercept": CERTAINTY * task.call.cast(side),
            "status": 0,
            "converged": True,
        }
        for name, value in limit.items():
            solution = solution._replace(
                **{name: jnp.where(is_pure, value, getattr(solution, name))}
            )
    return solution


def _stack[T](trees: list[T]) -> T:
    xp = jnp if is_traced(trees) else np
    return jax.tree.map(lambda *leaves: xp.stack(leaves), *trees)
