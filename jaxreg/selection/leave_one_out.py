"""Leave-one-out predictions from the full fit: exact for squared-loss ridge, else approximate."""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxreg.core.layout import Layout
from jaxreg.core.losses import Multinomial
from jaxreg.core.model import Params
from jaxreg.core.problem import Problem
from jaxreg.edge.meshes import to_host
from jaxreg.edge.placement import place, read_row
from jaxreg.edge.progress import Progress
from jaxreg.edge.task import Task
from jaxreg.selection import leverage
from jaxreg.selection.k_fold import solve_fold
from jaxreg.selection.search import check_solution
from jaxreg.solvers.path import Solution, solve_prepared
from jaxreg.solvers.setup import Setup, prepare

# The approximation fails as the degrees of freedom approach the rows; it is used up to this share.
MAX_FREEDOM = 0.6
# It also fails for a row that some coefficient rests on alone. This many such rows are refitted.
MAX_LEVERAGE, MAX_REFITS = 0.95, 32
# The full data's standard deviations stand in for each fold's, unless the row left out has this
# share of some column's variance.
MAX_DOMINANCE = 0.5


class FullFit(NamedTuple):
    """A path on all rows, with the solver's state."""

    solution: Solution
    setup: Setup
    #: In the solver's units.
    params: Params


class Influence(NamedTuple):
    """On the host, with one row per λ. With K responses, K comes next."""

    eta: np.ndarray
    leverage: np.ndarray
    is_exact: np.ndarray


def solve_whole(task: Task, progress: Progress, name: str) -> FullFit:
    if task.call.traced:
        raise TypeError(f"{name} cannot be traced. Under jit or grad, cross-validate with folds.")
    if task.model.groups is not None or isinstance(task.model.loss, Multinomial):
        raise ValueError(
            f"{name} does not support groups, multi_task or loss='multinomial'. "
            "Use cross_validate with k folds."
        )
    request = task.request
    setup = prepare(*place(task.call, task.model), request.fault, len(request.lams), task.is_ridge)
    solution, level = solve_prepared(setup, request, progress.watcher(), task.is_ridge)
    check_solution(task, solution)
    coef = _to_solver(setup, Params(solution.coef, solution.intercept)).coef
    return FullFit(solution, setup, Params(*to_host((coef, level))))


_to_solver = jax.jit(lambda setup, params: jax.vmap(setup.units.to_solver)(params))


def influence(task: Task, full: FullFit, shares: np.ndarray) -> Influence:
    """`shares` is how much of λ each row takes with it when it is left out."""
    problem = replace(full.setup.rows or full.setup.problem, has_intercept=task.model.fit_intercept)
    if (count := problem.copies) == 1:
        return _influence(task, problem, full, shares)

    def of_response(k: int) -> Influence:
        params = Params(full.params.coef[:, k::count], full.params.intercept[:, k])
        single = replace(problem, **_response(problem, k), layout=Layout(1))
        return _influence(task, single, full._replace(params=params), shares)

    eta, hat, is_exact = (
        np.stack(parts, axis=1) for parts in zip(*map(of_response, range(count)), strict=True)
    )
    return Influence(eta, hat, np.all(is_exact, axis=1))


@jax.jit
def _response(problem: Problem, k: Array) -> dict[str, Any]:
    return jax.tree.map(lambda leaf: leaf[k], problem.by_response())


def _influence(task: Task, problem: Problem, full: FullFit, shares: np.ndarray) -> Influence:
    setup, lams = full.setup, np.asarray(full.solution.lam)
    # Projecting unpenalised columns out of a sparse X would make it dense.
    if setup.spectrum is None or (problem.design.takes_views and problem.penalty.free.any()):
        eta, hat = np.empty((2, len(lams), len(shares)), lams.dtype)
        is_exact = np.zeros(len(lams), bool)
    else:
        (eta, hat), is_exact = to_host(leverage.of_ridge(problem, setup.spectrum, lams, shares))
        if not is_exact.all():
            eta, hat = eta.copy(), hat.copy()
    share = float(shares @ np.asarray(task.model.weights))
    for row in np.flatnonzero(~is_exact):
        params = Params(full.params.coef[row], full.params.intercept[row])
        eta[row], hat[row] = to_host(leverage.on_support(problem, lams[row], params, share))
    return Influence(
        eta,
        hat,
        is_exact | (task.is_ridge and problem.loss.is_squared and problem.penalty.is_plain),
    )


def predict_left_out(task: Task, full: FullFit) -> tuple[np.ndarray, np.ndarray]:
    """η for each λ and row, from a fit without that row; and for each λ whether to trust it."""
    lams = to_host(full.solution.lam)
    weights, units = np.asarray(task.model.weights), to_host(full.setup.units)
    if (n := np.count_nonzero(weights)) < 2:
        raise ValueError('folds="loo" needs at least two rows with weight.')
    eta, hat, is_exact = influence(task, full, weights)
    if task.model.loss.is_squared:
        level = task.call.cast(units.y_mean + units.origin.y + np.asarray(task.model.offset))
        eta = eta * units.y_size + level.T
    else:
        eta += np.log(units.y_size)
    if is_exact.all() and not task.model.standardize and np.isfinite(eta).all():
        return eta, is_exact
    each_eta, hat = (values.reshape(len(eta), -1, len(weights)) for values in (eta, hat))
    trusted = is_exact | (hat.sum(axis=2).max(axis=1) <= MAX_FREEDOM * n)

    most = np.where(is_exact, np.inf, MAX_LEVERAGE)[:, None, None]
    doubtful = (~np.isfinite(each_eta) | (hat > most)).any(axis=1)
    doubtful &= trusted[:, None] & (weights > 0)
    order = np.argsort(-lams)
    trusted[order] &= np.logical_or.accumulate(doubtful[order]).sum(axis=1) <= MAX_REFITS
    rows = np.flatnonzero(doubtful[trusted].any(axis=0))
    if task.model.standardize:
        dominance = to_host(_dominance(full.setup.rows or full.setup.problem))
        outliers = np.argsort(-dominance)[:MAX_REFITS]
        rows = np.union1d(rows, outliers[dominance[outliers] > MAX_DOMINANCE])
    for row in rows:
        refit = solve_fold(task.on_grid(lams), np.arange(len(weights)) != row)
        coef, intercept, converged = to_host((refit.coef, refit.intercept, refit.converged))
        level = intercept + task.model.offset[row]
        eta[..., row] = np.moveaxis(coef, 1, -1) @ read_row(task.model.X, row) + level
        trusted &= converged
    return eta, trusted


@jax.jit
def _dominance(problem: Problem) -> Array:
    """Each row's largest share of any column's variance."""
    return problem.weights * problem.design.map_rows(lambda row: (row**2).max())
