"""Give each λ of a trial its gaps and its status."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxreg.core.problem import Problem
from jaxreg.core.status import PENDING, Status
from jaxreg.solvers.certificate.bound import Certification, DualPoint, bound_gaps
from jaxreg.solvers.certificate.curvature import tighten_gaps
from jaxreg.solvers.records import Goal, Path, Trial, per_row


class Assessment(NamedTuple):
    #: Without their `params`, which are the trial's and would be copied.
    entries: Path
    lam: Array
    #: Over all columns.
    gradient: Array
    #: The λ that are solved, but whose rounding errors the penalty cannot absorb.
    is_blocked: Array
    #: Whether there are any.
    needs_curvature: Array


@jax.jit
def assess_trial(problem: Problem, goal: Goal, rows: Array, trial: Trial) -> Assessment:
    """Certify `trial`, which is for these `rows` of the path, on all columns."""
    coef, certification = trial.params.coef, goal.certification
    gradient = jax.vmap(problem.for_lanes(len(rows)).gradient)(trial.dual)
    terms = jax.vmap(problem.compute_dual_terms)(goal.lams[rows], coef, gradient)
    solver_gap = jax.vmap(problem.sum_gap_terms)(coef, trial.eta, trial.dual, terms)
    gap = solver_gap = jnp.where(jnp.isnan(solver_gap), jnp.inf, solver_gap)
    is_certified = is_solved = solver_gap <= goal.tol
    lam, is_blocked = goal.lams[rows], jnp.zeros_like(is_solved)
    if certification is not None:
        lam = certification.lams[rows]
        points = DualPoint(lam, coef, trial.eta, trial.dual, gradient)
        gap = bound_gaps(problem, certification, points, terms)
        is_certified = is_solved & (gap <= certification.tol)
        is_blocked = is_solved & ~is_certified & (gap - solver_gap > certification.tol / 2)

    status = jnp.where(trial.diverging, Status.SEPARATED, PENDING)
    if problem.gram_error is not None:
        floor = jax.vmap(problem.gap_floor)(coef)
        is_at_floor = (floor > goal.tol / 2) & (solver_gap < 2 * floor)
        status = jnp.where(is_at_floor, Status.STALLED, status)
    status = jnp.where(is_certified, Status.CONVERGED, status).astype(jnp.int32)
    loss = jax.vmap(problem.mean_loss)(trial.eta)
    no_params: Any = None
    entries = Path(no_params, jnp.isfinite(loss), gap, solver_gap, loss, status, trial.n_iter)
    return Assessment(entries, lam, gradient, is_blocked, is_blocked.any())


def adopt(problem: Problem, goal: Goal, path: Path, trial: Trial) -> Path:
    """`trial` has a start for every λ. Those that fail their certificate stay pending."""
    entries = assess_trial(problem, goal, jnp.arange(len(goal.lams)), trial).entries
    is_useful = (path.status == PENDING) & (entries.solver_gap < 1)
    return per_row(is_useful, entries._replace(params=trial.params), path)


def tighten_certificates(
    problem: Problem, certification: Certification, trial: Trial, assessment: Assessment
) -> Assessment:
    entries, lam, gradient, is_blocked, _ = assessment
    points = DualPoint(lam, trial.params.coef, trial.eta, trial.dual, gradient)
    gap = tighten_gaps(problem, certification, points, entries.gap, is_blocked)
    entries = _update_gaps(entries, gap, is_blocked, certification.tol, problem.gram_error is None)
    return assessment._replace(entries=entries)


@jax.jit
def _update_gaps(entries: Path, gap: Array, is_blocked: Array, tol: Array, has_rows: bool) -> Path:
    # A λ stays pending while more iterations could still make the difference.
    may_improve = has_rows & (gap - entries.solver_gap < 2 * tol)
    status = jnp.where(may_improve, entries.status, Status.STALLED)
    status = jnp.where(gap <= tol, Status.CONVERGED, status)
    return entries._replace(gap=gap, status=jnp.where(is_blocked, status, entries.status))
