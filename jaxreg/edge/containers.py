"""From whatever users hold to plain arrays."""

import jax
import narwhals as nw
import numpy as np
from jax import Array

from jaxreg.core.design import PaddedMatrix
from jaxreg.edge.entries import AnyArray, Names, as_numbers
from jaxreg.edge.frames import Table, from_native, read_frame, read_series
from jaxreg.edge.meshes import replicated
from jaxreg.edge.options import Data
from jaxreg.edge.sparse import as_sparse, is_sparse
from jaxreg.solvers.control import is_traced


def read_table(X: Data, expected: Names = None, keep_sparse: bool = True) -> Table:
    """A matrix of numbers, with NaN for missing values. A frame is matched to `expected` by name.

    X may be a `Table`, which keeps its labels. Without `keep_sparse`, a sparse frame is made dense.
    """
    if isinstance(X, Table):
        return X._replace(values=read_table(X.values).values)
    if is_sparse(X):
        return Table(as_sparse(X), None)
    if isinstance(X, PaddedMatrix):
        return Table(X, None)
    frame = from_native("X", X)
    if isinstance(frame, nw.DataFrame) and all(frame.shape):
        table = read_frame(frame, expected, keep_sparse)
        return read_table(table) if is_sparse(table.values) else table
    values = X if isinstance(X, Array) else as_numbers("X", read_array("X", X))
    if values.ndim != 2:
        raise ValueError(
            f"X must have shape (rows, columns), not {values.shape}. "
            "Use X.reshape(-1, 1) for one column, or X.reshape(1, -1) for one row."
        )
    return Table(as_numbers("X", values), None)


def read_array(name: str, value: Data) -> AnyArray:
    """A tracer, or else a NumPy array of any type, with NaN or None for missing values."""
    if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
        missing = np.array(np.nan if value.dtype.kind in "biuf" else None)
        return np.where(np.ma.getmaskarray(value), missing, value.data)
    if isinstance(value, list | tuple) and is_traced(value):
        return jax.numpy.asarray(value)
    if isinstance(value, jax.core.Tracer):
        return value
    if isinstance(value, Array) and not value.is_fully_addressable:
        value = replicated(value)
    native = from_native(name, value)
    if isinstance(native, nw.DataFrame) and native.shape[1] == 1:
        return read_series(next(native.iter_columns()))[:, None]
    if isinstance(native, nw.Series):
        return read_series(native)
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise ValueError(f"{name} has rows of different lengths.") from error
    if array.dtype.kind == "U":  # NumPy would turn the numbers and NaN among words into text
        return np.array(value, object)
    if array.dtype == object and array.ndim == 0 and not hasattr(value, "__float__"):
        raise TypeError(
            f"{name} must be a dense array, a list or a number, not {type(value).__name__}."
        )
    return array


def as_vector(name: str, values: AnyArray, length: int, axis: str = "row") -> AnyArray:
    if values.shape not in ((length,), (length, 1)):
        raise ValueError(
            f"{name} must have one value per {axis} of X, shape ({length},), not {values.shape}."
        )
    return values.reshape(length)
