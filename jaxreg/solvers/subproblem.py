"""The penalised quadratics of a Newton step, and the loop shared by their iterative solvers."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax import Array

from jaxreg.core import loops
from jaxreg.core.hardware import tuning
from jaxreg.core.problem import Problem


class Subproblem(NamedTuple):
    """One lane's model: gradient·step + stiffness · stepᵀHstep / 2 + λ · penalty(coef + step)."""

    lam: Array
    coef: Array
    gradient: Array
    stiffness: Array


class Minimum(NamedTuple):
    coef: Array
    n_iter: Array
    #: What the solver keeps from one Newton step to the next.
    memory: Any


class InnerSolver(Protocol):
    """Minimises the subproblems of all lanes, which share H."""

    memory: Any
    #: Whether an iteration costs about as much as a Newton step does.
    reads_rows: bool

    def hessian_product(self, step: Array) -> Array: ...

    def minimise(self, lanes: Subproblem, memory: Any, wanted: Array, budget: Array) -> Minimum:
        """Work until each lane's gap is as `wanted`, or for `budget` iterations."""


class _Progress(NamedTuple):
    state: Any
    #: The iterate that was last checked.
    coef: Array
    error: Array
    n_iter: Array


class IterativeSolver(ABC):
    """An inner solver whose state has the iterate in `.coef`.

    Its methods have the lanes on the last axis. The shared matrix is then on the left of each
    product, where the CPU reads it in place instead of repacking it.
    """

    problem: Problem
    memory, reads_rows = None, False
    #: Iterations after which the gradient is measured afresh, even if the gap is not as wanted.
    max_run: int

    @abstractmethod
    def hessian_product(self, step: Array) -> Array: ...

    @abstractmethod
    def start(self, lanes: Subproblem) -> Any: ...

    @abstractmethod
    def iterate(self, lanes: Subproblem, state: Any) -> Any: ...

    def accelerate(self, lanes: Subproblem, before: Any, after: Any) -> Any:
        """A better state to go on from, given those at two successive checks."""
        return after

    def minimise(self, lanes: Subproblem, memory: None, wanted: Array, budget: Array) -> Minimum:
        lanes, budget = jax.tree.map(jnp.transpose, lanes), jnp.minimum(budget, self.max_run)

        def error(coef: Array) -> Array:
            gradient = lanes.gradient + lanes.stiffness * self.hessian_product(coef - lanes.coef)
            return jax.vmap(self.problem.gap_estimate, (0, 1, 1))(lanes.lam, coef, gradient)

        def run(progress: _Progress) -> _Progress:
            count = jnp.minimum(tuning().check_every, budget - progress.n_iter)
            state = loops.fori_loop(
                0, count, lambda _, now: self.iterate(lanes, now), progress.state
            )
            ahead = self.accelerate(lanes, progress.state, state)
            return _Progress(ahead, state.coef, error(state.coef), progress.n_iter + count)

        def unfinished(progress: _Progress) -> Array:
            return (progress.error > wanted).any() & (progress.n_iter < budget)

        start = _Progress(self.start(lanes), lanes.coef, wanted + jnp.inf, jnp.int32(0))
        _, coef, errors, n_iter = loops.while_loop(unfinished, run, start)
        return Minimum(jnp.where(jnp.isfinite(errors), coef, lanes.coef).T, n_iter, None)
