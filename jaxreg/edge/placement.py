"""Put the data on the device, shifted so that no digits are spent on a common level."""

import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxreg.core.design import Matrix, PaddedMatrix, SparseMatrix, design_of
from jaxreg.core.model import Model
from jaxreg.core.units import Origin
from jaxreg.edge.call import Call
from jaxreg.edge.entries import AnyArray, aligned_empty, exact_float
from jaxreg.edge.meshes import to_host
from jaxreg.edge.padding import extended, with_columns
from jaxreg.edge.transfer import goes_in_pieces, upload
from jaxreg.solvers.control import is_traced

# From this size, a copy is worth starting threads for.
PARALLEL_ENTRIES = 2**21
# A subtraction between arbitrary floats is exact about half the time, so this many decide.
SAMPLED_ROWS = 16


def place(call: Call, model: Model, shape: tuple[int, ...] | None = None) -> tuple[Model, Origin]:
    """Subtract the heaviest row, which the intercept absorbs, and blank the weightless rows.

    Unlike a mean, a row costs no pass to find and leaves constant columns exactly zero.
    A host X is padded to `shape`.
    """
    shape = shape or model.X.shape
    row, centre, dtype = model.weights.argmax(), model.fit_intercept, call.dtype
    postponed = is_traced(model.X, model.weights)
    counted: AnyArray = model.weights > 0
    pending, to_blank = None, None
    if postponed and (is_traced(counted) or not counted.all()):
        counted, to_blank = np.ones(len(counted), bool), counted
    is_container = isinstance(model.X, PaddedMatrix | SparseMatrix)
    if postponed and (is_container or model.X.dtype == dtype):
        X = jax.tree.map(jnp.asarray, call.cast(model.X))
        X_origin = pending = _row(X, row) * (_find_exact_on_device(X, model.weights) & centre)
    elif is_container:
        X, X_origin = _shift_container(call.cast(model.X), model.weights, counted, centre)
    else:
        columns = _find_shifted_columns(model.X, model.weights, dtype) & centre
        X, X_origin = _shift(model.X, row, counted, columns, dtype, shape)
        pending = jnp.zeros_like(X_origin) if postponed else None

    y: AnyArray = model.y
    offset: AnyArray = model.offset
    weights = model.weights
    if shape != model.X.shape:
        y, offset, weights, counted = extended((y, offset, weights, counted), shape[0])
        model = with_columns(model, shape[1])
    y_origin: AnyArray = np.zeros((), dtype)
    if model.loss.is_squared:
        if is_traced(offset):  # shift y before it is rounded to the offset's precision
            y, y_origin = _shift(y, row, counted, centre, dtype)
        y, more = _shift(y - offset, row, counted, centre, dtype)
        offset, y_origin = np.zeros(y.shape, dtype), y_origin + more
    elif not counted.all():
        xp: Any = jnp if is_traced(y, offset) else np
        y, offset = (
            xp.where(counted.reshape(-1, *[1] * (v.ndim - 1)), v, v[row]) for v in (y, offset)
        )
    y, offset, weights = jax.device_put((call.cast(y), call.cast(offset), weights))
    model = replace(model, X=X, y=y, offset=offset, weights=weights)
    return model, Origin(X_origin, y_origin, pending, to_blank)


def _find_shifted_columns(X: AnyArray, weights: AnyArray, dtype: np.dtype) -> AnyArray:
    """Return the columns in which the heaviest row can be subtracted from some others exactly.

    That holds for any column with a large common level. In the rest it would only round the data,
    and could make columns equal that are not.
    """
    if X.dtype != dtype:  # they are converted after the subtraction, which loses the least
        return np.True_
    if not isinstance(X, np.ndarray):
        return _find_exact_on_device(X, weights)
    with np.errstate(all="ignore"):  # NaN and inf are reported once the solver has seen them
        return _is_subtraction_exact(X[_sample_rows(weights)])


def _sample_rows(weights: AnyArray) -> AnyArray:
    """Return the heaviest row, and then evenly spaced ones, which it replaces if they are light."""
    heaviest = weights.argmax()
    rows = np.linspace(0, len(weights) - 1, SAMPLED_ROWS).astype(np.int32)
    rows = heaviest + (rows - heaviest) * (weights[rows] >= weights[heaviest] / 1000)
    return weights.__array_namespace__().append(heaviest, rows)


def _is_subtraction_exact(rows: AnyArray) -> AnyArray:
    difference = rows - rows[0]
    return ((difference + rows[0] == rows) & (rows - difference == rows[0])).all(axis=0)


@jax.jit
def _find_exact_on_device(X: Matrix, weights: Array) -> Array:
    return _is_subtraction_exact(jax.vmap(design_of(X).row)(_sample_rows(weights)))


def read_row(X: AnyArray, row: AnyArray) -> np.ndarray:
    return X[row] if isinstance(X, np.ndarray) else to_host(_row(X, row))


def read_columns(X: AnyArray, columns: np.ndarray) -> np.ndarray:
    """As a dense array on the host."""
    return X[:, columns] if isinstance(X, np.ndarray) else to_host(_columns(X, columns))


_columns = jax.jit(lambda X, columns: design_of(X).take(columns).block(jnp.int32(0), X.shape[0]))
_row = jax.jit(lambda X, row: design_of(X).row(row))


def _shift_container(
    X: PaddedMatrix | SparseMatrix, weights: AnyArray, counted: np.ndarray, centre: bool
) -> tuple[Matrix, AnyArray]:
    if isinstance(X, SparseMatrix):
        is_ready = counted.all() and X.lacks_full_columns()
        X = jax.device_put(X)
        if is_ready:  # which spares a copy
            return X, np.zeros(X.shape[1], X.dtype)
    values, origin = _shifted_values(X, weights, counted, centre)
    return replace(X, values=values), origin


@jax.jit
def _shifted_values(
    X: Matrix, weights: Array, counted: Array, centre: Array
) -> tuple[Array, Array]:
    row = _row(X, weights.argmax()) * (_find_exact_on_device(X, weights) & centre)
    shifted, origin = design_of(X).shifted(row, counted)
    return shifted.values, origin


def _shift(
    values: AnyArray,
    row: AnyArray,
    counted: AnyArray,
    centre: AnyArray,
    dtype: np.dtype,
    shape: tuple[int, ...] | None = None,
) -> tuple[Array, AnyArray]:
    """`values` less its `row`, and that row. The subtraction comes before any rounding."""
    if isinstance(values, Array):
        return _shift_on_device(values, None, row, counted, centre, dtype)
    if not is_traced(row):
        return _shift_on_host(values, row, counted, centre, dtype, shape or values.shape)
    rounded = values.astype(dtype)
    lost = None if values.dtype == dtype else (values - rounded).astype(dtype)
    return _shift_on_device(rounded, lost, row, counted, centre, dtype)


def _shift_on_host(
    X: np.ndarray,
    row: AnyArray,
    counted: np.ndarray,
    centre: AnyArray,
    dtype: np.dtype,
    shape: tuple[int, ...],
) -> tuple[Array, AnyArray]:
    exact = dtype if X.dtype == dtype else exact_float(X[row])
    origin = np.where(centre, np.asarray(X[row], exact), 0)
    if (X.dtype, X.shape) == (dtype, shape) and goes_in_pieces(X):  # the host needs no copy
        return _subtract(upload(X), origin, counted), origin
    whole = aligned_empty(shape, dtype)
    whole[len(X) :] = 0
    shifted = whole[tuple(map(slice, X.shape))]

    def fill(rows: slice) -> None:
        if X.ndim > 1:
            whole[rows, X.shape[1] :] = 0
        with np.errstate(all="ignore"):  # NaN and inf are reported once the solver has seen them
            np.subtract(X[rows], origin, out=shifted[rows], casting="unsafe")
            shifted[rows][~counted[rows]] *= 0

    if X.size < PARALLEL_ENTRIES:
        fill(slice(None))
    else:
        size = -(-len(X) // (os.process_cpu_count() or 1))
        with ThreadPoolExecutor() as pool:
            list(pool.map(fill, (slice(i, i + size) for i in range(0, len(X), size))))
    origin = origin.astype(dtype)
    return upload(whole), extended(origin, shape[1]) if X.ndim > 1 else origin


@partial(jax.jit, donate_argnames="X")
def _subtract(X: Array, origin: Array, counted: Array) -> Array:
    return design_of(X).shifted(origin, counted)[0]


def _first(values: Array, row: Array) -> Array:
    return values[row] if values.ndim == 1 else _row(values, row)


@partial(jax.jit, static_argnames="dtype")
def _shift_on_device(
    X: Array, lost: Array | None, row: Array, counted: Array, centre: AnyArray, dtype: np.dtype
) -> tuple[Array, Array]:
    """`lost` holds the digits that rounding took from X."""
    if jnp.issubdtype(X.dtype, np.integer) and X.dtype.itemsize > 2:
        X, lost = X - X % 2**16, (X % 2**16).astype(dtype)  # both parts convert exactly
    parts = [X.astype(dtype)] + ([] if lost is None else [lost])
    origins = [jnp.where(centre, _first(part, row), 0) for part in parts]
    origins = lax.stop_gradient(origins)  # the intercept absorbs any origin
    shifted = reduce(jnp.add, map(jnp.subtract, parts, origins, strict=True))
    return shifted * counted.reshape(-1, *[1] * (X.ndim - 1)), reduce(jnp.add, origins)
