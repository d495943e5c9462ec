"""Proximal Newton for a window of λ under `vmap`, with one Hessian for all lanes.

Gradients keep the data's precision, so the rough Hessian costs steps but never accuracy.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxreg.core import loops
from jaxreg.core.model import Params
from jaxreg.core.problem import Problem
from jaxreg.core.sums import sum_each
from jaxreg.solvers.ladder import MAX_MATRIX
from jaxreg.solvers.quadratic import Quadratic, quadratic_at
from jaxreg.solvers.records import Trial, Window, per_row
from jaxreg.solvers.steps import descend, feasible_dual
from jaxreg.solvers.subproblem import InnerSolver, Subproblem

# After this many steps, a fresh Hessian is a better buy than another step.
MAX_STEPS = 8
# How far to solve one inexact quadratic model, and one exact to float32, relative to its start.
# With many more rows than columns a step costs far more than its iterations, which go further.
INEXACT_REDUCTION, EXACT_REDUCTION = 0.03, 1e-4
# Where it does not, a fresh model is worth having sooner.
ROW_READING_REDUCTION = 0.15
# How far a secant step may go beyond the new proposal, and back toward the old one.
SECANT_RANGE = -3, 0.7
# A flat loss gets this much damping, since the lanes are curved on different rows.
DAMPING = 0.3


class _Lane(NamedTuple):
    params: Params
    eta: Array
    slope: Array
    mean_slope: Array
    subproblem: Subproblem
    error: Array


class _Proposal(NamedTuple):
    """Where a Newton step would end, and the step itself."""

    coef: Array
    step: Array


class _Steps(NamedTuple):
    lanes: _Lane
    proposal: _Proposal
    memory: Any
    taken: Array
    n_iter: Array


def solve(
    build_inner: Callable[[Problem, Quadratic, Subproblem], InnerSolver],
    problem: Problem,
    window: Window,
    tol: Array,
) -> Trial:
    """Improve every lane, within the window's allowance of inner iterations."""
    budget = window.allowance
    eta = jax.vmap(problem.eta)(window.params)
    model = quadratic_at(problem, eta[window.focus], DAMPING)
    target = 0.7 * tol  # leaves room for the estimate's error

    def stiffness_at(eta: Array) -> Array:
        if problem.loss.is_squared or problem.loss.needs_damping:
            return jnp.ones_like(tol)
        return jnp.clip(problem.total(problem.curvature(eta)) / model.weights.sum(), 1e-3, 1e3)

    def measure(lam: Array, stiffness: Array, params: Params, eta: Array, slope: Array) -> _Lane:
        gradient = model.gradient(slope)
        error = problem.gap_estimate(lam, params.coef, gradient)
        mean_slope = jnp.zeros_like(params.intercept)
        if problem.has_intercept:
            mean_slope = problem.mean(slope)
            error += jnp.sum(model.level(mean_slope) * mean_slope) / problem.gap_unit
        subproblem = Subproblem(lam, params.coef, gradient, stiffness)
        return _Lane(params, eta, slope, mean_slope, subproblem, error)

    def advance(lane: _Lane, coef: Array) -> _Lane:
        lam, old_coef, _, stiffness = lane.subproblem
        level, move = model.complete(coef - old_coef, lane.mean_slope / stiffness)
        end = Params(coef, lane.params.intercept + level)
        params, eta, slope, _ = descend(problem, lam, lane.params, end, lane.eta, lane.slope, move)
        return measure(lam, stiffness, params, eta, slope)

    stiffness, slope = jax.vmap(stiffness_at)(eta), jax.vmap(problem.slope)(eta)
    lanes = jax.vmap(measure)(window.lam, stiffness, window.params, eta, slope)
    inner = build_inner(problem, model, lanes.subproblem)
    n, k = len(problem.weights), problem.size
    inexact = ROW_READING_REDUCTION if inner.reads_rows else INEXACT_REDUCTION * min(k / n, 1)
    reduction = EXACT_REDUCTION if problem.loss.is_squared else inexact

    def step(steps: _Steps) -> _Steps:
        lanes = steps.lanes
        wanted = jnp.maximum(0.7 * target, reduction * lanes.error)
        end = inner.minimise(lanes.subproblem, steps.memory, wanted, budget - steps.n_iter)
        coef, proposal = end.coef, _Proposal(end.coef, end.coef - lanes.params.coef)
        if not problem.loss.is_squared:
            corrected = jax.vmap(partial(_secant, problem, inner))(steps.proposal, proposal)
            coef = jnp.where(steps.taken > 0, corrected, coef)
        return _Steps(
            jax.vmap(advance)(lanes, coef),
            proposal,
            end.memory,
            steps.taken + 1,
            steps.n_iter + end.n_iter,
        )

    def unfinished(steps: _Steps) -> Array:
        wanted = (steps.lanes.error > target).any() | ((steps.taken == 0) & ~window.trusted)
        return wanted & (steps.taken < MAX_STEPS) & (steps.n_iter < budget)

    start = _Steps(
        lanes, _Proposal(*[window.params.coef] * 2), inner.memory, jnp.int32(0), jnp.int32(0)
    )
    lanes, *_, n_iter = loops.while_loop(unfinished, step, start)
    dual = jax.vmap(partial(feasible_dual, problem))(lanes.params.coef, lanes.eta, lanes.slope)
    if not problem.loss.is_squared and problem.size <= MAX_MATRIX:
        # Only exact steps can tell an unpenalised optimum from a separation.
        dual = per_row(window.lam > 0, dual, jnp.full_like(dual, jnp.nan))
    n_iter = jnp.full_like(window.live, n_iter, jnp.int32)
    return Trial(
        lanes.params, lanes.eta, dual, n_iter, lanes.error <= tol, jnp.zeros_like(window.live)
    )


def _secant(problem: Problem, inner: InnerSolver, old: _Proposal, new: _Proposal) -> Array:
    """The point on the line through two proposals at which their steps would vanish.

    It makes up for the direction in which the shared Hessian is most wrong for this lane.
    """
    change = new.step - old.step
    weighted = inner.hessian_product(change)
    along, size = sum_each(weighted * new.step, weighted * change)
    back = jnp.where(size > 0, jnp.clip(along / size, *SECANT_RANGE), 0)
    return problem.penalty.confine(new.coef - back * (new.coef - old.coef), new.coef)
