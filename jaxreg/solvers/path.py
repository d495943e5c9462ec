"""From a checked model to a certified path, in the user's units."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxreg.core.grid import default_grid
from jaxreg.core.hardware import tuning
from jaxreg.core.model import Model, Params
from jaxreg.core.precision import get_eps
from jaxreg.core.problem import Problem
from jaxreg.core.status import PENDING, Status
from jaxreg.core.units import Origin, results
from jaxreg.solvers import row_space
from jaxreg.solvers.certificate.bound import Certification
from jaxreg.solvers.control import entry_point, is_traced, when
from jaxreg.solvers.ladder import Method, build_ladder, window_width
from jaxreg.solvers.planning import Outlook
from jaxreg.solvers.records import Goal, Path, per_row
from jaxreg.solvers.rounds import Watch, solve_pending
from jaxreg.solvers.setup import Setup, blank_path, prepare, top_of_path, without_data
from jaxreg.solvers.spectral import solve_ridge

# Responses whose variances are within this factor of each other share one tolerance.
MAX_RESPONSE_RATIO = 10


class Grid(NamedTuple):
    """A request for the default λ values; see `default_grid`."""

    ratio: Array | None
    #: Whether the columns outnumber the rows that have weight.
    is_wide: Array
    #: Whether the grid's end follows the column scales. None is a static False.
    follows_scales: Array | None = None


class Request(NamedTuple):
    """The solver's options. Without a `grid`, `lams` are the caller's; with one, only a size."""

    lams: Array
    grid: Grid | None
    tol: Array
    max_iter: Array
    #: With a leading axis, of one row or of one per λ.
    init: Params | None
    #: `Status.INVALID_...` if checks under a trace found a wrong value, else 0.
    fault: Array
    #: If given, the solvers go on to this gap, though only `tol` has to be certified.
    solver_tol: Array | None = None


class Solution(NamedTuple):
    coef: Array
    intercept: Array
    lam: Array
    gap: Array
    converged: Array
    status: Array
    n_iter: Array
    deviance_explained: Array


class Solved(NamedTuple):
    """A solution, with what its derivatives need."""

    solution: Solution
    #: The intercepts in the solvers' units, which have digits that the user's may lack.
    level: Array
    setup: Setup


@entry_point
def solve_path(
    model: Model, origin: Origin, request: Request, *, is_ridge: bool, watch: Watch = None
) -> Solved:
    setup = prepare(model, origin, request.fault, len(request.lams), is_ridge)
    return Solved(*solve_prepared(setup, request, watch, is_ridge), without_data(setup))


def solve_prepared(
    setup: Setup, request: Request, watch: Watch = None, is_ridge: bool = False
) -> tuple[Solution, Array]:
    problem, rows = setup.problem, setup.rows
    ladder, width = build_ladder(problem), window_width(problem, len(request.lams))
    lams, goal, path, outlook = _begin(setup, request)

    def iterate(path: Path) -> Path:
        return solve_pending(problem, goal, path, outlook, ladder, width, watch)

    def retry_on_rows(rows: Problem, path: Path) -> Path:
        """The Gram matrix has half the digits, so the rows may do better."""
        exact = tuple(rung for rung in ladder if rung.method is Method.EXACT)[-1:]
        return solve_pending(
            rows, goal, _reopen(path), outlook, exact, min(width, tuning().width), watch
        )

    def complete(path: Path) -> Path:
        return when(_any_status(path.status, PENDING), iterate, path)

    if setup.spectrum is not None:
        path = complete(solve_ridge(problem, setup.spectrum, goal, path))
    elif is_ridge and request.init is None and row_space.suits(problem):
        path = complete(row_space.solve(problem, goal, path, watch))
    else:
        path = iterate(path)
    if rows is not None:
        path = when(_any_status(path.status, Status.STALLED), partial(retry_on_rows, rows), path)
    if watch is not None:
        watch(path.status)
    return finish(setup, lams, path, request.tol)


@entry_point
def find_lam_max(model: Model, origin: Origin, fault: Array) -> tuple[Array, Setup]:
    """`lam_max`, which is NaN if the setup's verdict reports a wrong value."""
    setup = prepare(model, origin, fault, count=0, is_ridge=False)
    return top_of_path(setup).lam, without_data(setup)


@jax.jit
def _begin(setup: Setup, request: Request) -> tuple[Array, Goal, Path, Outlook]:
    problem, top, lams = setup.problem, top_of_path(setup), request.lams
    if request.grid is not None:
        lams = default_grid(problem, top.lam, top.curvature, len(lams), *request.grid)

    # From lam_max up the answer is the same, and further up no rounding can let a column in.
    at_top = lams >= top.lam * (1 - 16 * get_eps(lams.dtype))
    above = jnp.where(top.lam > 0, 2 * top.lam, jnp.sign(lams))
    certification = Certification.from_units(setup.units, lams, request.tol)
    tol = request.tol if request.solver_tol is None else request.solver_tol
    if problem.copies > 1:
        tol = _tighten_for_responses(problem, tol, top.gradient)
    goal = Goal(jnp.where(at_top, above, lams), top.lam, tol, request.max_iter, certification)
    params, started = setup.top, at_top
    if request.init is not None:
        init = _as_start(setup, request.init)
        helps = ~at_top & _beats_null(setup, init, lams)
        params = per_row(helps, init, params)
        started = at_top | (helps & ((len(init.coef) > 1) | (lams == lams.max())))
    path = blank_path(setup, params, started, jnp.full(len(lams), setup.verdict))
    return lams, goal, path, Outlook.from_top(goal, setup.top, top.gradient)


def _tighten_for_responses(problem: Problem, tol: Array, null_gradient: Array) -> Array:
    """Return a `tol` that also resolves the smallest response, which adds little to the gap."""
    sizes = jnp.max(problem.layout.split(null_gradient) ** 2, axis=1)
    ratio = jnp.min(sizes, where=sizes > 0, initial=jnp.inf) / sizes.max()
    return jnp.fmin(tol, jnp.maximum(MAX_RESPONSE_RATIO * ratio * tol, get_eps(tol.dtype) ** 0.8))


def _as_start(setup: Setup, init: Params) -> Params:
    coef, intercept = jax.vmap(setup.units.to_solver)(init)
    return Params(setup.problem.penalty.clip(coef), intercept * setup.problem.has_intercept)


def _beats_null(setup: Setup, init: Params, lams: Array) -> Array:
    """Where a warm start is better than none. A wild one can flatten the logistic loss."""
    problem = setup.problem
    loss = jax.vmap(lambda params: problem.mean_loss(problem.eta(params)))(init)
    return loss + lams * jax.vmap(problem.penalty.value)(init.coef) < setup.null_loss


def _any_status(statuses: Array, status: int) -> Array:
    return ((statuses if is_traced(statuses) else jax.device_get(statuses)) == status).any()


@partial(jax.jit, donate_argnames="path")
def _reopen(path: Path) -> Path:
    return path._replace(status=jnp.where(path.status == Status.STALLED, PENDING, path.status))


@partial(jax.jit, donate_argnames="path")
def finish(setup: Setup, lams: Array, path: Path, tol: Array) -> tuple[Solution, Array]:
    blank = jnp.where(setup.verdict >= Status.INVALID_X, jnp.nan, 0)
    units = setup.units._replace(multiplier=setup.units.multiplier + blank)
    params = results(setup.problem, units, lams, path.params)
    explained = (setup.null_loss - path.loss) / setup.problem.gap_unit + blank
    # The solvers may have stopped short of a tolerance tighter than the caller's.
    converged = (path.status <= Status.STALLED) & (path.gap <= tol)
    status = jnp.where(converged, jnp.int32(Status.CONVERGED), path.status)
    report = path.gap + blank, converged, status, path.n_iter, explained
    return Solution(*params, lams, *report), path.params.intercept
