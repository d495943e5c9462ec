"""Move certified fits to their optima, where a derivative would notice the difference."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxreg.core import loops
from jaxreg.core.model import Params
from jaxreg.core.problem import Problem
from jaxreg.core.safe import reciprocal
from jaxreg.core.sums import count_each, sum_each
from jaxreg.derivatives.settling import Optimum, Settled, settle
from jaxreg.derivatives.support import each_response, linearise, on_supports
from jaxreg.solvers.control import when
from jaxreg.solvers.records import per_row

# A fit is polished if its optimality conditions are off by this share of the penalty's gradient.
LOOSENESS = 1e-4
MAX_PASSES = 4
# A fit is polished once if dependent columns could put its derivative off by this share.
MAX_DRIFT = 1e-3


class _Polishing(NamedTuple):
    params: Params
    optima: Optimum
    moved: Array
    passes: Array


def polish(problem: Problem, optima: Optimum, params: Params) -> tuple[Params, Optimum]:
    """Bring loose fits to their optima. Under a weak ridge term, derivatives need that.

    A long step is rough, and starts from signs and candidates that may be wrong, so it is repeated.
    """

    def one_pass(last: _Polishing) -> _Polishing:
        params = _polish_loose(last.passes == 0, problem, last.optima, last.params)
        moved = (params.coef != last.params.coef).any()

        def anew(old: Optimum) -> Optimum:
            return linearise(problem, old.lam, params, old.converged, old.is_top)

        return _Polishing(params, when(moved, anew, last.optima), moved, last.passes + 1)

    start = _Polishing(params, optima, jnp.bool_(True), jnp.int32(0))
    return loops.while_loop(lambda last: last.moved & (last.passes < MAX_PASSES), one_pass, start)[
        :2
    ]


def _polish_loose(is_first: Array, problem: Problem, optima: Optimum, params: Params) -> Params:
    if problem.is_separable:
        return each_response(partial(_polish_loose, is_first), problem, optima, params)

    def is_loose(optimum: Optimum) -> Array:
        penalty, coef, gradient = problem.penalty.times(optimum.lam), optimum.coef, optimum.gradient
        residual = jnp.abs(gradient + penalty.subgradient(coef, gradient))
        pull = jnp.where(penalty.l2 > 0, penalty.l2 * coef, penalty.l1 * penalty.sign(coef))
        # Along a dependence only the penalty is curved, and the derivative divides by that twice.
        drift = (
            (coef != 0) * (residual + problem.noise) * reciprocal(penalty.l2 + penalty.bend(coef))
        )
        errors = jnp.maximum(residual - problem.noise, 0), drift, pull
        error, drift, size = sum_each(*(values**2 for values in errors))
        may_drift = is_first & (drift > MAX_DRIFT**2 * size)
        return optimum.converged & ((error > LOOSENESS**2 * size) | may_drift)

    loose = jax.vmap(is_loose)(optima)

    def polished(params: Params) -> Params:
        new = on_supports(_polish, problem, optima, params, loose)
        return per_row(loose, new, params)

    return when(loose.any(), polished, params)


def _polish(problem: Problem, optimum: Optimum, params: Params) -> Params:
    settled = settle(problem, optimum)
    mean_slope = problem.mean(problem.slope(optimum.eta))
    coef = _balanced(problem, optimum.lam, settled)
    level, _ = settled.model.complete(coef - params.coef, mean_slope)
    return Params(coef, params.intercept + level)


def _balanced(problem: Problem, lam: Array, settled: Settled) -> Array:
    """The coefficients less their rounding along dependent columns, where the penalty is level.

    Each step multiplies a direction by the penalty's share of its curvature, so only those remain.
    """
    _, hessian, coef, support, factor, _ = settled
    penalty = problem.penalty.times(lam)

    def narrow(_: int, state: tuple[Array, Array]) -> tuple[Array, Array]:
        step = hessian.solve_roughly(support, factor, state[1])
        return step, hessian.penalty_product(step)

    pull = penalty.gradient(coef, penalty.sign(coef))
    is_curved = count_each(support & (penalty.l2 + penalty.bend(coef) > 0))[0] > 0
    step, _ = loops.fori_loop(0, 4 * is_curved, narrow, (jnp.zeros_like(pull), pull))
    moved, rounding = sum_each(
        (support * hessian.product(step)) ** 2, (support * problem.noise) ** 2
    )
    return jnp.where(moved <= 16 * rounding, penalty.clip(coef - step), coef)
