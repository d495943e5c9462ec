"""Run the solver on a checked task."""

from collections.abc import Callable
from dataclasses import replace

import jax
import numpy as np

from jaxreg.core.model import Model, Params
from jaxreg.core.precision import has_native_float64
from jaxreg.core.status import Status
from jaxreg.core.units import Origin
from jaxreg.derivatives import fits as derivatives
from jaxreg.edge.entries import AnyArray
from jaxreg.edge.meshes import to_host
from jaxreg.edge.padding import extended, padded_shape
from jaxreg.edge.placement import place
from jaxreg.edge.streaming import Summary, may_copy, place_or_summarise
from jaxreg.edge.task import Task
from jaxreg.edge.transfer import upload_for_reuse
from jaxreg.solvers.constrained import solve_constrained
from jaxreg.solvers.control import arithmetic, is_traced
from jaxreg.solvers.path import Request, Solution, solve_path, solve_prepared
from jaxreg.solvers.rounding import round_to_float32
from jaxreg.solvers.rounds import Watch
from jaxreg.solvers.setup import prepare


def solve_task(task: Task, watch: Watch = None, summary: Summary | None = None) -> Solution:
    """A `summary` of the rows spares reading them, unless its Gram matrix lacks the digits."""
    call, watch = task.call, None if task.call.traced else watch

    def solve(model: Model, origin: Origin, request: Request) -> Solution:
        found = solve_path(model, origin, request, is_ridge=task.is_ridge, watch=watch)
        return derivatives.of_path(found, model, request.lams, request.grid)

    if call.traced or call.dtype != np.float32 or not has_native_float64():
        return _place_and_solve(task, solve, summary, may_retry=True)
    solution = _place_and_solve(task, solve, summary, may_retry=False)
    return _finish_in_float64(task, solution, watch) if _has_stalled(solution) else solution


def _place_and_solve(
    task: Task, solve: Callable[..., Solution], summary: Summary | None, may_retry: bool
) -> Solution:
    call, (request, shape) = task.call, _pad_request(task)
    if summary is None:
        model, origin = place_or_summarise(call, task.model, len(request.lams), shape)
    else:
        model, origin = summary.stand_in(call, task.model)
    solution = solve(model, origin, request)
    may_retry = may_retry and model.moments is not None and may_copy(task.model.X)
    if may_retry and _has_stalled(solution):
        solution = solve(*place(call, task.model, shape), request)
    return _trim_padding(task, solution)


def _has_stalled(solution: Solution) -> bool:
    return Status.STALLED in to_host(solution.status)


def _finish_in_float64(task: Task, start: Solution, watch: Watch) -> Solution:
    """Solve again from a float32 solution that rounding kept from its certificate."""
    call = replace(task.call, dtype=np.dtype(np.float64))

    def solve(model: Model, origin: Origin, request: Request) -> Solution:
        setup = prepare(model, origin, request.fault, len(request.lams), task.is_ridge)
        # Half of the tolerance is left for rounding the result.
        solution, _ = solve_prepared(
            setup, request._replace(tol=request.tol / 2), watch, task.is_ridge
        )
        return round_to_float32(setup, solution, request.tol)

    def widen(leaf: AnyArray) -> AnyArray:
        return call.cast(to_host(leaf)) if leaf.dtype == np.float32 else leaf

    with arithmetic(call.dtype, traced=False):
        init = Params(start.coef, start.intercept)
        request = task.request._replace(lams=start.lam, grid=None, init=init)
        model, request = jax.tree.map(widen, (replace(task.model, X=None), request))
        model = replace(model, X=task.model.X, weights=model.weights / model.weights.sum())
        task = task._replace(call=call, model=model, request=request)
        solution = _place_and_solve(task, solve, None, may_retry=True)
        return solution._replace(n_iter=solution.n_iter + start.n_iter)


def solve_constrained_task(task: Task, radius: AnyArray) -> Solution:
    request, shape = _pad_request(task)
    model, origin = place_or_summarise(task.call, task.model, 1, shape)
    solved = solve_constrained(model, origin, request, radius, is_ridge=task.is_ridge)
    return _trim_padding(task, derivatives.of_constrained(solved, model, radius))


def upload_data(task: Task) -> Task:
    """Return the task with a large X on the accelerator, for many fits that all read it."""
    X = upload_for_reuse(task.model.X, task.call.dtype)
    return task._replace(model=replace(task.model, X=X))


def _pad_request(task: Task) -> tuple[Request, tuple[int, int]]:
    """Return the request for a padded X, and that X's shape."""
    init, shape = task.request.init, padded_shape(task.model)
    if init is not None:
        init = init._replace(coef=extended(init.coef, shape[1], axis=1))
    return task.request._replace(init=init), shape


def _trim_padding(task: Task, solution: Solution) -> Solution:
    coef: AnyArray = solution.coef
    if coef.shape[1] > (p := task.model.X.shape[1]):  # slicing on the device would compile
        coef = (coef if is_traced(coef) else np.asarray(coef))[:, :p]
    return solution._replace(coef=coef)
