"""Wide ridge for any loss. Its coefficients are a combination of rows, so n unknowns suffice."""

from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

from jaxreg.core.design import design_of
from jaxreg.core.model import Params
from jaxreg.core.penalties import Penalty
from jaxreg.core.precision import get_eps
from jaxreg.core.problem import Problem
from jaxreg.core.safe import reciprocal
from jaxreg.solvers.certificate.assessment import adopt
from jaxreg.solvers.ladder import MAX_MATRIX, build_ladder, shortened, window_width
from jaxreg.solvers.planning import Outlook
from jaxreg.solvers.records import Goal, Path, Trial, per_row
from jaxreg.solvers.rounds import Watch, solve_pending
from jaxreg.solvers.spectral import Spectrum, decompose
from jaxreg.solvers.steps import levelled


def suits(problem: Problem) -> bool:
    n, p = problem.design.shape
    is_plain = problem.penalty.is_plain and not problem.has_free_columns
    return is_plain and not problem.design.takes_views and n <= min(p / 2, MAX_MATRIX)


def solve(problem: Problem, goal: Goal, path: Path, watch: Watch) -> Path:
    """Fill in the pending λ. They are certified on the columns themselves."""
    spectrum = decompose(problem)
    reduced, start, outlook = _reduce(problem, spectrum, goal, path)
    # Whatever would need exact steps is left to the columns.
    ladder, width = shortened(build_ladder(reduced))[:1], window_width(reduced, len(goal.lams))
    inner_goal = goal._replace(tol=goal.tol / 2, certification=None)
    found = solve_pending(reduced, inner_goal, start, outlook, ladder, width, watch)
    return _expand(problem, spectrum, goal, path, found)


def _inverse_values(spectrum: Spectrum) -> Array:
    """Zero for the directions that are only rounding."""
    values = spectrum.values
    return reciprocal(values * (values > 4 * get_eps(values.dtype) * values[-1]))


@jax.jit
def _reduce(
    problem: Problem, spectrum: Spectrum, goal: Goal, path: Path
) -> tuple[Problem, Path, Outlook]:
    """The problem whose columns are the principal components, each of unit size."""
    l2 = _inverse_values(spectrum)
    components = spectrum.vectors * reciprocal(jnp.sqrt(problem.weights))[:, None]
    design, l2 = design_of(components).scaled(l2 > 0), problem.layout.repeated(l2)
    zero = jnp.zeros_like(l2)
    penalty = Penalty(jnp.where(l2 > 0, zero, 1), jnp.where(l2 > 0, l2, 1))
    reduced = replace(problem, design=design, penalty=penalty, noise=zero + problem.noise.min())
    top = Params(zero, path.params.intercept[0])
    params = path.params._replace(coef=jnp.tile(zero, (len(goal.lams), 1)))
    return reduced, path._replace(params=params), Outlook.from_top(goal, top, zero)


@partial(jax.jit, donate_argnames="path")
def _expand(problem: Problem, spectrum: Spectrum, goal: Goal, path: Path, found: Path) -> Path:
    many, layout = problem.for_lanes(len(goal.lams)), problem.layout
    to_rows = jnp.sqrt(problem.weights)[:, None] * spectrum.vectors * _inverse_values(spectrum)

    def trial(params: Params, n_iter: Array) -> Trial:
        rows = jnp.inner(layout.split(params.coef), to_rows)
        params = params._replace(coef=layout.rmatvec(many.design.scaled(spectrum.unit**2), rows))
        eta = many.eta(params)
        dual = levelled(problem, eta, problem.slope(eta))
        return Trial(params, eta, dual, n_iter, jnp.bool_(True), jnp.bool_(False))

    trials = jax.vmap(trial)(found.params, found.n_iter)
    # Only exact steps can tell an unpenalised optimum from a separation.
    dual = per_row(goal.lams > 0, trials.dual, trials.dual + jnp.nan)
    return adopt(problem, goal, path, trials._replace(dual=dual))
