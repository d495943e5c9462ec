"""A whole squared-loss ridge path from one eigendecomposition of the smaller Gram matrix."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxreg.core import loops
from jaxreg.core.model import Params
from jaxreg.core.precision import get_eps
from jaxreg.core.problem import Problem
from jaxreg.core.safe import reciprocal
from jaxreg.solvers.certificate.assessment import adopt
from jaxreg.solvers.records import Goal, Path, Trial

# A second pass wins back what squaring X lost, if that is more than this relative error.
REFINED_ERROR = 1e-13


class Spectrum(NamedTuple):
    """The Gram matrix in units where the penalty is λ‖θ‖²/2, so that λ only shifts its values."""

    unit: Array
    values: Array
    vectors: Array

    def invert(self, lam: Array, vector: Array, noise: ArrayLike = 0.0) -> Array:
        """(Gram + λ)⁺ `vector`, whose entries may be off by `noise`."""
        values, eps = self.values, get_eps(self.values.dtype)
        # Leaving out the null space gives the minimum-norm solution at λ = 0. Elsewhere a
        # direction is kept only if refinement can recover all its digits.
        resolution = jnp.maximum((len(values) + 32) * eps, (lam > 0) * eps**0.75) * values[-1]
        gain = jnp.where(values + lam > resolution, 1 / (values + lam), 0)
        # Nothing damps rounding in the null space, and the derivative would divide it by λ².
        along, is_null = vector @ self.vectors, values <= (len(values) + 32) * eps * values[-1]
        is_rounding = is_null & (
            along**2 < jnp.broadcast_to(noise, len(values)) ** 2 @ self.vectors**2
        )
        return jnp.inner(jnp.where(is_rounding, 0, along) * gain, self.vectors)


class _Solution(NamedTuple):
    theta: Array
    eta: Array
    #: On wide data, the combination of rows that gives θ.
    multipliers: Array


class _Refining(NamedTuple):
    solution: _Solution
    is_first: Array
    unfinished: Array


@jax.jit
def decompose(problem: Problem) -> Spectrum:
    (n, p), dtype = problem.design.shape, problem.y.dtype
    unit = reciprocal(jnp.sqrt(problem.penalty.l2[:: problem.layout.outputs]))
    design = problem.design.scaled(unit)
    gram = design.gram if p <= n else design.row_gram
    return Spectrum(unit, *jnp.linalg.eigh(gram(problem.weights, dtype)))


@partial(jax.jit, donate_argnames="path")
def solve_ridge(problem: Problem, spectrum: Spectrum, goal: Goal, path: Path) -> Path:
    """Fill in the pending λ."""
    n, p = problem.design.shape
    dtype, root_weights, unit = problem.y.dtype, jnp.sqrt(problem.weights), spectrum.unit
    design, eps = problem.for_lanes(len(goal.lams)).design.scaled(unit), get_eps(dtype)

    def swamped(lam: Array) -> Array:
        """The columns that the penalty swamps, which would drown in the others' rounding."""
        return unit**2 < eps**0.5 * lam

    def unmet(lam: Array, y: Array, state: _Solution) -> Array:
        return root_weights * (y - state.eta) - lam * state.multipliers

    def refine(lam: Array, y: Array, state: _Solution) -> _Solution:
        (theta, eta, multipliers), invert = state, partial(spectrum.invert, lam)
        if p <= n:
            pull = design.rmatvec(problem.weights * (y - eta))
            noise = problem.noise[:: problem.copies] * unit
            theta = jnp.where(swamped(lam), pull / lam, theta + invert(pull - lam * theta, noise))
        else:
            change = invert(unmet(lam, y, state))
            theta += design.rmatvec(root_weights * change)
            multipliers += change
        return _Solution(theta, design.matvec(theta), multipliers)

    def is_rough(lam: Array, y: Array, state: _Solution) -> Array:
        values = jnp.maximum(spectrum.values, 0)
        if p <= n:
            is_swamped = jnp.any((unit > 0) & swamped(lam))
            return is_swamped | (eps * values[-1] > REFINED_ERROR * (lam + values[0]))
        # A pass over wide X is dear, so the error in θ is measured.
        change = unmet(lam, y, state) @ spectrum.vectors * reciprocal(values + lam)
        return values @ change**2 > REFINED_ERROR**2 * (state.theta @ state.theta)

    def for_each[T](function: Callable[[Array, Array, _Solution], T], state: _Solution) -> T:
        function = function if problem.copies == 1 else jax.vmap(function, (None, 0, 0))
        return jax.vmap(function, (0, None, 0))(goal.lams, problem.y, state)

    def one_pass(last: _Refining) -> _Refining:
        solution = for_each(refine, last.solution)
        again = last.is_first & for_each(is_rough, solution).any()
        return _Refining(solution, jnp.bool_(False), again)

    shape = len(goal.lams), *problem.y.shape[:-1]
    start = _Solution(*(jnp.zeros((*shape, size), dtype) for size in (p, n, n * (p > n))))
    first = _Refining(start, jnp.bool_(True), jnp.bool_(True))
    theta, eta, _ = loops.while_loop(lambda last: last.unfinished, one_pass, first).solution
    coef = jax.vmap(problem.layout.joined)(theta * unit)
    no = jnp.zeros(len(coef), bool)
    params = Params(coef, jnp.zeros(shape, dtype))
    trial = Trial(params, eta, problem.slope(eta), jnp.ones_like(path.n_iter), ~no, no)
    return adopt(problem, goal, path, trial)
