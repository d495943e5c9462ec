"""AIC and BIC along a path."""

from functools import partial
from typing import NamedTuple, Unpack

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxreg.core.losses import Poisson
from jaxreg.core.model import Params
from jaxreg.core.status import Status
from jaxreg.edge.call import POSITIVE, calling
from jaxreg.edge.containers import read_table
from jaxreg.edge.entries import AnyArray
from jaxreg.edge.meshes import on_any_mesh, to_host
from jaxreg.edge.options import Data, FitOptions, as_flag
from jaxreg.edge.progress import Progress, tracking
from jaxreg.edge.result import Fit
from jaxreg.edge.task import Task, read_grid, read_task
from jaxreg.selection.leave_one_out import influence, solve_whole
from jaxreg.selection.search import Segment, search_grid
from jaxreg.selection.trend import Curve
from jaxreg.solvers.setup import Setup

# Models whose criteria differ by less than this are conventionally taken as equally good.
CRITERION_TOLERANCE = 2


class Criteria(NamedTuple):
    """One value per λ of `path`. A criterion is infinite where the fit did not converge."""

    path: Fit
    #: The effective degrees of freedom, with the intercept's. For the lasso, that is a count.
    df: AnyArray
    aic: AnyArray
    bic: AnyArray


@on_any_mesh
def information_criteria(
    X: Data,
    y: Data,
    lams: Data = None,
    *,
    n_lams: int = 100,
    lam_min_ratio: Data = None,
    noise_variance: float | None = None,
    progress: bool = False,
    **options: Unpack[FitOptions],
) -> Criteria:
    """Fit a path, and give each λ its −2·log-likelihood plus 2·df (AIC) or log(n)·df (BIC).

    For squared loss the `noise_variance` is by default each fit's own, and counts as a parameter.
    That rewards interpolation, so it must be given unless the rows outnumber the columns.
    The default grid is extended as in `cross_validate`, for both criteria.
    """
    table = read_table(X)
    with calling(table.values, y, lams, lam_min_ratio, options) as call:
        task = read_task(
            call, table, y, read_grid(call, table, lams, n_lams, lam_min_ratio), options
        )
        if task.model.y.ndim > 1:
            raise ValueError("information_criteria does not support several responses or classes.")
        variance = None
        if noise_variance is not None:
            if not task.model.loss.is_squared:
                raise ValueError("noise_variance applies only to loss='squared'.")
            variance = call.scalar(
                "noise_variance", noise_variance, POSITIVE, Status.INVALID_OPTION
            )
        with tracking(len(task.request.lams), as_flag("progress", progress)) as tracker:
            evaluate = partial(_evaluate_criteria, variance, tracker)
            segment = search_grid(task, evaluate, partial(_get_curves, task), tracker)
        xp = np if call.on_host else jnp
        values = (xp.asarray(value, call.dtype) for value in segment.evaluation)
        return Criteria(task.report(segment.solution), *values)


def _evaluate_criteria(
    variance: AnyArray | None, progress: Progress, task: Task
) -> Segment[np.ndarray]:
    """The evaluation's rows are df, AIC and BIC."""
    full = solve_whole(task, progress, "information_criteria")
    weights, converged = np.asarray(task.model.weights), to_host(full.solution.converged)
    setup, n = full.setup, np.count_nonzero(weights)
    df = influence(task, full, np.zeros_like(weights)).leverage.sum(axis=1)

    loss, parameters = np.asarray(_mean_losses(setup, full.params)), df
    if not task.model.loss.is_squared:
        misfit = 2 * n * loss
    elif variance is not None:
        misfit = n * (2 * loss / variance + np.log(2 * np.pi * variance))
    elif n > np.count_nonzero(to_host(setup.units.multiplier)) + task.model.fit_intercept:
        variance = np.maximum(2 * loss, np.finfo(loss.dtype).tiny)
        misfit, parameters = n * (1 + np.log(2 * np.pi * variance)), df + 1
    else:
        raise ValueError(
            "With no more rows than columns, the noise cannot be estimated from the fits. "
            "Give noise_variance, or use cross_validate."
        )
    misfit = np.where(converged, misfit, np.inf)
    values = np.stack([df, misfit + 2 * parameters, misfit + np.log(n) * parameters])
    return Segment(full.solution, converged, values, lambda: setup)


def _get_curves(task: Task, values: np.ndarray) -> list[Curve]:
    """A gain of 1% in mean squared error lowers a criterion by 1% of the row count."""
    row_count = int(np.count_nonzero(task.model.weights))
    tolerance = np.full(values.shape[1], CRITERION_TOLERANCE)
    return [
        Curve(name, cost, tolerance, row_count)
        for name, cost in zip(("AIC", "BIC"), values[1:], strict=True)
    ]


@jax.jit
def _mean_losses(setup: Setup, params: Params) -> Array:
    """From the rows, since a Gram matrix cannot resolve a very small loss."""
    problem = setup.rows or setup.problem
    excess = jax.vmap(problem.mean_loss)(jax.vmap(problem.eta)(params)) * setup.units.loss_size
    if problem.loss.is_squared:
        return excess
    y = problem.y * setup.units.y_size
    saturated = -problem.loss.conjugate(jnp.zeros_like(y), y)
    if isinstance(problem.loss, Poisson):  # the term of its likelihood that the loss leaves out
        saturated += jax.lax.lgamma(y + 1)
    return excess + problem.mean(saturated)
