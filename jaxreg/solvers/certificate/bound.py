"""The duality gap of a dual point whose gradient is known only to within an error."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxreg.core.precision import get_eps
from jaxreg.core.problem import Problem
from jaxreg.core.safe import reciprocal
from jaxreg.core.scaling import compute_gradient_error
from jaxreg.core.sums import max_and_sums, sum_each
from jaxreg.core.units import Units


class Certification(NamedTuple):
    """What the certificate is asked to show, and how finely a result can be stored."""

    #: The caller's λ values. From lam_max up, the solvers work with another.
    lams: Array
    tol: Array
    #: In the solvers' units, the means of the caller's columns and of the null model's η.
    column_means: Array
    eta_mean: Array

    @classmethod
    def from_units(cls, units: Units, lams: Array, tol: Array) -> Certification:
        column_means = (units.X_mean + units.origin.X) * units.multiplier
        return cls(lams, tol, column_means, units.eta_mean / units.eta_size)


class DualPoint(NamedTuple):
    """One λ's iterate and dual point. `gradient` is the loss's gradient for `slope`."""

    lam: Array
    coef: Array
    eta: Array
    slope: Array
    gradient: Array


def estimate_rounding_error(problem: Problem, points: DualPoint) -> Array:
    """Return, per coefficient, a bound on the rounding error in any of the points' gradients."""
    if problem.gram_error is not None:
        return problem.noise + 2 * problem.gram_error * jnp.abs(points.coef).max()
    mean_squares = jax.vmap(problem.total)(jnp.where(problem.weights > 0, points.slope, 0) ** 2)
    largest = jnp.max(mean_squares, where=jnp.isfinite(mean_squares), initial=0)
    return compute_gradient_error(problem, largest)


def find_ridge_columns(problem: Problem, lam: Array, error: Array) -> Array:
    """Return the coefficients whose `error` costs less if the L2 term absorbs it."""
    penalty = problem.penalty
    is_l1_weak = lam * penalty.l1 < error * get_eps(error.dtype) ** -0.4
    return (penalty.l2 > 0) & (is_l1_weak | (lam * penalty.l2 > problem.size * error))


def compute_error_ratios(problem: Problem, error: Array) -> Array:
    """Return each coefficient's `error` over its L1 weight at λ = 1; its group's, with groups."""
    size = jnp.maximum(problem.penalty.pull(error), problem.penalty.pull(-error))
    return jnp.where(size > 0, size / problem.penalty.l1, 0)


def bound_gaps(
    problem: Problem, certification: Certification, points: DualPoint, terms: tuple[Array, Array]
) -> Array:
    """Return `bound_gap` for a batch of points, with every error left to the penalty."""
    error = problem.kept * (problem.noise + estimate_rounding_error(problem, points))
    by_ridge = find_ridge_columns(problem, points.lam.min(), error)
    bound = partial(bound_gap, problem, certification, error=error, by_ridge=by_ridge)
    return jax.vmap(bound)(points, terms)


def bound_gap(
    problem: Problem,
    certification: Certification,
    point: DualPoint,
    terms: tuple[Array, Array],
    error: Array,
    by_ridge: Array,
    correction: Array | float = 0.0,
) -> Array:
    """Return an upper bound on (J − J*) / J_null, if the gradient is off by at most `error`.

    `terms` is the result of `Penalty.dual_gap`, and `error` includes the noise that it ignored.
    `by_ridge` is from `find_ridge_columns`. `correction` is the loss term of a change in the dual
    point that has removed other errors.
    """
    (lam, coef, eta, slope, _), (shrink, penalty_gap) = point, terms
    penalty, l1_error = problem.penalty, jnp.where(by_ridge, 0, error)
    ridge_terms = jnp.where(by_ridge, error**2 * reciprocal(2 * penalty.l2), 0)
    # Without λ, these two are computed once for a whole batch.
    ratio, ridge_gap = max_and_sums(compute_error_ratios(problem, l1_error), [ridge_terms])
    ratio, ridge_gap = (jnp.where(value > 0, value / lam, 0) for value in (ratio, ridge_gap))

    # Dividing the dual point by 1 + ratio makes it feasible whatever the error is. The last
    # resort is the point 0, which has no error, and whose gap is J itself.
    scale = (ridge_gap < problem.gap_unit) / (1 + ratio)
    ridge_gap = jnp.where(scale > 0, ridge_gap, 0)
    coef_errors = (1 + problem.layout.repeated(jnp.abs(certification.column_means))) * coef
    penalty_size, first_order, coef_squares = sum_each(
        coef * penalty.gradient(coef, jnp.sign(coef)), l1_error * jnp.abs(coef), coef_errors**2
    )
    gap = problem.loss_gap(eta, scale * shrink * slope) + (1 - scale) * lam * penalty_size
    gap += jnp.maximum(penalty_gap, 0) + scale * first_order

    # η is rounded too, both here and in the coefficients and intercept that the caller gets.
    intercept = certification.eta_mean - problem.layout.split(coef) @ certification.column_means
    eta_gap = get_eps(coef.dtype) ** 2 * (jnp.sum(intercept**2) / 2 + 2 * coef_squares)
    if problem.loss.needs_damping:  # the built-in losses have a mean curvature of at most 1
        eta_gap *= problem.total(problem.curvature(eta))

    # Each of these is a squared distance, so their roots add.
    root = sum(map(jnp.sqrt, (gap, ridge_gap, correction, eta_gap)))
    gap = root**2 / problem.gap_unit + problem.gap_floor(coef)
    return jnp.where(jnp.isnan(gap), jnp.inf, gap)
