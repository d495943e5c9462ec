"""The options that have a value for each column: penalty factors, groups and bounds."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxreg.core.model import Bounds
from jaxreg.core.penalties import Grouping
from jaxreg.core.status import Status
from jaxreg.edge.alignment import align_columns, align_outputs, as_text, get_index_names
from jaxreg.edge.call import NON_NEGATIVE_OR_INF, Call, Rule
from jaxreg.edge.containers import as_vector, read_array
from jaxreg.edge.entries import AnyArray, describe_place
from jaxreg.edge.frames import Table, column_labels, declared_order
from jaxreg.edge.labels import codes_of, distinct, shown
from jaxreg.edge.options import Data, ModelOptions, as_flag
from jaxreg.edge.targets import Target
from jaxreg.solvers.control import is_traced

WRONG = Status.INVALID_OPTION
LOWER = Rule("a number or -inf", lambda v: v < np.inf)
UPPER = Rule("a number or inf", lambda v: v > -np.inf)


class Columns(NamedTuple):
    factors: AnyArray | None
    groups: Grouping | None
    bounds: Bounds | None


def read_columns_options(
    call: Call, table: Table, target: Target, options: ModelOptions, is_ridge: bool
) -> Columns:
    outputs = target.y.shape[1:]
    p, width, ids = table.values.shape[1], math.prod(outputs), None
    if options["groups"] is None:
        factors = _read_factors(call, options["penalty_factor"], table)
    else:
        ids, factors = _read_groups(call, options["groups"], options["penalty_factor"], table)
    is_joint = as_flag("multi_task", options["multi_task"]) or ids is not None
    if ids is not None and not is_traced(ids) and ids.max() == p - 1:
        ids = None  # every column is alone
    has_groups = (ids is not None or (is_joint and width > 1)) and not is_ridge
    bounds = _read_bounds(call, options, table, target, factors)
    if has_groups and bounds is not None:
        raise ValueError("lower and upper are not supported together with groups or multi_task.")
    return Columns(factors, Grouping(ids, width) if has_groups else None, bounds)


def _read_factors(call: Call, given: Data, table: Table) -> AnyArray:
    if given is None:
        return None
    name = "penalty_factor"
    factors = as_vector(name, call.numbers(name, given), table.values.shape[1], "column")
    factors = align_columns(name, factors, given, table.names)
    call.require_each(name, factors, NON_NEGATIVE_OR_INF, WRONG, table.names, "column")
    return call.cast(factors)


def _read_groups(call: Call, given: Data, factors: Data, table: Table) -> tuple[AnyArray, AnyArray]:
    """Per column, its group's number and penalty factor. Groups are in their labels' order."""
    p, name = table.values.shape[1], "penalty_factor"
    labels = as_vector("groups", read_array("groups", given), p, "column")
    labels = align_columns("groups", labels, given, table.names)
    ids: AnyArray
    if is_traced(labels):
        call.require((labels == labels).all(), WRONG, str)
        groups, ids = None, jnp.unique(labels, return_inverse=True, size=p)[1]
    else:
        groups = distinct(labels, declared_order(given))
        ids = codes_of(labels, groups)
        if (ids < 0).any():
            place = describe_place((ids.argmin(),), table.names, "column")
            raise ValueError(f"groups has a missing value{place}. Give every column a label.")
    if factors is None:
        return ids.astype(np.int32), None

    keys = get_index_names(factors, None if groups is None else as_text(groups))
    if isinstance(factors, Mapping):
        keys, factors = tuple(map(str, factors)), list(factors.values())
    factors = call.numbers(name, factors).reshape(-1)
    if keys is not None:
        if groups is None:
            raise TypeError(f"To match {name} by label, close over groups instead of tracing it.")
        places = codes_of(np.array(as_text(groups)), as_text(keys))
        if missing := [groups[index] for index in np.flatnonzero(places < 0)]:
            raise ValueError(f"{name} lacks the groups {shown(missing)}.")
        factors = factors[places]
    call.require(
        ids.max() + 1 == len(factors),
        WRONG,
        lambda: (
            f"With groups, {name} needs one value per group, {ids.max() + 1}, not {len(factors)}."
        ),
    )
    call.require_each(name, factors, NON_NEGATIVE_OR_INF, WRONG, axis="position")
    factors = jnp.asarray(call.cast(factors)) if groups is None else call.cast(factors)
    return ids.astype(np.int32), factors[ids]


def _read_bounds(
    call: Call, options: ModelOptions, table: Table, target: Target, factors: AnyArray
) -> Bounds | None:
    if options["lower"] is None and options["upper"] is None:
        return None
    shape = table.values.shape[1], *target.y.shape[1:]

    def read(name: str, given: Data, default: float, rule: Rule) -> AnyArray:
        """With the columns last."""
        values = call.numbers(name, default if given is None else given)
        if values.shape not in ((), shape[:1], (shape[0], 1), shape):
            shapes = " or ".join(map(str, dict.fromkeys([shape[:1], shape])))
            raise ValueError(f"{name} must be one number or of shape {shapes}, not {values.shape}.")
        if values.ndim:
            values = align_outputs(name, values, column_labels(given), target.classes)
            values = align_columns(name, values, given, table.names).T
        values = values.reshape(shape[::-1]) if values.size == math.prod(shape) else values
        call.require_each(name, values, rule, WRONG, table.names, "column")
        return values + np.zeros(shape[::-1], call.dtype)

    lower = read("lower", options["lower"], -np.inf, LOWER)
    upper = read("upper", options["upper"], np.inf, UPPER)

    def require(holds: AnyArray, problem: str) -> None:
        def message() -> str:
            index = np.unravel_index(np.argmin(holds), holds.shape)
            place = describe_place(index[-1:], table.names, "column")
            return f"lower is {lower[index]:g} and upper is {upper[index]:g}{place}, {problem}."

        call.require(holds.all(), WRONG, message)

    require(lower <= upper, "but lower must not be above upper")
    has_zero = (lower <= 0) & (upper >= 0)
    if factors is not None:
        require(has_zero | (factors < np.inf), "but its penalty_factor of inf holds it at 0")
    if not is_traced(lower, upper) and np.isinf(lower).all() and np.isinf(upper).all():
        return None
    may_exclude_zero = is_traced(has_zero) or not has_zero.all()
    return Bounds(call.cast(lower.T), call.cast(upper.T), may_exclude_zero)
