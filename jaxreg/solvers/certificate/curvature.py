"""Remove the rounding errors that the penalty is too weak to absorb, by a change in the dual point.

The change is a Newton step, so its cost depends on the loss's curvature. The errors are unknown, so
random vectors of their size show what it would cost, and which columns it cannot serve.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxreg.core import loops
from jaxreg.core.design.compensated import multiply_compensated
from jaxreg.core.losses.base import Likelihood
from jaxreg.core.precision import get_eps
from jaxreg.core.problem import Problem
from jaxreg.core.safe import reciprocal
from jaxreg.core.sums import count_each
from jaxreg.solvers.certificate.bound import (
    Certification,
    DualPoint,
    bound_gap,
    compute_error_ratios,
    estimate_rounding_error,
    find_ridge_columns,
)
from jaxreg.solvers.control import choose, is_traced, repeat, when
from jaxreg.solvers.hessian import SupportHessian
from jaxreg.solvers.ladder import get_max_exact_size, working_set_sizes
from jaxreg.solvers.probing import generate_normal_probes
from jaxreg.solvers.quadratic import DIVERGENT_DRIFT, Operator, quadratic_at

# The mean square of this many probes is under a hundredth of its expectation once in 10⁷ times.
PROBE_COUNT, MAX_RESOLVED_FRACTION = 8, 0.01
# The probes' cost is multiplied by this, since it is an estimate and the curvature varies.
SAFETY_FACTOR = 4
# Each step divides a residual by about its eigenvalue over the factorisation's shift.
REFINEMENT_STEPS = 4
# Without a factorisation, a solve ends after this many products.
MAX_PRODUCTS = 500
# A column is left to the penalty if its error adds less than this fraction of `tol` to the gap. If
# too many remain to be independent, a second attempt takes only those that have almost no penalty.
NEGLIGIBLE_FRACTIONS = 1 / 16, 100


class _Attempts(NamedTuple):
    gaps: Array
    #: The points that still lack a certificate.
    selected: Array
    taken: Array


class _Correction(NamedTuple):
    #: For each target, the change in the dual point.
    slopes: Array
    #: Their loss terms; infinite if a change is too large for the quadratic model.
    costs: Array
    #: Whether the columns with a remaining error are exactly dependent.
    is_exact: Array


def tighten_gaps(
    problem: Problem, certification: Certification, points: DualPoint, gaps: Array, selected: Array
) -> Array:
    """Return the points' `gaps`, with better bounds for those `selected` where there are any."""
    sizes = working_set_sizes(problem)
    if is_traced(problem, selected):  # every size is then compiled
        sizes = sorted({sizes[0], sizes[-1]})
    tol = certification.tol

    def run_attempt(attempts: _Attempts) -> _Attempts:
        mask, size_index = _select_columns(problem, tol, points, attempts, tuple(sizes))
        arguments = problem, certification, points, attempts, mask
        return choose(size_index, [partial(_tighten_gaps, *arguments, size) for size in sizes])

    start = _Attempts(gaps, selected, jnp.int32(0))
    return repeat(_is_unfinished, run_attempt, start).gaps


@jax.jit
def _is_unfinished(attempts: _Attempts) -> Array:
    return attempts.selected.any() & (attempts.taken < len(NEGLIGIBLE_FRACTIONS))


@partial(jax.jit, static_argnames="sizes")
def _select_columns(
    problem: Problem, tol: Array, points: DualPoint, attempts: _Attempts, sizes: tuple[int, ...]
) -> tuple[Array, Array]:
    """Return the coefficients whose errors matter, and the index of a size that holds them."""
    rounding_error = 2 * estimate_rounding_error(problem, points)
    negligible = jnp.array(NEGLIGIBLE_FRACTIONS, tol.dtype)[attempts.taken] * tol * problem.gap_unit

    def select(point: DualPoint) -> Array:
        penalty = problem.penalty.times(point.lam)
        residual = jnp.abs(_compute_residual(problem, point, point.gradient))
        error = rounding_error + jnp.minimum(residual, problem.noise)
        # Scaling the dual point costs in second order, except where the loss is linear.
        loss_sensitivity = 1 if problem.loss.needs_damping else jnp.sqrt(tol)
        sensitivity = penalty.value(point.coef) + loss_sensitivity * problem.gap_unit
        ratios = compute_error_ratios(problem, error)
        is_absorbed = jnp.where(
            find_ridge_columns(problem, point.lam, error),
            problem.size * error**2 < negligible * penalty.l2,
            ratios * sensitivity < negligible * point.lam,
        )
        return ~is_absorbed & (_remove_slack(problem, point, error) > 0)

    mask = (jax.vmap(select)(points) & attempts.selected[:, None]).any(axis=0)
    mask = problem.bundled(mask) if problem.copies > 1 else mask
    return mask, (jnp.array(sizes) < count_each(problem.bundled(mask))[0]).sum()


@partial(jax.jit, static_argnames="size")
def _tighten_gaps(
    problem: Problem,
    certification: Certification,
    points: DualPoint,
    attempts: _Attempts,
    mask: Array,
    size: int,
) -> _Attempts:
    error, selected = estimate_rounding_error(problem, points), attempts.selected
    # The solver ignored residuals of the noise's size. They are known, and are cancelled too.
    residuals = jax.vmap(partial(_compute_residual, problem))(points, points.gradient)
    residuals = jnp.where(selected[:, None], jnp.clip(residuals, -problem.noise, problem.noise), 0)
    probes = error * generate_normal_probes(PROBE_COUNT, problem.size, error.dtype)
    targets = mask * jnp.concatenate([probes, residuals])

    eta = _find_flattest_eta(problem, points.eta, selected)
    if size < problem.size:
        subproblem, columns = problem.narrowed(problem.bundled(mask).astype(jnp.float32), size)
        correction = _cancel_gradients(subproblem, eta, mask[columns], targets[:, columns])
    else:
        correction = _cancel_gradients(problem, eta, mask, targets)

    # This product measures what was achieved, so nothing rests on the accuracy of the solves.
    changes = jax.vmap(problem.gradient)(correction.slopes)
    remainder = jnp.mean((targets - changes)[:PROBE_COUNT] ** 2, axis=0)
    # Repeating the step would take these to zero, since it is a contraction on them.
    is_resolved = mask & (count_each(mask)[0] * remainder <= MAX_RESOLVED_FRACTION * error**2)
    is_dependent = mask & ~is_resolved & correction.is_exact
    tolerated = error / 4 + get_eps(error.dtype) ** 2
    remaining = tolerated + jnp.sqrt(remainder) + jnp.where(mask, 0, error)
    cost = SAFETY_FACTOR * correction.costs[:PROBE_COUNT].mean()

    def bound(point: DualPoint, slope_change: Array, gradient_change: Array) -> Array:
        lam, coef, eta, slope, gradient = point
        point = DualPoint(lam, coef, eta, slope - slope_change, gradient - gradient_change)
        penalty, errors = problem.penalty.times(lam), _remove_slack(problem, point, remaining)
        # Along an exact dependence the loss is constant, and only the penalty can fall.
        residual = jnp.abs(_compute_residual(problem, point, point.gradient))
        ignored = is_dependent * jnp.minimum(residual, problem.noise)
        ratios = compute_error_ratios(problem, is_dependent * errors + ignored)
        penalty_gain = 2 * jnp.fmin(ratios.max() / lam, 1) * penalty.value(is_dependent * coef)
        shrink, penalty_gap = penalty.dual_gap(coef, point.gradient, tolerated + ignored)
        errors = jnp.where(is_resolved | is_dependent, 0, errors)
        by_ridge = find_ridge_columns(problem, lam, errors)
        terms = shrink, penalty_gap + penalty_gain
        return bound_gap(problem, certification, point, terms, errors, by_ridge, cost)

    gaps = jax.vmap(bound)(points, correction.slopes[PROBE_COUNT:], changes[PROBE_COUNT:])
    gaps = jnp.where(selected, jnp.minimum(gaps, attempts.gaps), attempts.gaps)
    return _Attempts(gaps, selected & (gaps > certification.tol), attempts.taken + 1)


def _compute_residual(problem: Problem, point: DualPoint, gradient: Array) -> Array:
    """Return by how much `gradient` violates the optimality conditions."""
    return gradient + problem.penalty.times(point.lam).subgradient(point.coef, gradient)


def _remove_slack(problem: Problem, point: DualPoint, error: Array) -> Array:
    """Return as much of `error` as could violate the optimality conditions."""
    outward = jnp.where(point.gradient < 0, -error, error)
    larger, smaller = (
        jnp.abs(_compute_residual(problem, point, point.gradient + change))
        for change in (outward, -outward)
    )
    # In a group, or beside a large gradient, rounding can hide the change.
    penalty = problem.penalty
    is_smooth = penalty.is_active(point.coef) & ~penalty.is_pinned(point.coef)
    return jnp.where(problem.kept & (is_smooth | (larger + smaller > 0)), error, 0)


def _find_flattest_eta(problem: Problem, etas: Array, selected: Array) -> Array:
    """Return, for each row, the least curved selected η, so that one Hessian is below all."""
    if problem.loss.is_squared:
        return etas[0]
    curvatures = jax.vmap(problem.curvature)(etas).reshape(len(etas), -1, etas.shape[-1])
    flattest = jnp.where(selected[:, None], curvatures.sum(axis=1), jnp.inf).argmin(axis=0)
    return jnp.take_along_axis(etas, flattest.reshape(*[1] * (etas.ndim - 1), -1), axis=0)[0]


def _cancel_gradients(problem: Problem, eta: Array, mask: Array, targets: Array) -> _Correction:
    """Return the slopes whose gradients on `mask` come closest to each of `targets`."""
    model, zero = quadratic_at(problem, eta), jnp.zeros_like(problem.noise)
    # The Gram matrix of compressed rows has a shift of its own, which is no curvature.
    shift = zero if problem.gram_error is None else zero + 2 * problem.gram_error
    by_products = problem.size // problem.copies > get_max_exact_size(problem)
    hessian = SupportHessian(model, shift, True, max_products=MAX_PRODUCTS if by_products else None)
    solve = partial(hessian.solve_roughly, mask, hessian.factor(mask))
    scale = jnp.abs(targets).max(axis=1, keepdims=True)  # so that no square underflows

    def find_step(target: Array) -> tuple[Array, Array]:
        """One shifted solve would amplify the null space. A product between two removes it."""

        def refine(index: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            step, remainder, rhs = state
            change, is_final = solve(rhs), index % 2 == 1
            image = mask * hessian.loss_product(change)
            remainder -= is_final * image
            return step + is_final * change, remainder, jnp.where(is_final, remainder, image)

        return loops.fori_loop(0, 2 * REFINEMENT_STEPS, refine, (zero, target, target))[:2]

    is_exponential = isinstance(problem.loss, Likelihood)

    def evaluate_step(step: Array) -> tuple[Array, Array]:
        move = model.complete(step, jnp.zeros_like(eta[..., 0]))[1]
        is_local = (model.drift(move) < DIVERGENT_DRIFT / 2) | (not is_exponential)
        return problem.bend(eta, move), jnp.where(is_local, model.energy(move) / 2, jnp.inf)

    steps, remainders = jax.vmap(find_step)(targets * reciprocal(scale))
    is_exact = jnp.bool_(False)
    if problem.gram_error is None:
        null_vector = remainders[:PROBE_COUNT].sum(axis=0)
        is_singular = jnp.sum(remainders[:PROBE_COUNT] ** 2) > MAX_RESOLVED_FRACTION**2
        verify = partial(_is_in_null_space, hessian, eta, solve, null_vector)
        is_exact = when(is_singular, lambda _: verify(), is_exact)
    slopes, costs = jax.vmap(evaluate_step)(steps * scale)
    return _Correction(slopes, costs, is_exact)


def _is_in_null_space(hessian: SupportHessian, eta: Array, solve: Operator, vector: Array) -> Array:
    """Return whether `vector`, refined, leaves η unchanged to far more than the working precision.

    That tells dependent columns from ones that differ in their last digits.
    """
    model = hessian.model
    problem, design = model.problem, model.problem.design
    multiply: Callable[[Array], tuple[Array, Array]] = partial(multiply_compensated, design)
    multiply = multiply if problem.layout.outputs == 1 else jax.vmap(multiply)

    def remove_invariants(move: Array) -> Array:
        """The intercept absorbs a constant, and the classes a change that they all share."""
        move = move - move[0] if problem.is_coupled else move
        return move - design.centre.any() * move[..., problem.weights.argmax(), None]

    def project(_: int, state: tuple[Array, Array]) -> tuple[Array, Array]:
        vector, move = state
        slope = problem.bend(eta, move)
        step = -solve(model.gradient(slope))
        return vector + step, move + model.complete(step, problem.mean(slope))[1]

    def restart(_: int, state: tuple[Array, Array]) -> tuple[Array, Array]:
        parts = multiply(problem.layout.split(state[0]) * design.multiplier)
        move = jnp.add(*map(remove_invariants, parts))
        return loops.fori_loop(0, REFINEMENT_STEPS, project, (state[0], move))

    vector, move = loops.fori_loop(0, REFINEMENT_STEPS, restart, (vector, jnp.zeros_like(eta)))
    eps = get_eps(move.dtype)
    return problem.total((remove_invariants(move) / eps) ** 2) < eps**1.4 * (vector @ vector)
