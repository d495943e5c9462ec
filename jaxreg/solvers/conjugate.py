"""Conjugate gradients over the orthants of the L1 term. It needs no matrix, so any support fits.

An iteration tries a step that stops each coefficient at zero, then scales it by an exact search
that ignores the corners. Coefficients that this carries past zero are put back by the next trial
step, so one product serves both. That takes about half the products of accelerated proximal
gradient. It is not monotone, so a run that raises the model is undone and taken again cautiously.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxreg.core import loops
from jaxreg.core.precision import get_eps
from jaxreg.core.problem import Problem
from jaxreg.core.sums import column_sums
from jaxreg.solvers.probing import in_float32, row_norms
from jaxreg.solvers.quadratic import Quadratic
from jaxreg.solvers.subproblem import Minimum, Subproblem

# The exact search goes at most this many times as far as a trial step.
MAX_STRETCH = 3
# The most iterations between two checks of the gap. Longer runs let float32 drift.
MAX_RUN = 60
# The gap falls roughly as the residual does, and a run aims this far below what it needs.
MARGIN = 0.8
# Float32 can shrink a residual's squared norm by about this factor.
RESOLUTION = 1e-10


class _State(NamedTuple):
    """Float32, with the lanes last. Holding changes from the start keeps the digits."""

    step: Array
    #: The model's gradient at `step`, with the penalty's for the starting signs.
    pull: Array
    #: The signs that the coefficients keep; 0 for those that are to return to zero.
    sign: Array
    direction: Array
    residual: Array
    #: Per lane: the trial step's length, and the residual's squared norm.
    length: Array
    size: Array
    n_iter: Array


class _Orthants(NamedTuple):
    """The subproblems, in terms of a step from `start`."""

    product: Callable[[Array], Array]
    start: Array
    start_sign: Array
    start_pull: Array
    l1: Array
    gain: Array

    def state_at(self, step: Array, pull: Array, state: _State) -> _State:
        sign = jnp.where(self.l1 > 0, jnp.sign(self.start + step), 1)
        return state._replace(step=step, pull=pull, sign=sign)

    def residual(self, state: _State) -> Array:
        pull = state.pull + self.l1 * (state.sign - self.start_sign)
        room = self.l1 * (1 - jnp.abs(state.sign))
        return pull - jnp.clip(pull, -room, room)

    def held(self, state: _State) -> Array:
        return jnp.where(state.sign == 0, -self.start, state.step)

    def value(self, step: Array, pull: Array) -> Array:
        coef = self.start + step
        corners = self.l1 * (jnp.abs(coef) - self.start_sign * coef)
        return column_sums(step * (self.start_pull + pull) / 2 + corners)

    def iterate(self, cautious: Array, state: _State) -> _State:
        residual = lax.optimization_barrier(self.residual(state))
        size, overlap = (column_sums(self.gain * residual * r) for r in (residual, state.residual))
        turn = jnp.where(cautious, 0, jnp.maximum(_ratio(size - overlap, state.size), 0))
        point = self.held(state)
        move = state.length * (turn * jnp.abs(state.sign) * state.direction - self.gain * residual)
        stopped = self.l1 * state.sign * (self.start + point + move) < 0
        trial = lax.optimization_barrier(jnp.where(stopped, -self.start, point + move))

        change = lax.optimization_barrier(self.product(trial - state.step))
        descent, curvature = (column_sums((trial - point) * v) for v in (-residual, change))
        stretch = jnp.clip(_ratio(descent, curvature), 0, jnp.where(cautious, 1, MAX_STRETCH))
        step = lax.optimization_barrier(state.step + stretch * (trial - state.step))
        # A coefficient goes on only if the trial and the step leave it on the same side of zero.
        landing = jnp.where((stretch > 0.5) & ~cautious, trial, step)
        sign = _sign(self.start + step)
        sign = jnp.where(sign * (self.start + landing) > 0, sign, 0)
        return _State(
            step,
            state.pull + stretch * change,
            jnp.where(self.l1 > 0, sign, 1),
            (trial - point) * (1 / state.length),
            residual,
            jnp.maximum(state.length * jnp.clip(stretch, 0.25, 2) ** 0.75, 1e-6),
            size,
            state.n_iter + 1,
        )

    def run(self, state: _State, cautious: Array, aim: Array, last: Array) -> _State:
        """Iterate until the residuals' sizes are within `aim`, then measure the pull afresh."""
        state = loops.while_loop(
            lambda now: (
                ((now.size > aim).any() | (now.n_iter == state.n_iter)) & (now.n_iter < last)
            ),
            lambda now: self.iterate(cautious, now),
            state,
        )
        step = self.held(state)
        return self.state_at(step, self.start_pull + self.product(step), state)

    def size(self, state: _State) -> Array:
        return column_sums(self.gain * self.residual(state) ** 2)


class _Progress(NamedTuple):
    state: _State
    value: Array
    error: Array
    cautious: Array
    finished: Array


class ConjugateGradients:
    memory, reads_rows = None, True

    def __init__(self, problem: Problem, model: Quadratic, _: Subproblem) -> None:
        self.problem, self._product = problem, model.rough_product()
        self.row_norms = row_norms(self._product, problem.size, problem.copies)[:, None]

    def hessian_product(self, step: Array) -> Array:
        return in_float32(self._product)(step)

    def minimise(self, lanes: Subproblem, memory: None, wanted: Array, budget: Array) -> Minimum:
        coef, gradient = lanes.coef.T, lanes.gradient.T / lanes.stiffness
        penalty = self.problem.penalty.for_lanes(lanes.lam / lanes.stiffness)
        l1, l2 = penalty.l1, penalty.l2
        arrays = coef, jnp.sign(coef), gradient + l1 * jnp.sign(coef) + l2 * coef, l1
        orthants = _Orthants(
            lambda step: self._product(step) + l2.astype(jnp.float32) * step,
            *(array.astype(jnp.float32) for array in (*arrays, 1 / (self.row_norms + l2))),
        )

        def moved(step: Array) -> Array:
            end = jnp.abs(coef + step)
            # Short steps toward a corner never reach it, and would leave dust on the support.
            is_dust = (l1 > 0) & (end < get_eps(end.dtype) * column_sums(end) / len(end))
            return jnp.where((step == -orthants.start) | is_dust, 0, coef + step)

        def error_at(state: _State) -> Array:
            slopes = gradient + (state.pull - orthants.start_pull) - l2 * state.step
            estimate = jax.vmap(self.problem.gap_estimate, (0, 1, 1))
            return estimate(lanes.lam, moved(state.step), lanes.stiffness * slopes)

        def run(progress: _Progress) -> _Progress:
            before, size = progress.state, orthants.size(progress.state)
            aim = jnp.where(
                progress.finished, jnp.inf, size * (MARGIN * wanted / progress.error) ** 2
            )
            last = jnp.minimum(before.n_iter + MAX_RUN, budget)
            after = orthants.run(before, progress.cautious, jnp.maximum(aim, floor), last)
            value = orthants.value(after.step, after.pull)
            worse = ~(value <= progress.value + 1e-5 * jnp.abs(progress.value))
            before = before._replace(length=before.length / 2, direction=0 * before.direction)
            state = jax.tree.map(lambda old, new: jnp.where(worse, old, new), before, after)
            state, error = state._replace(n_iter=after.n_iter), error_at(state)
            finished = (error <= wanted) | (worse & progress.cautious) | (after.size <= floor)
            return _Progress(state, jnp.where(worse, progress.value, value), error, worse, finished)

        def unfinished(progress: _Progress) -> Array:
            return ~progress.finished.all() & (progress.state.n_iter < budget)

        zero = jnp.zeros_like(orthants.start)
        blank = _State(zero, zero, zero, zero, zero, zero[0] + 1, zero[0] + 1, jnp.int32(0))
        state, no = orthants.state_at(zero, orthants.start_pull, blank), zero[0] > 0
        floor = RESOLUTION * orthants.size(state)
        end = loops.while_loop(unfinished, run, _Progress(state, zero[0], error_at(state), no, no))
        return Minimum(moved(end.state.step).T, end.state.n_iter, None)


def _sign(values: Array) -> Array:
    return jnp.where(values > 0, 1.0, -1.0).astype(values.dtype)


def _ratio(top: Array, bottom: Array) -> Array:
    return jnp.where(bottom > 0, top / bottom, 0)
