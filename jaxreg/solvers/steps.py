"""What follows a Newton step: how far to take it, and the dual point that certifies it."""

import jax.numpy as jnp
from jax import Array
from jax.scipy.sparse.linalg import cg

from jaxreg.core.line_search import search_line
from jaxreg.core.model import Params
from jaxreg.core.problem import Problem
from jaxreg.solvers.quadratic import DIVERGENT_DRIFT, quadratic_at

# Conjugate gradients need about one iteration per free column.
MAX_PROJECTION_ITER = 100


def descend(
    problem: Problem, lam: Array, start: Params, end: Params, eta: Array, slope: Array, move: Array
) -> tuple[Params, Array, Array, Array]:
    """Go toward `end` as far as the objective falls. Returns η, its slopes and the length too."""
    if problem.loss.is_squared:
        return end, eta + move, problem.slope(eta + move), jnp.ones_like(lam)
    # The penalty is convex, so its chord lies above it.
    chord = problem.penalty.times(lam).change(start.coef, end.coef)
    length, slope = search_line(problem, eta, slope, move, chord)

    def between(origin: Array, change: Array) -> Array:
        return jnp.where(length > 0, origin + length * change, origin)

    coef = between(start.coef, end.coef - start.coef)
    if not problem.penalty.is_plain:  # the sum may miss a bound
        coef = jnp.where(length == 1, end.coef, problem.penalty.clip(coef))
    intercept = between(start.intercept, end.intercept - start.intercept)
    return Params(coef, intercept), between(eta, move), slope, length


def feasible_dual(problem: Problem, coef: Array, eta: Array, slope: Array) -> Array:
    """The slopes after a linearised Newton step on the intercept and the free columns.

    A dual point must have no gradient along what is unpenalised, and these slopes have none.
    """
    if not problem.has_free_columns:
        return levelled(problem, eta, slope)
    model, free = (
        quadratic_at(problem, eta),
        problem.penalty.free & ~problem.penalty.is_pinned(coef),
    )
    step, _ = cg(
        lambda step: free * model.hessian_product(free * step),
        -(free * model.gradient(slope)),
        tol=0,
        atol=problem.noise.min() / 2,
        maxiter=MAX_PROJECTION_ITER,
    )
    _, move = model.complete(step, problem.mean(slope))
    trusted = problem.loss.is_squared | (model.drift(move) < DIVERGENT_DRIFT / 2)
    return jnp.where(trusted, slope + problem.bend(eta, move), jnp.nan)


def levelled(problem: Problem, eta: Array, slope: Array) -> Array:
    """`feasible_dual` for the intercept alone."""
    if not problem.has_intercept:
        return slope
    return slope - problem.bend(eta, problem.intercept_step(eta, problem.mean(slope))[..., None])
