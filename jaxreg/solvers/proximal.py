"""Accelerated proximal gradient, for groups and bounds on working sets too large for a matrix."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxreg.core import loops
from jaxreg.core.problem import Problem
from jaxreg.core.sums import column_sums
from jaxreg.solvers.probing import in_float32, row_norms
from jaxreg.solvers.quadratic import Quadratic
from jaxreg.solvers.subproblem import IterativeSolver, Subproblem

# The power method comes this close to the largest eigenvalue in this many steps.
HEADROOM, POWER_STEPS = 1.1, 12


class _State(NamedTuple):
    coef: Array
    ahead: Array
    #: Iterations since the last restart.
    age: Array


class ProximalGradient(IterativeSolver):
    reads_rows, max_run = True, 240

    def __init__(self, problem: Problem, model: Quadratic, lanes: Subproblem) -> None:
        product = model.rough_product()
        self.problem, self._product = problem, in_float32(product)
        norms = row_norms(product, problem.size, problem.copies).astype(lanes.coef.dtype)
        metric = problem.penalty.metric(norms, lanes.gradient[-1])
        unit = lax.rsqrt(metric)

        def power_step(_: int, vector: Array) -> Array:
            return unit * self._product(unit * vector / (jnp.linalg.norm(vector) + 1e-30))

        start = 1 + jnp.sin(jnp.arange(problem.size, dtype=unit.dtype) ** 2)
        largest = jnp.linalg.norm(loops.fori_loop(0, POWER_STEPS, power_step, start))
        self.metric = (HEADROOM * largest + 1e-6) * metric[:, None]

    def hessian_product(self, step: Array) -> Array:
        return self._product(step)

    def start(self, lanes: Subproblem) -> _State:
        return _State(lanes.coef, lanes.coef, jnp.zeros_like(lanes.lam))

    def iterate(self, lanes: Subproblem, state: _State) -> _State:
        gradient = lanes.gradient / lanes.stiffness + self._product(state.ahead - lanes.coef)
        penalty = self.problem.penalty.for_lanes(lanes.lam / lanes.stiffness)
        coef = penalty.shrink(state.ahead - gradient / self.metric, 1 / self.metric)
        change = coef - state.coef
        is_uphill = column_sums(self.metric * (state.ahead - coef) * change) > 0
        age = jnp.where(is_uphill, 0, state.age + 1)
        return _State(coef, coef + age / (age + 3) * change, age)
