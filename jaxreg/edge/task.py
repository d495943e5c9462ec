"""From a call's arguments to a checked task, and from the solver's answer to a `Fit`."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxreg.core.model import Model, Params
from jaxreg.core.status import Status
from jaxreg.edge.call import FINITE, NON_NEGATIVE, POSITIVE_FRACTION, Call
from jaxreg.edge.containers import read_array
from jaxreg.edge.entries import AnyArray
from jaxreg.edge.finite import check_finite
from jaxreg.edge.frames import Table
from jaxreg.edge.inputs import read_inputs, read_params
from jaxreg.edge.messages import warn_if_unconverged
from jaxreg.edge.options import DEFAULT_TOL, FIT_DEFAULTS, Data, FitOptions, as_count, with_defaults
from jaxreg.edge.record import record_model
from jaxreg.edge.result import Fit
from jaxreg.edge.transfer import download_coefficients
from jaxreg.solvers.control import frozen, is_traced
from jaxreg.solvers.path import Grid, Request, Solution

# Past these, a path is a mistake or its coefficients (8 GiB in float64) crowd out the data.
MAX_LAMS, MAX_COEFFICIENTS = 100_000, 2**30


class DefaultGrid(NamedTuple):
    size: int
    ratio: Data


class Task(NamedTuple):
    call: Call
    table: Table
    #: Not yet placed.
    model: Model
    request: Request
    classes: tuple[Any, ...] | None
    #: Whether the caller gave an `offset`.
    has_offset: bool

    @property
    def is_ridge(self) -> bool:
        return not is_traced(self.model.l1_ratio) and bool(self.model.l1_ratio == 0)

    def reweighted(self, factors: AnyArray) -> Task:
        weights = self.model.weights * factors
        return self._replace(
            model=replace(self.model, weights=self.call.cast(weights / weights.sum()))
        )

    def on_grid(self, lams: AnyArray) -> Task:
        """With these λ, and without a warm start, which may have seen other rows."""
        return self._replace(request=self.request._replace(lams=lams, grid=None, init=None))

    def report(self, solution: Solution) -> Fit:
        if self.call.on_host:
            solution = solution._replace(coef=download_coefficients(solution.coef))
        solution = self.call.deliver(solution)
        lam, status = frozen((solution.lam, solution.status))
        if not is_traced(lam, status):
            lam, status = jax.device_get((lam, status))
            raise_if_invalid(self.call, self.table, status[0])
            warn_if_unconverged(lam, status)
        record = record_model(self.call, self.model, self.has_offset, solution.lam.shape)
        return Fit(*solution, self.model.loss, self.table.names, self.classes, record)

    def report_single(self, solution: Solution) -> Fit:
        """The `Fit` of a solution for one λ, without the path's axis."""
        path = self.report(solution)
        return path[0] if self.call.on_host or self.call.traced else _get_first_row(path)


# Indexing device arrays eagerly costs several dispatches per leaf.
_get_first_row = jax.jit(lambda path: path[0])


def read_task(
    call: Call, table: Table, y: Data, asked: AnyArray | DefaultGrid, given: FitOptions
) -> Task:
    options = with_defaults(given, FIT_DEFAULTS)
    model, classes = inputs = read_inputs(call, table, y, options)
    lams: AnyArray = asked
    grid = None
    if isinstance(asked, DefaultGrid):
        if (ratio := asked.ratio) is not None:
            ratio = call.scalar("lam_min_ratio", ratio, POSITIVE_FRACTION, Status.INVALID_OPTION)
        lams = np.ones(asked.size, call.dtype)
        grid = Grid(ratio, is_wide=(model.weights > 0).sum() < model.X.shape[1])
    tol = DEFAULT_TOL[call.dtype.name] if options["tol"] is None else options["tol"]
    tol = call.scalar("tol", tol, NON_NEGATIVE, Status.INVALID_OPTION)
    max_iter: Any = np.int32(min(as_count("max_iter", options["max_iter"]), 2**30))
    if (init := options["init"]) is not None:
        init = read_params(call, "init", init, table, inputs, len(lams))
        for values in init:
            call.require_each("init", values, FINITE, Status.INVALID_OPTION, axis="position")
        if init.coef.shape == model.coef_shape:
            init = Params(init.coef[None], init.intercept[None])
    _check_size("n_lams" if grid else "lams", len(lams), math.prod(model.coef_shape))
    request = Request(lams, grid, tol, max_iter, init, call.fault)
    return Task(call, table, model, request, classes, has_offset=options["offset"] is not None)


def read_grid(
    call: Call, table: Table, lams: Data, n_lams: int, lam_min_ratio: Data
) -> AnyArray | DefaultGrid:
    if lams is None:
        _check_size("n_lams", as_count("n_lams", n_lams), table.values.shape[1])
        return DefaultGrid(n_lams, lam_min_ratio)
    if lam_min_ratio is not None:
        raise ValueError("lam_min_ratio shapes the default grid. Give it or lams, not both.")
    lams = read_array("lams", lams)
    if lams.ndim != 1 or not lams.size:
        raise ValueError(
            f"lams must be a non-empty list of values, but has shape {lams.shape}. "
            "For one value use fit; for a number of values use n_lams."
        )
    _check_size("lams", len(lams), table.values.shape[1])
    lams = call.numbers("lams", lams)
    call.require_each("lams", lams, NON_NEGATIVE, Status.INVALID_LAM, axis="position")
    return call.cast(lams)


def _check_size(name: str, count: int, p: int) -> None:
    if count > MAX_LAMS or count * p > MAX_COEFFICIENTS:
        raise ValueError(
            f"{name} asks for {count:,} fits of {p:,} coefficients, which is too large. A path "
            f"holds at most {MAX_LAMS:,} fits and {MAX_COEFFICIENTS:,} coefficients; use fewer λ."
        )


def raise_if_invalid(call: Call, table: Table, status: int) -> None:
    """X is searched for wrong values only after the solver's first pass has met one."""
    if status == Status.INVALID_X:
        check_finite(call, table)
        raise ValueError(f"X has values too large or too small for {call.dtype}. Rescale it.")
    if status == Status.INVALID_Y:
        raise ValueError(
            f"y has values too large or too small for {call.dtype}, or outside the loss's domain: "
            "the null model's loss is not finite. Rescale it, or check the loss."
        )
