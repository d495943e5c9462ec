"""Replace a tall least-squares problem by an equivalent one with p + 1 rows."""

from dataclasses import replace

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import solve_triangular

from jaxreg.core import loops
from jaxreg.core.design import design_of
from jaxreg.core.precision import get_eps
from jaxreg.core.problem import Problem


def compress(problem: Problem, gram: Array, cross: Array, y_spread: Array) -> Problem:
    """The Cholesky factor of the Gram matrix stands in for X, which is never read again."""
    design, multiplier = problem.design, problem.design.multiplier
    p, dtype = len(multiplier), multiplier.dtype
    factor, jitter = _factor(multiplier[:, None] * gram * multiplier)
    explained = solve_triangular(factor, (multiplier * cross).T, lower=True).T
    # Only the total of what no column explains matters, so the responses share it evenly.
    unexplained = jnp.maximum(jnp.sign(y_spread) - jnp.vdot(explained, explained), 0)
    last = jnp.full_like(explained[..., :1], jnp.sqrt(unexplained / problem.layout.outputs))
    y = jnp.concatenate([explained, last], axis=-1)
    rows = design_of(jnp.pad(factor.T, ((0, 1), (0, 0))))
    return replace(
        problem,
        design=rows.scaled(design.multiplier != 0),
        y=y,
        weights=jnp.ones(p + 1, dtype),
        offset=jnp.zeros_like(y),
        noise=problem.noise + jitter,
        gram_error=jitter,
    )


def _factor(gram: Array) -> tuple[Array, Array]:
    """The factor of gram + jitter·I, and a jitter just large enough to cover gram's rounding."""
    p = len(gram)

    def attempt(previous: tuple[Array, Array]) -> tuple[Array, Array]:
        jitter = 4 * previous[1]
        shifted = gram + jitter * jnp.eye(p, dtype=gram.dtype)
        return lax.linalg.cholesky(shifted, symmetrize_input=False), jitter

    def failed(result: tuple[Array, Array]) -> Array:
        return jnp.isnan(result[0][-1, -1]) & (result[1] < 1)  # only NaN in X gets as far as 1

    # Independent roundings of the entries add up to about √p in norm.
    start = jnp.asarray((2 + p**0.5 / 2) * get_eps(gram.dtype), gram.dtype)
    return loops.while_loop(failed, attempt, (jnp.full_like(gram, jnp.nan), start))
