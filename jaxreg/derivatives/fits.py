"""Each result of a fit, as a differentiable function of the model.

All of it is written in the units that the solver used, held fixed, which any units could be.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxreg.core.grid import default_grid, smallest_null_lam
from jaxreg.core.model import Model, Params, column_sd
from jaxreg.core.penalties import Bounded
from jaxreg.core.problem import Problem
from jaxreg.core.scaling import gap_unit
from jaxreg.core.status import PENDING
from jaxreg.core.sums import count_each
from jaxreg.core.units import results
from jaxreg.derivatives import support
from jaxreg.derivatives.polishing import polish
from jaxreg.derivatives.rules import as_formula, as_root
from jaxreg.derivatives.settling import Optimum
from jaxreg.solvers.path import Grid, Solution, Solved
from jaxreg.solvers.setup import Setup, with_data
from jaxreg.solvers.spectral import Spectrum


class _Results(NamedTuple):
    """The members of a solution that have derivatives."""

    coef: Array
    intercept: Array
    lam: Array
    deviance_explained: Array


class _Fits(NamedTuple):
    """What the solver found, in its units."""

    problem: Problem
    spectrum: Spectrum | None
    params: Params
    optima: Optimum


def of_path(solved: Solved, model: Model, lams: Array, grid: Grid | None) -> Solution:
    """`lams` are the caller's, unless there is a `grid`."""
    return _attach(_path, solved, (model, lams, grid))


def of_constrained(solved: Solved, model: Model, radius: Array) -> Solution:
    return _attach(_constrained, solved, (model, radius))


def of_lam_max(value: Array, setup: Setup, model: Model) -> Array:
    return as_formula(_lam_max, value, model, setup)


def _attach(formula: Any, solved: Solved, inputs: Any) -> Solution:
    values = _Results(*(getattr(solved.solution, name) for name in _Results._fields))
    return solved.solution._replace(**as_formula(formula, values, inputs, solved)._asdict())


@jax.jit
def _path(inputs: tuple[Model, Array, Grid | None], solved: Solved) -> _Results:
    model, lams, grid = inputs
    problem, setup = _express(model, solved.setup)
    is_top = jnp.zeros_like(lams, bool)
    if grid is not None:
        lams = _default_grid(problem, setup, len(lams), grid)
        lams += _singular_at_zero(model.l1_ratio)  # ridge has a grid of its own
        is_top = solved.solution.lam == solved.solution.lam[0]
    fits = _recall(solved._replace(setup=setup), is_top)
    return _results(problem, setup, lams, _optimum(problem, lams, fits))


@jax.jit
def _constrained(inputs: tuple[Model, Array], solved: Solved) -> _Results:
    (model, radius), lam = inputs, solved.solution.lam
    problem, setup = _express(model, solved.setup)
    fits = _recall(solved._replace(setup=setup), is_top=jnp.zeros_like(lam, bool))
    bound = jnp.where(lam[0] > 0, radius, 0)  # a slack radius may be infinite
    allowed = jnp.where(model.l1_ratio > 0, bound, bound**2 / 2) / setup.units.loss_size
    lam = as_root(_slack, _divide, lam, (problem, allowed), fits)
    found = _results(problem, setup, lam, _optimum(problem, lam, fits))
    return jax.tree.map(lambda result: result + _singular_at_zero(radius), found)


def _singular_at_zero(x: Array) -> Array:
    """0, with a derivative that is NaN at 0, where the conditions would give a wrong one."""
    return 0 * jnp.sqrt(jnp.minimum(x, 1))


def _slack(lam: Array, inputs: tuple[Problem, Array], fits: _Fits) -> Array:
    """Either the constraint holds with equality, or λ is 0."""
    problem, allowed = inputs
    used = problem.penalty.value(_optimum(problem, lam, fits).coef[0])
    return jnp.where(fits.optima.lam > 0, allowed - used, lam)


def _divide(jacobian: Any, b: Array, _: _Fits) -> Array:
    return jnp.where(b == 0, 0, b / jacobian(jnp.ones_like(b)))


@jax.jit
def _lam_max(model: Model, setup: Setup) -> Array:
    return _top(*_express(model, setup))[0]


def _express(model: Model, setup: Setup) -> tuple[Problem, Setup]:
    """The problem as a differentiable function of the model, and the solver's setup to match."""
    # Under `vmap`, a NaN in one lane must not reach the gradient of what all lanes share.
    units, (model, origin) = setup.units, setup.units.origin.apply(model)
    # Weightless rows are kept here, and may leave a sparse column less shifted than it was.
    units = units._replace(origin=origin, X_mean=units.X_mean + (units.origin.X - origin.X))
    units = jax.tree.map(_finite, units._replace(bounds=None))._replace(bounds=model.bounds)
    model = replace(
        model, y=_finite(model.y), weights=_finite(model.weights), offset=_finite(model.offset)
    )
    # Under ridge, a constant column gets a coefficient as soon as it varies.
    is_constant = (units.multiplier == 0) & ~model.excluded
    units = units._replace(multiplier=jnp.where(is_constant, 1, units.multiplier))
    sd = units.sd
    if model.standardize:
        sd = as_formula(lambda data, _: column_sd(*data), sd, (model.X, model.weights), None)
    problem = units._replace(sd=sd).express(model)
    problem = replace(problem, noise=setup.problem.noise, has_intercept=model.fit_intercept)

    solved = replace(setup.problem, penalty=problem.penalty)
    if solved.gram_error is None:
        solved = with_data(
            replace(solved, design=replace(solved.design, centre=units.X_mean)), model
        )
    return problem, setup._replace(problem=lax.stop_gradient(solved), units=units)


def _finite(values: Array) -> Array:
    return jnp.where(jnp.isfinite(values), values, 1)


def _recall(solved: Solved, is_top: Array) -> _Fits:
    solution, level, setup = solved
    coef = jax.vmap(setup.units.to_solver)(Params(solution.coef, solution.intercept)).coef
    params = Params(setup.problem.penalty.clip(jnp.nan_to_num(coef)), jnp.nan_to_num(level))
    optima = support.linearise(setup.problem, solution.lam, params, solution.converged, is_top)
    if setup.spectrum is None:
        params, optima = polish(setup.problem, optima, params)
    return _Fits(setup.problem, setup.spectrum, params, optima)


def _optimum(problem: Problem, lams: Array, fits: _Fits) -> Params:
    return _follow(
        problem, as_root(_stationarity, _solve, fits.params, (problem, lams), fits), fits
    )


def _follow(problem: Problem, params: Params, fits: _Fits) -> Params:
    """The same `params`, of which those at a bound move with it."""
    bounds, fixed, coef = problem.penalty, fits.problem.penalty, fits.params.coef
    if not (isinstance(bounds, Bounded) and isinstance(fixed, Bounded)):
        return params
    bound = jnp.where(
        coef <= fixed.lower, bounds.lower, jnp.where(coef >= fixed.upper, bounds.upper, coef)
    )
    return params._replace(coef=params.coef + (bound - coef))


def _stationarity(params: Params, inputs: tuple[Problem, Array], fits: _Fits) -> Params:
    """The objective's gradient, with the signs held fixed. It vanishes on the support."""
    problem, lams = inputs

    def at(params: Params, lam: Array, optimum: Optimum) -> Params:
        coef, intercept = params
        slope = problem.slope(problem.eta(Params(coef, intercept * problem.has_intercept)))
        gradient = problem.gradient(slope) + problem.penalty.times(lam).gradient(coef, optimum.sign)
        conditions = Params(gradient, problem.mean(slope) if problem.has_intercept else intercept)
        (n, p), is_single = problem.design.shape, lam.dtype == jnp.float32
        if p < n or not is_single or problem.layout.outputs > 1:
            return conditions
        # On more columns than rows, 1/λ² magnifies the rounding of coef in the derivative in λ.
        # Dividing by λ makes that derivative a combination of rows, which is not magnified.
        is_flat = (count_each(optimum.coef != 0)[0] >= count_each(problem.weights > 0)[0]) & (
            lam > 0
        )
        scale = jnp.where(is_flat, optimum.lam, 1) / jnp.where(is_flat, lam, 1)
        return jax.tree.map(lambda condition: scale * condition, conditions)

    return jax.vmap(at)(_follow(problem, params, fits), lams, fits.optima)


def _solve(_: Any, b: Params, fits: _Fits) -> Params:
    return support.solve(fits.problem, fits.spectrum, fits.optima, b)


def _results(problem: Problem, setup: Setup, lams: Array, params: Params) -> _Results:
    null_loss = problem.mean_loss(_null_eta(problem, setup))
    loss = jax.vmap(lambda params: problem.mean_loss(problem.eta(params)))(params)
    explained = (null_loss - loss) / gap_unit(problem, null_loss)
    lams = lams * jnp.ones_like(loss)  # so that its derivative is on X's mesh, as its value is
    return _Results(*results(problem, setup.units, lams, params), lams, explained)


def _null_eta(problem: Problem, setup: Setup) -> Array:
    def mean_slope(intercept: Array, problem: Problem, _: Problem) -> Array:
        return problem.mean(problem.slope(problem.null_eta(intercept)))

    def solve(_: Any, b: Array, fixed: Problem) -> Array:
        return b if fixed.loss.is_squared else fixed.intercept_step(fixed.offset, b)

    intercept = jnp.zeros_like(setup.units.level)
    if problem.has_intercept:
        intercept = as_root(mean_slope, solve, intercept, problem, setup.problem)
    return problem.null_eta(intercept)


def _top(problem: Problem, setup: Setup) -> tuple[Array, Array]:
    """`lam_max`, and η there."""
    if problem.has_free_columns:
        held = replace(problem, penalty=problem.penalty.prohibitive())
        params, one = jax.tree.map(
            lambda leaf: leaf[None], (setup.top, jnp.ones_like(setup.null_loss))
        )
        frozen = replace(setup.problem, penalty=held.penalty)
        optima = support.linearise(frozen, one, params, setup.verdict[None] == PENDING, one < 0)
        coef, intercept = _optimum(held, one, _Fits(frozen, None, params, optima))
        eta = problem.eta(Params(coef[0], intercept[0]))
    else:
        eta = _null_eta(problem, setup)
    return smallest_null_lam(problem, problem.gradient(problem.slope(eta))), eta


def _default_grid(problem: Problem, setup: Setup, size: int, grid: Grid) -> Array:
    lam_max, eta = _top(problem, setup)
    # The columns have unit size, but only until X or the weights change.
    design = problem.design.centred(problem.weights) if problem.has_intercept else problem.design
    squares = problem.layout.repeated(design.squared_norms(problem.weights))
    curvature = problem.mean(problem.curvature(eta)).mean() * squares
    return default_grid(
        replace(problem, design=setup.problem.design), lam_max, curvature, size, *grid
    )
