"""An exact active-set method for a penalised quadratic, on a sweep tableau.

Sweeping the columns A of a Hessian H leaves −H_AA⁻¹ in their block, the regressions of the
other columns on them beside it, and the Schur complement in the rest. One column enters or
leaves in O(k²), whatever the condition number, and a dependent column shows as a zero pivot.
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxreg.core import loops
from jaxreg.core.penalties import Penalty
from jaxreg.core.precision import TINY, get_eps
from jaxreg.solvers.control import run_in_slices

# Pivots update this many tableau entries in about a second on a CPU.
MAX_SLICE_ENTRIES = 2**30
# A pivot within this many roundings of zero marks a column as dependent on the swept ones.
PIVOT_ROUNDINGS, INHERITED_ROUNDINGS = 32, 8
# Rounding alone can move a dependent column this many times as far as the others have moved.
SPURIOUS_MOVE = 100
# Under an L1 term a spurious move ends at a corner, so it does less harm than a missed one.
SPURIOUS_L1_MOVE = 3


class Tableau(NamedTuple):
    matrix: Array
    swept: Array
    #: Whether it must be started afresh before it is used.
    stale: Array

    @classmethod
    def blank(cls, hessian: Array) -> Tableau:
        return cls(hessian, jnp.zeros(len(hessian), bool), jnp.bool_(True))

    def expired(self, condition: Array) -> Tableau:
        return self._replace(stale=self.stale | condition)

    def toggle(self, column: Array, wanted: Array) -> Tableau:
        """If `wanted`, sweep `column` in, or out if it is in."""
        here = (jnp.arange(len(self.swept)) == column) & wanted
        row = self.matrix[column]
        gain = jnp.where(wanted, 1 / row[column], 0)
        # With the column cleared first, one outer product writes its new entries as well.
        row = jnp.where(here, jnp.where(self.swept, 1, -1), row)
        row, scaled, keep = lax.optimization_barrier((row, gain * row, ~here))
        matrix = jnp.where(keep[:, None] & keep, self.matrix, 0) - scaled[:, None] * row
        return Tableau(matrix, self.swept ^ here, self.stale)


class Solution(NamedTuple):
    tableau: Tableau
    coef: Array
    #: The change in `coef`, with the digits that rounding the sum would lose.
    step: Array
    gradient: Array
    #: Dependent columns that have had their one move.
    parked: Array
    finished: Array
    n_iter: Array


def minimise(
    tableau: Tableau,
    hessian: Array,
    penalty: Penalty,
    coef: Array,
    gradient: Array,
    noise: Array,
    budget: Array,
) -> Solution:
    """Minimise the quadratic with this `gradient` at `coef`, plus the penalty.

    Unless it is stale, `tableau` is of `hessian` plus the ridge, swept within `coef`'s support.
    Each iteration takes the Newton step on the swept columns and the most promising other one.
    If a coefficient reaches zero or a bound its column leaves; otherwise the new column enters.
    """
    start = _begin_pivots(tableau, hessian, penalty, coef, gradient)
    run = partial(_run_pivots, hessian, penalty, noise, budget)
    end = run_in_slices(run, start, MAX_SLICE_ENTRIES // hessian.size + 1)
    return _reject_ascent(end, hessian, penalty, coef, gradient)


@jax.jit
def _begin_pivots(
    tableau: Tableau, hessian: Array, penalty: Penalty, coef: Array, gradient: Array
) -> Solution:
    none, no = jnp.zeros_like(tableau.swept), jnp.bool_(False)
    tableau = loops.cond(
        tableau.stale, lambda _: Tableau(hessian + jnp.diag(penalty.l2), none, no), tableau
    )
    gradient += penalty.l2 * coef
    return Solution(tableau, coef, jnp.zeros_like(coef), gradient, none, no, jnp.int32(0))


@jax.jit
def _run_pivots(
    hessian: Array, penalty: Penalty, noise: Array, budget: Array, start: Solution, count: Array
) -> tuple[Solution, Array]:
    index, l1 = jnp.arange(len(hessian)), penalty.l1
    corners = replace(penalty, l2=jnp.zeros_like(l1))  # the ridge is part of the quadratic
    diagonal, eps = jnp.diagonal(hessian) + penalty.l2, get_eps(hessian.dtype)
    smallest_pivot = (PIVOT_ROUNDINGS * eps + 4 * noise) * diagonal + TINY

    def iterate(state: Solution) -> Solution:
        (matrix, swept, _), coef, gradient = state.tableau, state.coef, state.gradient
        residual = jnp.where(swept, gradient + l1 * jnp.sign(coef), 0)
        response = matrix @ residual  # the step on swept columns, −Δgradient on the rest

        ahead = gradient - response
        pull = ahead + corners.subgradient(coef, ahead)
        pivots = jnp.diagonal(matrix)
        # Nonzero columns enter first, the least dependent of them first, which is most stable.
        merit = jnp.where(jnp.abs(pull) > noise / 2, jnp.abs(pull), 0)
        is_due = (coef != 0) & ~penalty.is_pinned(coef) & (pivots > smallest_pivot)
        merit = jnp.where(is_due, 1e6 * pivots / diagonal + merit, merit)
        merit = jnp.where(swept | state.parked, 0, merit)
        new = jnp.argmax(merit)
        entering = merit[new] > 0
        # A pivot carries the rounding of every column that it was regressed on.
        inherited = INHERITED_ROUNDINGS * eps * (jnp.where(swept, diagonal, 0) @ matrix[new] ** 2)
        resolution = jnp.maximum(smallest_pivot[new], inherited)
        independent = pivots[new] > resolution
        amount = jnp.where(entering, -pull[new] / jnp.maximum(pivots[new], resolution), 0)
        # So does a pull, in proportion to the step so far. A real one is still there next time.
        margin = jnp.where(l1[new] > noise[new], SPURIOUS_L1_MOVE, SPURIOUS_MOVE)
        is_real = independent | (jnp.abs(amount) > margin * jnp.abs(state.step).max())
        amount = jnp.where(is_real, amount, 0)

        response -= amount * matrix[new]
        step = jnp.where(swept, response, jnp.where(index == new, amount, 0))
        left, right = penalty.piece(jnp.sign(coef))
        corner = jnp.where(step < 0, left, right)
        reach = jnp.where(step == 0, jnp.inf, (corner - coef) / step)
        first = jnp.argmin(reach)
        blocked = reach[first] <= 1
        length = jnp.minimum(reach[first], 1)

        toggled = jnp.where(blocked, swept[first], entering & independent)
        # Sweeping out a nearly dependent column cancels most digits of what remains.
        cancels = blocked & (-(pivots * diagonal)[first] > eps ** (-2 / 3))
        return Solution(
            state.tableau.toggle(jnp.where(blocked, first, new), toggled).expired(cancels),
            penalty.clip(jnp.where(blocked & (index == first), corner, coef + length * step)),
            state.step + length * step,
            gradient - length * jnp.where(swept, residual, response),
            ~blocked & (state.parked | ((index == new) & entering & ~independent)),
            ~blocked & ~entering,
            state.n_iter + 1,
        )

    def unfinished(limit: Array, state: Solution) -> Array:
        return ~state.finished & ~state.tableau.stale & (state.n_iter < limit)

    last = jnp.minimum(start.n_iter + count, budget)
    end = loops.while_loop(partial(unfinished, last), iterate, start)
    return end, unfinished(budget, end)


@jax.jit
def _reject_ascent(
    end: Solution, hessian: Array, penalty: Penalty, coef: Array, gradient: Array
) -> Solution:
    """Rounding can still wreck a tableau, and then the true quadratic rises."""
    rise = end.step @ (gradient + hessian @ end.step / 2) + penalty.change(coef, end.coef)
    sound = rise <= get_eps(coef.dtype) ** 0.5
    return end._replace(
        tableau=end.tableau.expired(~sound),
        coef=jnp.where(sound, end.coef, coef),
        step=jnp.where(sound, end.step, 0),
        finished=end.finished & sound,
    )
