"""A backtracking line search for convex functions that uses derivatives only.

Near an optimum, differences of values drown in rounding long before derivatives do.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxreg.core import loops
from jaxreg.core.problem import Problem

MAX_TRIALS = 40


class _Search(NamedTuple):
    length: Array
    slope: Array
    accepted: Array
    trials: Array


def search_line(
    problem: Problem, eta: Array, slope: Array, move: Array, rate: ArrayLike = 0.0
) -> tuple[Array, Array]:
    """A t in [0, 1] that does not raise loss(η + t·move) + t·rate, and the slopes there."""
    at_zero = problem.total(slope * move) + rate

    def trial(search: _Search) -> _Search:
        step = search.length * move
        end = problem.slope(eta + step)
        chord = problem.loss.slope_over(eta, problem.y, step, slope, end)
        # The function rises by at most the length times this.
        mean = problem.total(chord * move) + rate
        secant = jnp.clip(jnp.nan_to_num(0.75 * at_zero / (at_zero - mean)), 0.1, 0.75)
        length = search.length * jnp.where(mean <= 0, 1, secant)
        return _Search(length, end, mean <= 0, search.trials + 1)

    def searching(search: _Search) -> Array:
        return ~search.accepted & (at_zero < 0) & (search.trials < MAX_TRIALS)

    start = _Search(jnp.ones_like(at_zero), slope, jnp.bool_(False), jnp.int32(0))
    length, end, accepted, _ = loops.while_loop(searching, trial, start)
    return jnp.where(accepted, length, 0), jnp.where(accepted, end, slope)
