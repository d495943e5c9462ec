"""Round a float64 solution to float32, and add what that costs to its certificate."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxreg.core.model import Params
from jaxreg.core.status import Status
from jaxreg.solvers.path import Solution
from jaxreg.solvers.setup import Setup


@jax.jit
def round_to_float32(setup: Setup, solution: Solution, tol: Array) -> Solution:
    problem, units = setup.problem, setup.units

    def round_fit(lam: Array, exact: Params) -> tuple[Params, Array]:
        coef = _round_values(exact.coef)
        # The intercept makes up for the coefficients' rounding at the columns' means.
        intercept = exact.intercept + units.evaluate_at_means(exact.coef - coef)
        rounded = Params(coef, _round_values(intercept))
        before, after = (units.to_solver(params) for params in (exact, rounded))
        # Compressed rows have no intercept, so for least squares its part is added separately.
        shift = after.intercept - before.intercept
        if problem.loss.is_squared:
            before, after = (Params(params.coef, 0 * shift) for params in (before, after))
        rise = problem.mean_loss(problem.eta(after)) - problem.mean_loss(problem.eta(before))
        rise += problem.loss.is_squared * jnp.sum(shift**2) / 2
        rise += lam * problem.penalty.change(before.coef, after.coef)
        return rounded, jnp.maximum(rise, 0) / problem.gap_unit

    params, rise = jax.vmap(round_fit)(solution.lam, Params(solution.coef, solution.intercept))
    gap = solution.gap + rise
    has_failed = solution.converged & ~(gap <= tol)
    solution = solution._replace(
        **params._asdict(),
        gap=gap,
        converged=solution.converged & ~has_failed,
        status=jnp.where(has_failed, jnp.int32(Status.STALLED), solution.status),
    )
    return jax.tree.map(
        lambda leaf: leaf.astype(jnp.float32) if leaf.dtype == jnp.float64 else leaf, solution
    )


def _round_values(values: Array) -> Array:
    """XLA may remove a conversion to float32 and back, but not this."""
    return jax.lax.reduce_precision(values, exponent_bits=8, mantissa_bits=23)
