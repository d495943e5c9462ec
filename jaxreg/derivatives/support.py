"""Work on each λ's support, gathered into a working set from the solver's ladder."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxreg.core.model import Params
from jaxreg.core.problem import Problem
from jaxreg.core.sums import count_each
from jaxreg.derivatives.refining import solve_by_factor, solve_by_spectrum
from jaxreg.derivatives.settling import Optimum, settle
from jaxreg.solvers.control import choose, when
from jaxreg.solvers.ladder import MANY_ENTRIES, working_set_sizes
from jaxreg.solvers.spectral import Spectrum

# A column under this much pressure may belong in the support.
CANDIDATE_PRESSURE = 0.99

PER_COEFFICIENT = ("coef", "gradient", "sign")

#: Takes the problem, one λ's optimum and an argument, all on a working set.
Action = Callable[[Problem, Optimum, Params], Params]


def linearise(
    problem: Problem, lams: Array, params: Params, converged: Array, is_top: Array
) -> Optimum:
    eta = jax.vmap(problem.eta)(params)
    gradient = jax.vmap(problem.gradient)(problem.slope(eta))

    def sign_of(lam: Array, coef: Array, gradient: Array) -> Array:
        penalty = problem.penalty.times(lam)
        entering = jnp.where(penalty.l1 > 0, penalty.entering_sign(gradient), 0)
        return jnp.nan_to_num(jnp.where(penalty.is_active(coef), penalty.sign(coef), entering))

    sign = jax.vmap(sign_of)(lams, params.coef, gradient)
    return Optimum(lams, params.coef, eta, gradient, sign, converged, is_top)


def solve(problem: Problem, spectrum: Spectrum | None, optima: Optimum, b: Params) -> Params:
    """Per λ, the inverse Hessian times `b` on the support, and 0 off it.

    A λ without a derivative gives NaN, unless nothing is asked of it.
    """
    asked = (b.coef != 0).any(axis=1) | (b.intercept != 0).reshape(len(b.coef), -1).any(axis=1)

    def by_factors(_: Params) -> Params:
        return on_supports(_solve, problem, optima, b, asked)

    if problem.is_separable:
        x = each_response(
            lambda one, optima, b: solve(one, spectrum, optima, b), problem, optima, b
        )
    elif spectrum is None:
        x = by_factors(b)
    else:
        coef = jax.vmap(partial(solve_by_spectrum, problem, spectrum))(optima.lam, b.coef)
        x = when(jnp.isnan(coef).any(), by_factors, b._replace(coef=coef))
    return jax.tree.map(
        lambda x: jnp.where(asked, jnp.where(optima.converged, x.T, jnp.nan), 0).T, x
    )


def each_response(action: Action, problem: Problem, optima: Optimum, arguments: Params) -> Params:
    """Each response has its own supports."""
    split = jax.vmap(problem.layout.split, out_axes=1)
    own = {name: split(getattr(optima, name)) for name in PER_COEFFICIENT}
    own["eta"] = optima.eta.swapaxes(0, 1)
    coef, intercept = problem.each_response(
        lambda one, parts: action(one, optima._replace(**parts[0]), parts[1]),
        (own, Params(split(arguments.coef), arguments.intercept.T)),
    )
    return Params(jax.vmap(problem.layout.joined, 1)(coef), intercept.T)


def _solve(problem: Problem, optimum: Optimum, b: Params) -> Params:
    model, hessian, _, support, factor, is_differentiable = settle(problem, optimum)
    pull = b.coef - model.shift_of_gradient(b.intercept)
    coef = solve_by_factor(hessian, support, factor, pull)
    coef = jnp.where(is_differentiable, coef, jnp.nan)
    return Params(
        coef, model.complete(coef, -b.intercept)[0] if problem.has_intercept else b.intercept
    )


def on_supports(
    action: Action, problem: Problem, optima: Optimum, arguments: Params, wanted: Array
) -> Params:
    """`action` for each λ. Those that are not `wanted` may be skipped."""
    n, p = len(problem.weights), problem.size
    sizes, count = working_set_sizes(problem), len(wanted)

    def one(lane: tuple[Optimum, Params, Array]) -> Params:
        optimum, argument, is_wanted = lane
        if len(sizes) == 1:
            return action(problem, optimum, argument)
        penalty = problem.penalty.times(optimum.lam)
        pressure = penalty.pressure(optimum.gradient, problem.noise).astype(jnp.float32)
        is_smooth = (penalty.l1 == 0) & (problem.kept | (penalty.l2 > 0))
        priority = problem.bundled(
            jnp.where(penalty.is_active(optimum.coef) | is_smooth, jnp.inf, pressure)
        )
        needed = count_each(priority > CANDIDATE_PRESSURE)[0] * optimum.converged
        rung = jnp.where(is_wanted, (jnp.array(sizes) < needed).sum(), -1)
        within = partial(_within, action, problem, optimum, argument, priority)
        return choose(rung, [partial(within, size) for size in sizes])

    together = count if len(sizes) == 1 and count * n * p <= MANY_ENTRIES else None
    return lax.map(one, (optima, arguments, wanted), batch_size=together)


def _within(
    action: Action, problem: Problem, optimum: Optimum, argument: Params, priority: Array, size: int
) -> Params:
    if size == len(priority):
        return action(problem, optimum, argument)
    problem, columns = problem.narrowed(priority, size)
    few = {name: getattr(optimum, name)[columns] for name in PER_COEFFICIENT}
    coef, intercept = action(
        problem,
        optimum._replace(**few),
        argument._replace(coef=argument.coef[columns]),
    )
    return Params(
        jnp.zeros_like(argument.coef).at[columns].set(coef, unique_indices=True), intercept
    )
