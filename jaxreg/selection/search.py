"""Extend the default grid to smaller λ until the best score is inside it.

The grid grows by segments of one length, so every segment runs the same compiled programs.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.core.grid import TALL_RATIO, compute_scale_lam
from jaxreg.edge.entries import AnyArray
from jaxreg.edge.meshes import to_host
from jaxreg.edge.messages import warn
from jaxreg.edge.progress import Progress
from jaxreg.edge.task import MAX_COEFFICIENTS, MAX_LAMS, Task, raise_if_invalid
from jaxreg.selection.trend import Curve, Trend
from jaxreg.solvers.control import frozen, is_traced
from jaxreg.solvers.path import Solution
from jaxreg.solvers.setup import Setup, top_of_path

# Enough for an elastic net on wide data whose column scales span 16 decades.
MAX_EXTENSIONS = 20


class Segment[T](NamedTuple):
    """The fits on all rows for some λ values, and their evaluation."""

    solution: Solution
    #: Per λ, whether that fit and every fit that its evaluation needed converged.
    converged: AnyArray
    #: A pytree of arrays whose last axis is λ.
    evaluation: T
    #: Returns the scaled problem on all rows. It is called at most once, and only if needed.
    get_setup: Callable[[], Setup]


def search_grid[T](
    task: Task,
    evaluate: Callable[[Task], Segment[T]],
    get_curves: Callable[[T], list[Curve]],
    progress: Progress,
    fits_per_lam: int = 1,
) -> Segment[T]:
    """Evaluate the grid of `task`, and extend it unless the caller chose its end.

    Warn if a curve is still improving at the last λ. Under a trace shapes are static, so the
    default grid is stretched to the column scales instead.
    """
    grid = task.request.grid
    is_default = grid is not None and grid.ratio is None
    if grid is not None and is_default and task.call.traced:
        grid = grid._replace(follows_scales=jnp.bool_(True))
        task = task._replace(request=task.request._replace(grid=grid))
    result = evaluate(task)
    if task.call.traced:
        return result

    get_setup = result.get_setup
    get_scale_lam = cache(lambda: _measure_scale_lam(task, get_setup))

    def get_trends() -> list[Trend]:
        lams, explained = to_host((result.solution.lam, result.solution.deviance_explained))
        return [Trend(lams, 1 - explained, curve) for curve in get_curves(result.evaluation)]

    trends, size = get_trends(), len(task.request.lams)
    can_extend = is_default and size > 1
    for _ in range(_count_allowed_extensions(task) if can_extend else 0):
        if not any(trend.may_improve(get_scale_lam) for trend in trends):
            return result
        lams = task.call.cast(_continue_grid(trends[0].lams, size))
        if lams[-1] < np.finfo(lams.dtype).tiny:
            break
        if progress.bar is not None:
            progress.bar.total += size * fits_per_lam
        extension = evaluate(task.on_grid(lams))
        result = _append_converged(task, result, extension)
        trends = get_trends()
        if not extension.converged[-1]:
            break
    unfinished = [
        trend
        for trend in trends
        if trend.is_improving_materially(get_scale_lam)
        or (can_extend and trend.has_hidden_columns(get_scale_lam, max_strength=1))
    ]
    if unfinished:
        _warn_unfinished(task, unfinished, can_extend)
    return result


def check_solution(task: Task, solution: Solution) -> None:
    """Raise for the invalid input that the solver found, before any work builds on it."""
    if not is_traced(status := frozen(solution.status)):
        raise_if_invalid(task.call, task.table, to_host(status)[0])


def _count_allowed_extensions(task: Task) -> int:
    size = len(task.request.lams)
    max_lams = min(MAX_LAMS, MAX_COEFFICIENTS // math.prod(task.model.coef_shape))
    return min(MAX_EXTENSIONS, max_lams // size - 1)


def _continue_grid(lams: np.ndarray, size: int) -> np.ndarray:
    """The next `size` values at the spacing of the first `size`, or a finer one for ridge."""
    step = max(float(lams[size - 1]) / float(lams[0]), TALL_RATIO) ** (1 / (size - 1))
    return float(lams[-1]) * step ** np.arange(1, size + 1)


def _append_converged[T](task: Task, first: Segment[T], second: Segment[T]) -> Segment[T]:
    """The caller did not ask for the λ values of `second`, so its failures are omitted."""
    xp: Any = np if task.call.on_host else jnp
    kept = np.flatnonzero(second.converged)
    solution = jax.tree.map(
        lambda head, tail: xp.concatenate([head, tail[kept]]),
        *task.call.deliver((first.solution, second.solution)),
    )
    converged, evaluation = jax.tree.map(
        lambda head, tail: np.concatenate([head, tail[..., kept]], axis=-1),
        *to_host([(segment.converged, segment.evaluation) for segment in (first, second)]),
    )
    return first._replace(solution=solution, converged=converged, evaluation=evaluation)


def _measure_scale_lam(task: Task, get_setup: Callable[[], Setup]) -> float:
    """`compute_scale_lam`, or infinity where the default grid is known to cover every column."""
    model = task.model
    is_uniform = model.standardize and model.fit_intercept and model.penalty_factor is None
    if task.is_ridge or (is_uniform and model.l1_ratio == 1):
        return math.inf
    return float(to_host(_compute_scale_lam(get_setup())))


@jax.jit
def _compute_scale_lam(setup: Setup) -> jax.Array:
    top = top_of_path(setup)
    return compute_scale_lam(setup.problem, top.lam, top.curvature)


def _warn_unfinished(task: Task, trends: list[Trend], can_extend: bool) -> None:
    names = ", ".join(trend.curve.name for trend in trends)
    end = f"lam = {trends[0].lams.min():.4g} with l1_ratio = {float(task.model.l1_ratio):.4g}"
    if can_extend:
        warn(
            f"The search stopped at {end}, where the score ({names}) may still improve: smaller "
            "lam values did not converge, or the grid reached its size limit. Use float64 or "
            "standardize=True, or raise max_iter."
        )
    else:
        warn(
            f"The score ({names}) was still improving at the end of the grid, {end}. Extend lams, "
            "lower lam_min_ratio, or omit both so that the grid is extended automatically."
        )
