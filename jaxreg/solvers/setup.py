"""What every λ shares: the scaled problem, and its optimum at the top of the path."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxreg.core.compress import compress
from jaxreg.core.design import Matrix
from jaxreg.core.grid import smallest_null_lam
from jaxreg.core.model import Model, Params
from jaxreg.core.moments import measure
from jaxreg.core.penalties import Penalty
from jaxreg.core.precision import get_eps
from jaxreg.core.problem import Problem
from jaxreg.core.scaling import scale
from jaxreg.core.status import PENDING, Status
from jaxreg.core.sums import count_each
from jaxreg.core.units import Origin, Units
from jaxreg.solvers.certificate.bound import Certification
from jaxreg.solvers.control import is_traced
from jaxreg.solvers.ladder import MAX_MATRIX, MAX_VIEW_MATRIX, build_ladder, shortened, window_width
from jaxreg.solvers.planning import Outlook
from jaxreg.solvers.records import Goal, Path
from jaxreg.solvers.rounds import solve_pending
from jaxreg.solvers.spectral import Spectrum, decompose
from jaxreg.solvers.steps import feasible_dual

# On a shortened ladder, up to this many free coefficients are fitted by exact steps.
MAX_EXACT_FREE = 256


class Setup(NamedTuple):
    problem: Problem
    units: Units
    null_loss: Array
    #: The optimum at any λ from lam_max up.
    top: Params
    #: The status of every λ if it is known before solving, else PENDING.
    verdict: Array
    #: The problem on the data's own rows, if `problem` is compressed.
    rows: Problem | None = None
    #: For squared-loss ridge, the decomposition that solves every λ.
    spectrum: Spectrum | None = None
    #: The certificate of `top` among the fits of the free columns alone, if it was asked for.
    top_gap: Array | None = None


class Top(NamedTuple):
    """The loss's derivatives at the top of the path, and the λ where it ends."""

    lam: Array
    gradient: Array
    curvature: Array


def is_tall(X: Matrix, fits: int) -> bool:
    """Whether so many least-squares fits are best solved from the Gram matrix."""
    # That costs about as much as p/20 passes over X. One fit makes ten, and each further λ one.
    # It must not be larger than a sparse X, unless it is small.
    n, p = X.shape
    return (
        n >= 2 * p
        and p <= min(MAX_MATRIX, 200 + 20 * fits)
        and p**2 <= max(X.size, MAX_VIEW_MATRIX**2)
    )


def prepare(
    model: Model,
    origin: Origin,
    fault: Array,
    count: int,
    is_ridge: bool,
    top_tol: Array | None = None,
) -> Setup:
    """Get ready for `count` λ at a time, or, if it is 0, only for `top_of_path`.

    `is_ridge` is a promise that `l1_ratio` is 0, which allows a faster method. With `top_tol`, a
    fit of the free columns is certified to it.
    """
    squared = model.loss.is_squared and count > 0
    if origin.pending is not None:
        model, origin = _finish_placing(origin, model, origin.counted)
    tall = squared and is_tall(model.X, count * model.layout.outputs)
    setup = _scaled(model, origin, fault, tall)
    # A jitted function copies whatever it returns, so the data is put back in outside it.
    if setup.problem.gram_error is None:
        setup = setup._replace(problem=with_data(setup.problem, model))
    elif setup.rows is not None:
        setup = setup._replace(rows=with_data(setup.rows, model))
    if setup.problem.has_free_columns:
        setup = _fit_free_columns(setup, max(count, 1), top_tol)
    has_spectrum = is_ridge and squared and setup.problem.penalty.is_plain
    if has_spectrum and min(setup.problem.design.shape) <= MAX_MATRIX:
        setup = setup._replace(spectrum=decompose(setup.problem))
    return setup


@jax.jit
def top_of_path(setup: Setup) -> Top:
    problem, top = setup.problem, setup.top
    eta = problem.eta(top) if problem.has_free_columns else problem.offset
    gradient = problem.gradient(feasible_dual(problem, top.coef, eta, problem.slope(eta)))
    valid = setup.verdict < Status.INVALID_X
    curvature = problem.mean(problem.curvature(eta)).mean() / problem.weights.sum()
    return Top(jnp.where(valid, smallest_null_lam(problem, gradient), jnp.nan), gradient, curvature)


def blank_path(setup: Setup, params: Params, started: Array, status: Array) -> Path:
    count = len(status)
    return Path(
        jax.tree.map(
            lambda rows, one: jnp.broadcast_to(rows, (count, *one.shape)), params, setup.top
        ),
        jnp.broadcast_to(started, count),
        jnp.full(count, jnp.inf, params.coef.dtype),
        jnp.full(count, jnp.inf, params.coef.dtype),
        jnp.full(count, setup.null_loss),
        status.astype(jnp.int32),
        jnp.zeros(count, jnp.int32),
    )


def without_data(setup: Setup) -> Setup:
    """What derivatives keep. They have X already, and must not hold a copy of it for each lane."""
    if setup.rows is None:
        return setup._replace(problem=with_data(setup.problem, None))
    return setup._replace(rows=None)


_finish_placing = jax.jit(Origin.apply)


@partial(jax.jit, static_argnames="tall")
def _scaled(model: Model, origin: Origin, fault: Array, tall: bool) -> Setup:
    moments = model.moments or measure(model, with_gram=tall)
    problem, units, null, out_of_range = scale(model, origin, moments)
    fault = jnp.where(fault > 0, fault, out_of_range)
    top = Params(problem.penalty.clip(jnp.zeros_like(problem.noise)), jnp.zeros_like(units.level))
    verdict = jnp.where(fault > 0, fault, PENDING).astype(jnp.int32)
    bare = with_data(problem, None)
    if moments.gram is None or moments.cross is None:
        return Setup(bare, units, null, top, verdict)
    compressed = compress(problem, moments.gram, moments.cross, moments.y_spread)
    return Setup(compressed, units, null, top, verdict, None if model.moments else bare)


def with_data(problem: Problem, model: Model | None) -> Problem:
    data: Any = (None, None) if model is None else (model.X, model.weights)
    design = replace(problem.design, matrix=data[0])
    return replace(problem, design=design, weights=data[1])


def _fit_free_columns(setup: Setup, count: int, tol: Array | None) -> Setup:
    """Fit the unpenalised columns alone, to all the digits that `lam_max` can use."""
    ladder = build_ladder(setup.problem)
    if is_staged := is_traced(setup):  # every rung is then compiled, and the path cannot share it
        ladder, count = shortened(ladder), 1
    penalty, goal, path, outlook = _begin_free(setup, count, MAX_EXACT_FREE if is_staged else -1)
    problem = replace(setup.problem, penalty=penalty)
    width = window_width(problem, count)
    if tol is not None:
        goal = goal._replace(certification=Certification.from_units(setup.units, goal.lams, tol))
    path = solve_pending(problem, goal, path, outlook, ladder, width)
    top, verdict = _end_free(path, setup.verdict)
    return setup._replace(top=top, verdict=verdict, top_gap=None if tol is None else path.gap)


@partial(jax.jit, static_argnames="count")
def _begin_free(setup: Setup, count: int, most_exact: int) -> tuple[Penalty, Goal, Path, Outlook]:
    zero = jnp.zeros_like(setup.top.coef)
    lams = jnp.ones(count, zero.dtype)
    tol = jnp.asarray(get_eps(zero.dtype) ** 0.8, zero.dtype)
    goal = Goal(lams, lams[0], tol, jnp.int32(100_000))
    # The path keeps the full path's shape, so that both share their compiled programs.
    status = jnp.where(jnp.arange(count) == 0, setup.verdict, Status.CONVERGED)
    path = blank_path(setup, setup.top, jnp.bool_(True), status)
    penalty, outlook = setup.problem.penalty, Outlook.from_top(goal, setup.top, zero)
    tactics = outlook.tactics._replace(exact=count_each(penalty.free)[0] <= most_exact)
    return penalty.prohibitive(), goal, path, outlook._replace(tactics=tactics)


@jax.jit
def _end_free(path: Path, verdict: Array) -> tuple[Params, Array]:
    # Columns that separate the classes without a penalty do so at every λ.
    verdict = jnp.where(path.status[0] == Status.SEPARATED, path.status[0], verdict)
    return Params(path.params.coef[0], path.params.intercept[0]), verdict
