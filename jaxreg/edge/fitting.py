"""The solvers' entry points."""

from typing import Unpack

import numpy as np

from jaxreg.core.status import Status
from jaxreg.derivatives import fits as derivatives
from jaxreg.edge.call import NON_NEGATIVE, NON_NEGATIVE_OR_INF, calling
from jaxreg.edge.containers import read_table
from jaxreg.edge.entries import AnyArray
from jaxreg.edge.inputs import read_inputs
from jaxreg.edge.meshes import on_any_mesh
from jaxreg.edge.options import (
    MODEL_DEFAULTS,
    Data,
    FitOptions,
    ModelOptions,
    as_flag,
    with_defaults,
)
from jaxreg.edge.padding import padded_shape
from jaxreg.edge.progress import tracking
from jaxreg.edge.result import Fit
from jaxreg.edge.solving import solve_constrained_task, solve_task
from jaxreg.edge.streaming import place_or_summarise
from jaxreg.edge.task import raise_if_invalid, read_grid, read_task
from jaxreg.solvers.control import is_traced
from jaxreg.solvers.path import find_lam_max

L1_RATIOS = {"l1": 1.0, "l2": 0.0}


@on_any_mesh
def fit(X: Data, y: Data, lam: Data, **options: Unpack[FitOptions]) -> Fit:
    """Minimise the objective at one `lam`.

    >>> result = fit([[-1.0], [1.0]], [0.0, 4.0], lam=0.5)
    >>> result.coef.round(3), round(float(result.intercept), 3)
    (array([1.5]), 2.0)
    """
    table = read_table(X)
    with calling(table.values, y, lam, options) as call:
        lams = call.scalar("lam", lam, NON_NEGATIVE, Status.INVALID_LAM)[None]
        task = read_task(call, table, y, lams, options)
        return task.report_single(solve_task(task))


@on_any_mesh
def fit_path(
    X: Data,
    y: Data,
    lams: Data = None,
    *,
    n_lams: int = 100,
    lam_min_ratio: Data = None,
    progress: bool = False,
    **options: Unpack[FitOptions],
) -> Fit:
    """Minimise the objective at every λ of a grid. Row i of the result answers `lams[i]`.

    The default grid has `n_lams` values, which fall geometrically from `lam_max` by
    `lam_min_ratio`: 0.01 if X has fewer rows than columns, else 0.0001. `progress` shows a bar.

    >>> path = fit_path([[-1.0], [1.0]], [0.0, 4.0], n_lams=3, lam_min_ratio=0.25)
    >>> path.lam.round(3), path.coef[:, 0].round(3)
    (array([2. , 1. , 0.5]), array([0. , 1. , 1.5]))
    """
    table = read_table(X)
    with calling(table.values, y, lams, lam_min_ratio, options) as call:
        task = read_task(
            call, table, y, read_grid(call, table, lams, n_lams, lam_min_ratio), options
        )
        show = as_flag("progress", progress) and not call.traced
        with tracking(len(task.request.lams), show) as tracker:
            solution = solve_task(task, tracker.watcher())
        return task.report(solution)


@on_any_mesh
def fit_constrained(
    X: Data, y: Data, radius: Data, *, norm: str = "l1", **options: Unpack[FitOptions]
) -> Fit:
    """Minimise the loss subject to ‖coef‖ ≤ `radius`, in the "l1" or the "l2" `norm`.

    The result's `lam` gives the same fit as a lasso or ridge penalty. It is 0 where the constraint
    is slack. `penalty_factor` and `standardize` weigh the norm as they do that penalty.

    >>> result = fit_constrained([[-1.0], [1.0]], [0.0, 4.0], radius=1.5)
    >>> result.coef.round(3), round(float(result.lam), 3)
    (array([1.5]), 0.5)
    """
    if not isinstance(norm, str) or norm not in L1_RATIOS:
        raise ValueError(f"norm must be 'l1' or 'l2', and static under jit, not {norm!r}.")
    if "l1_ratio" in options:
        raise TypeError("fit_constrained takes norm='l1' or norm='l2' in place of l1_ratio.")
    table = read_table(X)
    with calling(table.values, y, radius, options) as call:
        radius = call.scalar("radius", radius, NON_NEGATIVE_OR_INF, Status.INVALID_OPTION)
        options["l1_ratio"] = L1_RATIOS[norm]
        task = read_task(call, table, y, np.ones(1, call.dtype), options)
        if (bounds := task.model.bounds) is not None:
            message = "fit_constrained does not support a lower above 0 or an upper below 0."
            has_zero = (bounds.lower <= 0).all() & (bounds.upper >= 0).all()
            call.require(has_zero, Status.INVALID_OPTION, lambda: message)
            task = task._replace(request=task.request._replace(fault=call.fault))
        return task.report_single(solve_constrained_task(task, radius))


@on_any_mesh
def lam_max(X: Data, y: Data, **model: Unpack[ModelOptions]) -> AnyArray:
    """The smallest `lam` at which every penalised coefficient is 0. Infinite for ridge.

    >>> round(float(lam_max([[-1.0], [1.0]], [0.0, 4.0])), 3)
    2.0
    """
    options, table = with_defaults(model, MODEL_DEFAULTS), read_table(X)
    with calling(table.values, y, model) as call:
        given = read_inputs(call, table, y, options).model
        placed, origin = place_or_summarise(call, given, 1, padded_shape(given))
        value, setup = find_lam_max(placed, origin, call.fault)
        if not is_traced(setup.verdict):
            raise_if_invalid(call, table, int(setup.verdict))
        return call.deliver(derivatives.of_lam_max(value, setup, placed))
