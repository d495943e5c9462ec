"""Solve a window on one rung: narrow the problem to a working set, and run the rung's method."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial

import jax
import jax.numpy as jnp
from jax import Array

from jaxreg.core.hardware import get_default_device, tuning
from jaxreg.core.problem import Problem
from jaxreg.solvers import exact_newton, shared_newton
from jaxreg.solvers.active_set import ActiveSet
from jaxreg.solvers.admm import ADMM
from jaxreg.solvers.conjugate import ConjugateGradients
from jaxreg.solvers.control import is_traced
from jaxreg.solvers.ladder import MAX_TABLEAU, Method, Rung
from jaxreg.solvers.proximal import ProximalGradient
from jaxreg.solvers.records import Trial, Window
from jaxreg.solvers.subproblem import InnerSolver

# A view drops the columns under this pressure, so that its spare room costs little.
MIN_PRESSURE = 0.8
# Ctrl-C and the check for progress come between rounds. So a round of products reads about this
# many entries of X, which takes a CPU a few seconds, within these counts of iterations.
MAX_ROUND_ENTRIES, MIN_ROUND_ITERATIONS, MAX_ROUND_ITERATIONS = 2**29, 120, 400


def _inner_solver(method: Method, problem: Problem) -> Callable[..., InnerSolver]:
    if method is Method.PRODUCTS:
        return ConjugateGradients if problem.penalty.is_plain else ProximalGradient
    return ActiveSet if method is Method.ACTIVE_SET else ADMM


def improve(problem: Problem, window: Window, priority: Array, tol: Array, rung: Rung) -> Trial:
    """Solve a window on the columns of highest `priority`, with all others held at zero."""
    p = len(priority)
    is_long = rung.method is Method.EXACT and rung.capacity // problem.copies > MAX_TABLEAU
    if is_long and not is_traced(priority):  # as one program, it could not be interrupted
        problem, window, columns = _restrict(problem, window, priority, rung.capacity)
        return _scatter_trial(exact_newton.solve(problem, window, tol), columns, p)
    if problem.design.takes_views:  # returning one from a program would copy all of X
        return _solve_on_view(problem, window, priority, tol, rung)
    solve = _solve if is_traced(priority) else _jit_with_options(get_default_device())
    if rung.capacity == p:
        return solve(problem, window, None, tol, rung.method, p)
    # Two programs need smaller scratch buffers than one, and the allocator recycles small ones.
    return solve(*_restrict(problem, window, priority, rung.capacity), tol, rung.method, p)


@partial(jax.jit, static_argnames="capacity")
def _restrict(
    problem: Problem, window: Window, priority: Array, capacity: int
) -> tuple[Problem, Window, Array]:
    problem, columns = problem.narrowed(priority, capacity)
    params = window.params._replace(coef=window.params.coef[:, columns])
    return problem, window._replace(params=params), columns


@partial(jax.jit, static_argnames=("method", "p"))
def _solve(
    problem: Problem, window: Window, columns: Array | None, tol: Array, method: Method, p: int
) -> Trial:
    if method is Method.EXACT:
        trial = exact_newton.solve(problem, window, tol)
    else:
        # About what exact steps would cost, counted in shared iterations.
        budget = 100 + problem.size // problem.copies * (20 if method is Method.ACTIVE_SET else 1)
        if method is Method.PRODUCTS:
            affordable = MAX_ROUND_ENTRIES // problem.design.matrix.size
            budget = min(budget, max(affordable, MIN_ROUND_ITERATIONS), MAX_ROUND_ITERATIONS)
        window = window._replace(allowance=jnp.minimum(window.allowance, budget))
        trial = shared_newton.solve(_inner_solver(method, problem), problem, window, tol)
    return trial if columns is None else _scatter_trial(trial, columns, p)


@partial(jax.jit, static_argnames="p")
def _scatter_trial(trial: Trial, columns: Array, p: int) -> Trial:
    coef = jnp.zeros((len(trial.eta), p), trial.eta.dtype)
    coef = coef.at[:, columns].set(trial.params.coef, unique_indices=True)
    return trial._replace(params=trial.params._replace(coef=coef))


@partial(jax.jit, static_argnames="rung")  # its products need the full optimiser
def _solve_on_view(
    problem: Problem, window: Window, priority: Array, tol: Array, rung: Rung
) -> Trial:
    is_kept = (priority > MIN_PRESSURE).reshape(problem.design.shape[1], -1).any(axis=1)
    problem = replace(problem, design=problem.design.scaled(is_kept))
    narrowed = _restrict(problem, window, priority, rung.capacity)
    return _solve(*narrowed, tol, rung.method, len(priority))


@cache
def _jit_with_options(device: jax.Device) -> Callable[..., Trial]:
    """Only an outermost `jit` may set compiler options. They are those of the default `device`."""
    options = tuning().compiler_options
    try:
        jax.jit(lambda: None).lower().compile(options)
    except jax.errors.JaxRuntimeError:  # XLA's options are unstable, and these only save time
        options = {}
    return jax.jit(_solve, static_argnames=("method", "p"), compiler_options=options or None)
