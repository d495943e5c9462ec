"""Proximal Newton with exact steps in the data's precision, one λ after another.

It finishes what the shared Hessian cannot: ill-conditioned, unpenalised and separable problems.
"""

from functools import partial
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
from jax import Array

from jaxreg.core.model import Params
from jaxreg.core.penalties import Grouped, Penalty
from jaxreg.core.precision import get_eps
from jaxreg.core.problem import Problem
from jaxreg.solvers import group_newton, pivoting
from jaxreg.solvers.control import repeat, scan
from jaxreg.solvers.hessian import SupportHessian, can_form_gram
from jaxreg.solvers.pivoting import Tableau
from jaxreg.solvers.quadratic import DIVERGENT_DRIFT, Quadratic, quadratic_at
from jaxreg.solvers.records import Trial, Window
from jaxreg.solvers.steps import descend, levelled

# Separable data needs about 30 steps to show itself; refinement needs only a few.
MAX_STEPS, MAX_REFINEMENTS = 50, 20
# Exact steps converge quadratically, so these extra digits are nearly free. Unpenalised fits get
# more, since they are compared with other software's digit by digit.
EXTRA_ACCURACY, UNPENALISED_ACCURACY = 1e-3, 1e-8
# A step is lengthened at most this many times, since that multiplies its rounding too.
MAX_EXTENSION = 100
# Each iteration on groups is a factorisation. A step holds a few seconds of them, or this many.
MAX_GROUP_STEP_FLOPS, MIN_GROUP_ITERATIONS = 2**37, 4
# A row whose slope is above this is not yet fitted.
POORLY_FITTED = 0.1
# A flat loss starts with this much damping, which falls with every whole step.
FIRST_DAMPING = 0.01


class _Point(NamedTuple):
    params: Params
    eta: Array
    dual: Array
    gradient: Array
    #: With groups there is none.
    tableau: Tableau | None


class _Steps(NamedTuple):
    point: _Point
    gap: Array
    damping: Array
    diverging: Array
    finished: Array
    taken: Array
    n_iter: Array


class _Expansion(NamedTuple):
    """The loss's derivatives where a step starts."""

    slope: Array
    gradient: Array
    #: None where groups use products instead.
    hessian: Array | None


def solve(problem: Problem, window: Window, tol: Array) -> Trial:
    """Solve each lane from the solution of the one before.

    Outside a trace its loops run in Python, so that Ctrl-C can stop a large problem.
    """
    if problem.is_separable:
        return _by_response(problem, window, tol)
    squared = problem.loss.is_squared
    start, fixed_hessian, budget, is_new = _begin_window(problem, window)

    def take_step(lam: Array, steps: _Steps) -> _Steps:
        expansion = _Expansion(steps.point.dual, steps.point.gradient, fixed_hessian)
        if not squared:
            expansion = _expand_loss(problem, steps)
        minimise = _minimise_groups if problem.is_grouped else _minimise_by_pivots
        solution = minimise(problem, lam, steps, expansion, budget - steps.n_iter)
        return _finish_step(problem, lam, tol, steps, expansion._replace(hessian=None), solution)

    def unfinished(steps: _Steps) -> Array:
        allowed = steps.taken < (MAX_REFINEMENTS if squared else MAX_STEPS)
        return ~steps.finished & allowed & (steps.n_iter < budget)

    def solve_lane(point: _Point, lane: tuple[Array, Array, Array]) -> tuple[_Point, Trial]:
        end = repeat(unfinished, partial(take_step, lane[0]), _begin_lane(problem, point, *lane))
        params, eta, dual, *_ = end.point
        return end.point, Trial(params, eta, dual, end.n_iter, end.gap <= tol, end.diverging)

    trial = scan(solve_lane, start, (window.lam, window.live, is_new))[1]
    # The gap must be that of the rounded coefficients, not of the steps' running sum.
    return trial._replace(eta=_compute_etas(problem, trial.params))


_compute_etas = jax.jit(jax.vmap(Problem.eta, (None, 0)))


@jax.jit
def _begin_window(problem: Problem, window: Window) -> tuple[_Point, Array | None, Array, Array]:
    """Return the start, a squared loss's Hessian, the iteration limit, and which lanes are new."""
    squared, k = problem.loss.is_squared, problem.size // problem.copies
    params = jax.tree.map(lambda lanes: lanes[0], window.params)
    eta = problem.eta(params)
    hessian = _form_hessian(quadratic_at(problem, eta)) if squared else None
    slope = problem.slope(eta)
    tableau = None if problem.is_grouped else Tableau.blank(jnp.zeros((k, k), eta.dtype))
    # Unless the loss is squared, every step sweeps the support afresh.
    budget = jnp.minimum(window.allowance, (20 if squared else 20 + MAX_STEPS) * k + 100)
    is_new = (jnp.arange(len(window.lam)) > 0) | ~window.resumed
    return _Point(params, eta, slope, problem.gradient(slope), tableau), hessian, budget, is_new


@jax.jit
def _begin_lane(problem: Problem, point: _Point, lam: Array, live: Array, is_new: Array) -> _Steps:
    if point.tableau is not None:
        point = point._replace(tableau=point.tableau.expired(problem.has_ridge))
    if not problem.loss.is_squared:
        point = _pulled_back(problem, point, (lam == 0) & live & is_new)
    zero, (far, damping) = jnp.int32(0), jnp.array([jnp.inf, FIRST_DAMPING], lam.dtype)
    return _Steps(point, far, damping, jnp.bool_(False), ~live, zero, zero)


@jax.jit
def _expand_loss(problem: Problem, steps: _Steps) -> _Expansion:
    model = quadratic_at(problem, steps.point.eta, steps.damping)
    slope = problem.slope(steps.point.eta)
    return _Expansion(slope, model.gradient(slope), _form_hessian(model))


def _form_hessian(model: Quadratic) -> Array | None:
    problem = model.problem
    is_needed = not problem.is_grouped or can_form_gram(problem)
    return model.matrix(problem.noise.dtype) if is_needed else None


def _minimise_by_pivots(
    problem: Problem, lam: Array, steps: _Steps, expansion: _Expansion, budget: Array
) -> pivoting.Solution:
    (params, *_, tableau), (_, gradient, hessian) = steps.point, expansion
    assert tableau is not None
    assert hessian is not None
    tableau = tableau if problem.loss.is_squared else Tableau.blank(hessian)
    penalty = problem.penalty.times(lam)
    # The certificate charges for any residual that is left, so under an L1 term go further.
    noise = jnp.where(penalty.l1 > problem.noise, problem.noise / 4, problem.noise)
    return pivoting.minimise(tableau, hessian, penalty, params.coef, gradient, noise, budget)


@jax.jit
def _minimise_groups(
    problem: Problem, lam: Array, steps: _Steps, expansion: _Expansion, budget: Array
) -> group_newton.Solution:
    (params, eta, *_), penalty = steps.point, cast(Grouped, problem.penalty.times(lam))
    model = quadratic_at(problem, eta, steps.damping)
    hessian = SupportHessian(model, penalty.l2, finely=True, gram=expansion.hessian)
    side = min(problem.size, 2 * problem.y.size) // problem.copies
    budget = jnp.minimum(budget, min(MAX_GROUP_STEP_FLOPS // side**3 + MIN_GROUP_ITERATIONS, 2**30))
    return group_newton.minimise(
        hessian, penalty, params.coef, expansion.gradient, problem.noise, budget
    )


@jax.jit
def _finish_step(
    problem: Problem, lam: Array, tol: Array, steps: _Steps, expansion: _Expansion, solution: Any
) -> _Steps:
    """Move toward the quadratic's minimum, and decide whether another step is needed."""
    (params, eta, *_), (slope, gradient, _) = steps.point, expansion
    penalty, model = problem.penalty.times(lam), quadratic_at(problem, eta, steps.damping)
    squared, is_extended = problem.loss.is_squared, jnp.bool_(False)
    level, move = model.complete(solution.step, problem.mean(slope))
    if squared and not problem.is_grouped:
        solution, move = _extend_step(model, penalty, gradient, solution, move)
        is_extended = solution.parked.any()
    # The linearised slopes satisfy the optimality conditions even where rounding keeps the
    # iterate's own from doing so.
    dual = slope + problem.bend(eta, move)
    if problem.loss.needs_damping:
        dual = levelled(problem, eta, dual)
    end = Params(solution.coef, params.intercept + level)
    params, eta, _, length = descend(problem, lam, params, end, eta, slope, move)

    gradient = problem.gradient(dual)
    gap = problem.gap(lam, params.coef, eta, dual, gradient)
    aim = tol * jnp.where(lam > 0, EXTRA_ACCURACY, UNPENALISED_ACCURACY)
    is_small = gap <= tol / 4  # the rest is for what the certificate adds
    finished = (gap <= aim) | (is_small & ((gap > steps.gap / 10) | (squared & (lam > 0))))
    finished &= ~is_extended
    diverging = jnp.bool_(False)
    if not squared:
        left, right = penalty.piece(jnp.zeros_like(solution.step))
        is_open = penalty.free & jnp.isinf(jnp.where(solution.step < 0, left, right))
        if not penalty.is_plain:
            is_open &= jnp.abs(solution.step) > 1e-3 * jnp.abs(solution.step).max()
        drifting = is_open.any() & (model.drift(move) > DIVERGENT_DRIFT)
        diverging = drifting & _separates(model, slope, move)
        finished = (finished & ~drifting) | diverging
        dual = jnp.where(drifting, jnp.nan, dual)
    point = _Point(params, eta, dual, gradient, None if problem.is_grouped else solution.tableau)
    # No step at all means that rounding hides the descent, and damping only spoils the dual.
    damping = steps.damping * jnp.where(length % 1 == 0, 0.1, 1 / jnp.sqrt(length + 0.01))
    counts = steps.taken + 1, steps.n_iter + solution.n_iter
    return _Steps(point, gap, jnp.minimum(damping, 1), diverging, finished, *counts)


def _extend_step(
    model: Quadratic, penalty: Penalty, gradient: Array, solution: pivoting.Solution, move: Array
) -> tuple[pivoting.Solution, Array]:
    """Go on to the minimum along the step, or to a corner, if it moved a nearly dependent column.

    The Gram matrix only bounds the curvature of such a direction. The rows measure it.
    """
    coef, step = solution.coef, solution.step
    descent = -step @ (gradient + penalty.gradient(coef - step, jnp.sign(coef)))
    best = descent / (model.energy(move) + penalty.l2 @ step**2)
    left, right = penalty.piece(jnp.where(coef == 0, -jnp.sign(step), jnp.sign(coef)))
    corner = jnp.where(step < 0, left, right)
    reach = jnp.where(step == 0, jnp.inf, (corner - coef) / step)
    is_extended = solution.parked.any() & (best > 2)
    extra = jnp.where(
        is_extended, jnp.minimum(jnp.minimum(best, MAX_EXTENSION) - 1, reach.min()), 0
    )
    is_blocked = is_extended & (reach <= extra)
    solution = solution._replace(
        tableau=solution.tableau.expired(is_blocked.any()),
        coef=jnp.where(is_blocked, corner, penalty.clip(coef + extra * step)),
        parked=solution.parked & is_extended,
    )
    return solution, (1 + extra) * move


@jax.jit
def _by_response(problem: Problem, window: Window, tol: Array) -> Trial:
    def solve_one(single: Problem, params: Params) -> Trial:
        return solve(single, window._replace(params=params), tol / problem.copies)

    coef = jax.vmap(problem.layout.split, out_axes=1)(window.params.coef)
    trials = problem.each_response(solve_one, Params(coef, window.params.intercept.T))
    params, eta, dual, n_iter, solved, diverging = jax.tree.map(lambda v: v.swapaxes(0, 1), trials)
    params = params._replace(coef=jax.vmap(problem.layout.joined)(params.coef))
    return Trial(params, eta, dual, n_iter.max(axis=1), solved.all(axis=1), diverging.any(axis=1))


def _separates(model: Quadratic, slope: Array, move: Array) -> Array:
    """Whether a large `move` gains nothing, and is free to go on."""
    problem = model.problem
    is_flat = model.energy(move) < get_eps(move.dtype) ** 0.75 * problem.gap_unit
    # Rows of tiny weight drift too, but along a true separation no row gets worse.
    size, rise = (
        jnp.atleast_2d(jnp.abs(slope)).max(axis=0),
        jnp.atleast_2d(slope * move).sum(axis=0),
    )
    counted = problem.weights > 0
    harmed = counted & (rise > size * DIVERGENT_DRIFT / 10)
    return is_flat & (~harmed.any() | ~jnp.any(counted & (size > POORLY_FITTED)))


def _pulled_back(problem: Problem, point: _Point, wanted: Array) -> _Point:
    """A start far along a separating direction has slopes too small to show the separation."""
    moved, limit = point.eta - problem.offset, -jnp.log(get_eps(point.eta.dtype)) / 2
    share = jnp.where(wanted, jnp.minimum(limit / jnp.abs(moved).max(), 1), 1)
    params = Params(problem.penalty.clip(share * point.params.coef), share * point.params.intercept)
    eta = point.eta - (1 - share) * moved if problem.penalty.is_plain else problem.eta(params)
    return point._replace(params=params, eta=eta)
