"""Check the data and the model options, and make a `Model` of them."""

from typing import Any, NamedTuple

import numpy as np

from jaxreg.core.model import Model, Params
from jaxreg.core.status import Status
from jaxreg.edge.alignment import Outputs, align_columns, align_outputs, check_row_labels
from jaxreg.edge.call import FINITE, FRACTION, NON_NEGATIVE, Call
from jaxreg.edge.columns import read_columns_options
from jaxreg.edge.containers import as_vector
from jaxreg.edge.entries import MAX_LENGTH, AnyArray
from jaxreg.edge.frames import Table, column_labels
from jaxreg.edge.options import Data, ModelOptions, as_flag, as_loss
from jaxreg.edge.targets import read_target
from jaxreg.solvers.control import is_traced


class Inputs(NamedTuple):
    #: Its X is still as the caller gave it and unchecked, and y and offset are not yet rounded.
    model: Model
    classes: Outputs


def read_inputs(
    call: Call, table: Table, y: Data, options: ModelOptions, point: Any = None
) -> Inputs:
    """`point` is the parameters at which a building block is evaluated."""
    n, p = table.values.shape
    if not (0 < n <= MAX_LENGTH and 0 < p <= MAX_LENGTH):
        raise ValueError(
            f"X has {n or 'no'} rows and {p or 'no'} columns. It needs 1 to {MAX_LENGTH:,} of each."
        )
    check_row_labels(
        table.row_index, y=y, sample_weight=options["sample_weight"], offset=options["offset"]
    )
    loss = as_loss(options["loss"])
    weights = _read_weights(call, options["sample_weight"], n)

    y, classes = target = read_target(call, y, loss, weights, options["classes"], point)
    l1_ratio = call.scalar("l1_ratio", options["l1_ratio"], FRACTION, Status.INVALID_OPTION)
    is_ridge = not is_traced(l1_ratio) and bool(l1_ratio == 0)
    columns = read_columns_options(call, table, target, options, is_ridge)

    model = Model(
        table.values,
        y,
        call.cast(weights),
        read_offset(call, options["offset"], y.shape, classes),
        l1_ratio,
        columns.factors,
        loss,
        as_flag("fit_intercept", options["fit_intercept"]),
        as_flag("standardize", options["standardize"]),
        columns.groups,
        columns.bounds,
    )
    return Inputs(model, classes)


def read_offset(call: Call, given: Data, shape: tuple[int, ...], outputs: Outputs) -> AnyArray:
    """Of the `shape` of η. One value per row serves every output, and a scalar every row."""
    zeros = np.zeros(shape, call.dtype)
    if given is None:
        return zeros
    offset = call.numbers("offset", given)
    if not offset.ndim:
        offset = offset + zeros
    if offset.shape != shape:
        if offset.ndim == len(shape) == 2 and offset.shape[1] > 1:
            raise ValueError(f"offset must have shape {shape} or {shape[:1]}, not {offset.shape}.")
        offset = as_vector("offset", offset, shape[0])
    call.require_each("offset", offset, FINITE, Status.INVALID_OFFSET)
    if offset.shape != shape:
        return offset[:, None] + zeros
    return align_outputs("offset", offset, column_labels(given), outputs)


def _read_weights(call: Call, weights: Data, n: int) -> AnyArray:
    if weights is None:
        return np.full(n, 1 / n)
    name, status = "sample_weight", Status.INVALID_SAMPLE_WEIGHT
    weights = call.numbers(name, weights)
    weights = as_vector(name, weights if weights.ndim else weights.repeat(n), n)
    call.require_each(name, weights, NON_NEGATIVE, status)
    call.require(weights.max() > 0, status, lambda: f"{name} is all zeros; some row needs weight.")
    weights = weights / weights.max()  # so that the sum cannot overflow
    return weights / weights.sum()


def read_params(
    call: Call, name: str, params: Any, table: Table, inputs: Inputs, rows: int | None = None
) -> Params:
    """Anything with `coef` and `intercept`: one model, or, if `rows` is given, that many."""
    if not (hasattr(params, "coef") and hasattr(params, "intercept")):
        raise TypeError(
            f"{name} must be a Params(coef, intercept) or a Fit, not {type(params).__name__}."
        )
    coef = call.numbers(f"{name}.coef", params.coef)
    intercept = call.numbers(f"{name}.intercept", params.intercept)
    one = inputs.model.coef_shape
    shapes = [(one, one[1:])] + ([((rows, *one), (rows, *one[1:]))] if rows else [])
    if (coef.shape, intercept.shape) not in shapes:
        expected = " or ".join(f"{first} and {second}" for first, second in shapes)
        raise ValueError(
            f"{name}'s coef and intercept must have shapes {expected}, "
            f"not {coef.shape} and {intercept.shape}."
        )
    names = getattr(params, "feature_names", None)
    coef = align_columns(name, coef, params.coef, table.names, -len(one), names)
    if one[1:]:
        outputs = getattr(params, "classes", None) or column_labels(params.coef), inputs.classes
        coef, intercept = (align_outputs(name, part, *outputs) for part in (coef, intercept))
    return Params(call.cast(coef), call.cast(intercept))
