"""Choose the solvers' units, and find the null model and the scales of error in them."""

from dataclasses import replace
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxreg.core import loops
from jaxreg.core.line_search import search_line
from jaxreg.core.model import Model, column_sd
from jaxreg.core.moments import Moments
from jaxreg.core.precision import get_eps
from jaxreg.core.problem import Problem
from jaxreg.core.safe import reciprocal
from jaxreg.core.status import Status
from jaxreg.core.sums import count_each
from jaxreg.core.units import Origin, Units

# A gradient of unit columns is trusted to this many roundings.
ROUNDINGS = 4
# The intercept's Newton steps are capped at this, since flat tails would throw it far away.
MAX_INTERCEPT_STEP = 1e3


class Scaled(NamedTuple):
    """The null model's intercept is 0 in these units."""

    problem: Problem
    units: Units
    null_loss: Array
    #: `Status.INVALID_...` where a column's or y's square is not finite, or underflows; else 0.
    fault: Array


def scale(model: Model, origin: Origin, moments: Moments) -> Scaled:
    """Centre and scale the columns, and for squared loss y too, which must hold the offset."""
    size, spread, loss = jnp.sqrt(moments.squares), moments.y_spread, model.loss
    underflowed = (size == 0) & (moments.X_mean != 0)
    X_in_range = count_each(~jnp.isfinite(size) | underflowed)[0] == 0
    removed = model.excluded | (size == 0)
    multiplier = jnp.where(removed, 0, reciprocal(size))
    y_size = spread if loss.is_squared else loss.y_size(model.y.T, model.weights)
    y_size = jnp.where(y_size == 0, 1, y_size)
    eta_size = y_size if loss.is_squared else jnp.ones_like(y_size)
    sd = jnp.ones_like(size)
    if model.standardize and model.fit_intercept:
        sd = size
    elif model.standardize and moments.variances is not None:
        sd = jnp.sqrt(moments.variances)
    elif model.standardize:
        sd = column_sd(model.X, model.weights, model.weights > 0)
    y_units = moments.y_mean, y_size, eta_size, jnp.zeros_like(moments.y_mean)
    units = Units(origin, moments.X_mean, multiplier, *y_units, sd, model.bounds)
    problem = units.express(model)
    if problem.has_intercept:
        units = units._replace(level=_best_intercept(problem))
        problem = replace(problem, offset=problem.null_eta(units.level))
    # Any positive weight holds a removed column at zero.
    l1, l2 = (jnp.where(problem.kept, w, 1) for w in (problem.penalty.l1, problem.penalty.l2))
    problem = replace(problem, penalty=replace(problem.penalty, l1=l1, l2=l2))

    null_loss = jnp.sign(spread) / 2 if loss.is_squared else problem.mean_loss(problem.offset)
    y_in_range = jnp.isfinite(y_size) & jnp.isfinite(null_loss)
    fault = jnp.where(X_in_range, jnp.where(y_in_range, 0, Status.INVALID_Y), Status.INVALID_X)
    return Scaled(_with_error_scales(problem, null_loss), units, null_loss, fault)


def gap_unit(problem: Problem, null_loss: Array) -> Array:
    """Where the null model is already perfect, gaps are absolute."""
    resolution = 100 * get_eps(null_loss.dtype)
    terms: Array | float = resolution
    if problem.loss.cancels:
        terms = jnp.abs(problem.total(problem.loss.value(problem.offset, problem.y)))
    return jnp.where(null_loss > resolution * terms, null_loss, 1)


def _with_error_scales(problem: Problem, null_loss: Array) -> Problem:
    unit, eta = gap_unit(problem, null_loss), problem.offset
    slopes, curvature = 2 * unit, problem.curvature(eta)  # mean squares
    if problem.loss.needs_damping:  # nothing is known of its scale
        slopes = problem.total(problem.slope(eta) ** 2 + (curvature * eta) ** 2)
        slopes = jnp.where(slopes > 0, slopes, 1)
    elif not problem.loss.is_squared:  # η's own rounding may move the slopes by more
        slopes = jnp.maximum(slopes, problem.total((curvature * (1 + jnp.abs(eta))) ** 2))
    return replace(problem, gap_unit=unit, noise=compute_gradient_error(problem, slopes))


def compute_gradient_error(problem: Problem, mean_square: Array) -> Array:
    """Return each coefficient's rounding error in a gradient, given the slopes' `mean_square`."""
    uncentred_size = 1 + jnp.abs(problem.design.centre * problem.design.multiplier)
    error = ROUNDINGS * get_eps(mean_square.dtype) * jnp.sqrt(mean_square) * uncentred_size
    return problem.layout.repeated(error)


class _Iterate(NamedTuple):
    intercept: Array
    move: Array
    taken: Array


def _best_intercept(problem: Problem) -> Array:
    start = problem.loss.guess_intercept(problem.y, problem.weights, problem.offset)
    resolution = get_eps(start.dtype) ** 0.5  # the error left is its square
    if problem.loss.needs_damping:  # η may be on any scale
        eta = problem.null_eta(start)
        reach = problem.mean_loss(eta) / problem.total(jnp.abs(problem.slope(eta)))
        resolution *= jnp.fmin(reach, 1)

    def newton(state: _Iterate) -> _Iterate:
        eta = problem.null_eta(state.intercept)
        slope = problem.slope(eta)
        limit = MAX_INTERCEPT_STEP * (1 + jnp.abs(state.intercept).max())
        step = jnp.nan_to_num(-problem.intercept_step(eta, problem.mean(slope)))
        size = jnp.abs(step).max()
        step, size = step * jnp.minimum(limit / size, 1), jnp.minimum(size, limit)
        # A step this small needs no search, which rounding would only prolong.
        small = size < resolution
        length, _ = search_line(problem, eta, slope, jnp.where(small, 0, step)[..., None])
        length = jnp.where(small, 1, length)
        return _Iterate(state.intercept + length * step, length * size, state.taken + 1)

    def moving(state: _Iterate) -> Array:
        return (state.move > resolution) & (state.taken < 100)

    state = _Iterate(start, jnp.array(jnp.inf, start.dtype), jnp.int32(0))
    return loops.while_loop(moving, newton, state).intercept
