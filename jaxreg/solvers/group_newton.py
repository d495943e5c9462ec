"""An exact active-set method for a quadratic with a group penalty, which pivots cannot follow.

Newton steps on the active groups stop where one reaches zero, and it leaves. After a whole step,
the groups under the most pressure enter.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxreg.core import loops
from jaxreg.core.penalties import Grouped
from jaxreg.core.safe import reciprocal
from jaxreg.solvers.hessian import GroupHessian, SupportHessian

# Groups enter together if their excess pull is at least this share of the largest.
ENTERING_SHARE = 0.5
MAX_HALVINGS = 30
# Steps in a row that neither halve the residual nor change the support, before rounding is blamed.
PATIENCE = 8


class Solution(NamedTuple):
    coef: Array
    #: The change in `coef`, with the digits that rounding the sum would lose.
    step: Array
    gradient: Array
    may_enter: Array
    best_residual: Array
    idle: Array
    finished: Array
    n_iter: Array


def support_of(hessian: SupportHessian, penalty: Grouped, coef: Array) -> Array:
    return jnp.where(penalty.l1 > 0, penalty.is_active(coef), hessian.diagonal > 0)


def minimise(
    hessian: SupportHessian,
    penalty: Grouped,
    coef: Array,
    gradient: Array,
    noise: Array,
    budget: Array,
) -> Solution:
    """Minimise the quadratic with this `gradient` at `coef`, plus the penalty."""

    def moved(state: Solution, step: Array) -> Solution:
        change = hessian.loss_product(step)
        return state._replace(
            coef=state.coef + step, step=state.step + step, gradient=state.gradient + change
        )

    def excess(state: Solution) -> Array:
        is_out = (penalty.l1 > 0) & ~penalty.is_active(state.coef)
        pull = penalty.pull(state.gradient - jnp.clip(state.gradient, -noise / 2, noise / 2))
        return jnp.where(is_out, jnp.maximum(pull - penalty.l1, 0), 0)

    def residual(state: Solution) -> Array:
        pulled = state.gradient + penalty.gradient(state.coef, 0 * state.coef)
        return jnp.where(support_of(hessian, penalty, state.coef), pulled, 0)

    def enter(state: Solution) -> Solution:
        """An exact search along the entering groups' steepest descent."""
        pull = excess(state)
        pull *= state.may_enter & (pull >= ENTERING_SHARE * pull.max())
        direction = pull * penalty.entering_sign(state.gradient) * reciprocal(penalty.scale) ** 2
        slope = direction @ (state.gradient + penalty.l1 * penalty.sign(direction))
        curvature = direction @ (hessian.loss_product(direction) + penalty.l2 * direction)
        return moved(state, jnp.maximum(-slope, 0) * reciprocal(curvature) * direction)

    def iterate(before: Solution) -> Solution:
        state = enter(before)
        coef, support = state.coef, support_of(hessian, penalty, state.coef)
        system = GroupHessian(hessian, penalty, coef)
        direction = system.solve_roughly(support, system.factor(support), -residual(state))
        outward = penalty.groups.total(penalty.sign(coef) * direction)
        reach = jnp.where((outward < 0) & (penalty.l1 > 0), -penalty.norm(coef) / outward, jnp.inf)

        def step_of(length: Array) -> Array:
            return jnp.where(reach <= length, -coef, length * direction)

        def is_uphill(length: Array) -> Array:
            step = step_of(length)
            rise = step @ (state.gradient + hessian.loss_product(step) / 2)
            return ~(rise + penalty.rise(coef, step) <= 0)

        longest = jnp.minimum(reach.min(), 1)
        shortest = longest / 2**MAX_HALVINGS
        length = loops.while_loop(lambda t: is_uphill(t) & (t > shortest), lambda t: t / 2, longest)
        is_stuck = ~(length > shortest)
        state = moved(state, jnp.where(is_stuck, 0, step_of(length)))

        size = jnp.max(jnp.abs(residual(state)) / noise)
        is_same = (
            support_of(hessian, penalty, before.coef) == support_of(hessian, penalty, state.coef)
        ).all()
        is_idle = is_same & ~(size < before.best_residual / 2)
        idle = jnp.where(is_idle, before.idle + 1 + PATIENCE * is_stuck, 0)
        is_level = (size <= 0.5) | (idle >= PATIENCE)
        return state._replace(
            may_enter=(length == 1) | is_level | is_stuck,
            best_residual=jnp.where(is_idle, before.best_residual, size),
            idle=idle,
            finished=is_level & (~excess(state).any() | (is_idle & before.may_enter)),
            n_iter=state.n_iter + 1,
        )

    def unfinished(state: Solution) -> Array:
        return ~state.finished & (state.n_iter < budget)

    no, zero, far = jnp.bool_(False), jnp.int32(0), jnp.array(jnp.inf, coef.dtype)
    return loops.while_loop(
        unfinished, iterate, Solution(coef, 0 * coef, gradient, no, far, zero, no, zero)
    )
