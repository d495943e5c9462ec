"""Newton steps from a certified fit to the optimum itself, and to its support.

A fit may still have a column or two on the wrong side of zero, or be off along a flat direction.
That hardly changes its objective, but it does change its derivative.
"""

from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
from jax import Array

from jaxreg.core import loops
from jaxreg.core.penalties import Grouped
from jaxreg.core.problem import Problem
from jaxreg.core.safe import reciprocal
from jaxreg.core.sums import count_each
from jaxreg.solvers import group_newton
from jaxreg.solvers.hessian import GroupHessian, SupportHessian
from jaxreg.solvers.quadratic import Quadratic, quadratic_at

# Columns with a ridge term may leave together in the first steps. One at a time cannot cycle.
BOLD_STEPS, MAX_STEPS = 8, 100
# A tie is within rounding, and within this share of the usual distance between two knots, so that
# float32 does not meet one by chance.
TIE_SHARE = 4e-6


class Optimum(NamedTuple):
    """One λ's fit, in the solvers' units."""

    lam: Array
    coef: Array
    eta: Array
    gradient: Array
    #: The sign that each coefficient has, or would enter with.
    sign: Array
    converged: Array
    #: Whether λ follows `lam_max` as the data changes, so that its tie is no kink.
    is_top: Array


class Settled(NamedTuple):
    model: Quadratic
    hessian: SupportHessian
    coef: Array
    support: Array
    factor: Array | None
    is_differentiable: Array


class _Search(NamedTuple):
    coef: Array
    gradient: Array
    support: Array
    factor: Array | None
    settled: Array
    taken: Array


class _Found(NamedTuple):
    hessian: SupportHessian
    search: _Search
    #: A mixture of the directions that are about to enter.
    entering: Array


def settle(problem: Problem, optimum: Optimum) -> Settled:
    penalty, model = problem.penalty.times(optimum.lam), quadratic_at(problem, optimum.eta)
    hessian = SupportHessian(model, penalty.l2)
    size = count_each(optimum.coef != 0)[0]
    # Where only a bound makes a corner, the gradient sets the scale instead of l1.
    scale = jnp.where(penalty.l1 > 0, penalty.l1, jnp.sqrt(problem.gap_unit))
    tie = jnp.minimum(4 * problem.noise, TIE_SHARE * scale / (1 + size))
    gradient = optimum.gradient - model.shift_of_gradient(problem.mean(problem.slope(optimum.eta)))
    search = _on_groups if isinstance(penalty, Grouped) else _on_pieces
    hessian, end, entering = search(hessian, optimum._replace(gradient=gradient), tie)
    coef, _, support, factor, settled, _ = end

    # A column that is about to enter is a kink, unless it only repeats the support, as a
    # duplicate does. One mixture of all tied columns shows whether any of them is new.
    mixture = jnp.where(optimum.is_top, 0, entering)
    image = hessian.product(mixture)
    unexplained = image @ (mixture - hessian.solve_roughly(support, factor, image))
    is_kink = unexplained > 30 * hessian.shift * (hessian.diagonal @ mixture**2)
    # More unpenalised columns than rows leave even new rows' predictions open.
    free, rows = count_each(support & penalty.free)[0], count_each(problem.weights > 0)[0]
    is_determined = free <= rows * problem.layout.outputs
    return Settled(model, hessian, coef, support, factor, settled & ~is_kink & is_determined)


def _on_pieces(hessian: SupportHessian, optimum: Optimum, tie: Array) -> _Found:
    """Each coefficient is inside its smooth piece of the penalty, or at one of its ends."""
    problem, sign = hessian.model.problem, optimum.sign
    penalty, rounding = problem.penalty.times(optimum.lam), jnp.maximum(tie, problem.noise)
    left, right = penalty.piece(sign)

    def is_near_left(coef: Array) -> Array:
        return coef - left < right - coef

    def stays(coef: Array) -> Array:
        return jnp.minimum(coef - left, right - coef) * hessian.diagonal > tie

    def excess(coef: Array, gradient: Array) -> Array:
        pull = jnp.where(is_near_left(coef), -1, 1) * (gradient + penalty.gradient(coef, sign))
        return jnp.where((left < right) & (hessian.diagonal > 0), pull, -jnp.inf)

    def newton(search: _Search) -> _Search:
        coef, gradient, support = search[:3]
        factor = hessian.factor(support)
        step = hessian.solve_roughly(support, factor, -gradient - penalty.gradient(coef, sign))
        blocks = (step != 0) & ((penalty.l2 == 0) | (search.taken >= BOLD_STEPS))
        reach = jnp.where(blocks, (jnp.where(step < 0, left, right) - coef) / step, jnp.inf)
        length = jnp.minimum(reach.min(), 1)
        moved = coef + length * step
        # A column that has just entered is still at its end if another blocks the step at once.
        is_inward = jnp.where(is_near_left(moved), step > 0, step < 0)
        kept = support & (reach > length) & (stays(moved) | ((length < 1) & is_inward))
        end = jnp.where(is_near_left(moved), left, right)
        moved = jnp.where(kept | jnp.isinf(end), moved, end)
        gradient += hessian.loss_product(moved - coef)
        entering = ~support & (length == 1) & (excess(moved, gradient) > rounding)
        settled = ((kept | entering) == support).all()
        return _Search(moved, gradient, kept | entering, factor, settled, search.taken + 1)

    def unsettled(search: _Search) -> Array:
        return ~search.settled & (search.taken < MAX_STEPS) & optimum.converged

    support = stays(optimum.coef)
    blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(hessian.factor, support))
    start = _Search(optimum.coef, optimum.gradient, support, blank, jnp.bool_(False), jnp.int32(0))
    end = loops.while_loop(unsettled, newton, start)
    tied = ~end.support & (jnp.abs(excess(end.coef, end.gradient)) <= tie)
    return _Found(hessian, end, tied * _uneven(tie))


def _on_groups(hessian: SupportHessian, optimum: Optimum, tie: Array) -> _Found:
    problem = hessian.model.problem
    penalty = cast(Grouped, problem.penalty.times(optimum.lam))
    budget = 10 * MAX_STEPS * optimum.converged
    end = group_newton.minimise(
        hessian, penalty, optimum.coef, optimum.gradient, problem.noise, budget
    )
    unit, has_corner = reciprocal(penalty.scale), penalty.l1 > 0
    tie = penalty.groups.norm(tie * unit)
    coef = jnp.where(has_corner & (penalty.pull(end.coef * hessian.diagonal) <= tie), 0, end.coef)
    support, system = (
        group_newton.support_of(hessian, penalty, coef),
        GroupHessian(hessian, penalty, coef),
    )
    tied = has_corner & ~support & (jnp.abs(penalty.pull(end.gradient) - penalty.l1) <= 2 * tie)
    entering = penalty.entering_sign(end.gradient) * unit**2 * penalty.groups.total(_uneven(tie))
    search = _Search(coef, end.gradient, support, system.factor(support), end.finished, end.n_iter)
    return _Found(system, search, tied * entering)


def _uneven(like: Array) -> Array:
    return 2 + jnp.sin(jnp.arange(len(like), dtype=like.dtype))
