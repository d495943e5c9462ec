"""Data frames and series from any library, through narwhals."""

from collections import defaultdict
from typing import Any, NamedTuple

import narwhals as nw
import numpy as np
lazy from scipy.sparse import csc_array  # type: ignore[import-untyped]

from jaxreg.edge.alignment import find_positions, format_names, get_index
from jaxreg.edge.entries import AnyArray, Names, as_numbers, exact_float, is_missing
from jaxreg.edge.options import Data

# Above this fraction of stored entries, a dense matrix is smaller and faster than a sparse one.
MAX_DENSITY = 0.5


class Table(NamedTuple):
    values: AnyArray
    names: Names
    #: The row labels, if X was a pandas frame.
    row_index: Any = None


def from_native(name: str, value: Data) -> Any:
    """A narwhals frame or series if `value` is one, and otherwise `value`."""
    if isinstance(value, np.ndarray | float | int):  # asking would cost more than a small check
        return value
    try:
        return nw.from_native(value, eager_only=True, allow_series=True, pass_through=True)
    except nw.exceptions.DuplicateError as error:
        raise ValueError(f"{name} has repeated column names; rename them. {error}") from None


def read_frame(frame: nw.DataFrame[Any], expected: Names, keep_sparse: bool) -> Table:
    """Its values are a NumPy array, or a SciPy one if most entries are in sparse columns."""
    names, row_index = format_names(frame.columns), get_index(frame.to_native())
    if expected is not None and expected != names:
        frame, names = frame[:, find_positions("X", names, expected)], expected
    dtypes = getattr(frame.to_native(), "dtypes", None)
    dtypes = frame.schema.dtypes() if dtypes is None else list(dtypes)
    values = _read_sparse(frame, dtypes) if keep_sparse else None
    return Table(_read_dense(frame, dtypes) if values is None else values, names, row_index)


def _read_dense(frame: nw.DataFrame[Any], dtypes: list[Any]) -> np.ndarray:
    # Reading a column costs far more than a short one's values, so all of a type go together.
    by_type = defaultdict(list)
    for position, kind in enumerate(dtypes):
        by_type[kind].append(position)
    if len(by_type) == 1:
        values = _read_alike(frame)
        is_float = frame[:, 0].dtype.is_float()
        return values if is_float else values.astype(exact_float(values[0]))
    parts = [_read_alike(frame[:, places]) for places in by_type.values()]
    values = np.empty(frame.shape, np.result_type(*(exact_float(part[0]) for part in parts)), "F")
    for places, part in zip(by_type.values(), parts, strict=True):
        values[:, places] = part
    return values


def _read_sparse(frame: nw.DataFrame[Any], dtypes: list[Any]) -> Any:
    """A CSC array from pandas' sparse columns and any dense ones, or None if dense is better."""
    if not (sparse_dtypes := set(filter(_has_implicit_zeros, set(dtypes)))):
        return None
    columns = {
        position: series.array
        for position, (_, series) in enumerate(frame.to_native().items())
        if dtypes[position] in sparse_dtypes
    }
    dense_positions = [position for position in range(len(dtypes)) if position not in columns]
    entry_count = sum(array.npoints for array in columns.values())
    if entry_count + len(frame) * len(dense_positions) > MAX_DENSITY * len(frame) * len(dtypes):
        return None
    entries = {
        position: (array.nonzero()[0], array.sp_values[array.sp_values != 0])
        for position, array in columns.items()
    }
    if dense_positions:
        dense = _read_dense(frame[:, dense_positions], [dtypes[j] for j in dense_positions])
        if dense.itemsize > 8:  # a sparse matrix would round nanosecond timestamps
            return None
        for position, column in zip(dense_positions, dense.T, strict=True):
            entries[position] = np.flatnonzero(column), column[column != 0]
    rows, values = zip(*(entries[position] for position in range(len(dtypes))), strict=True)
    dtype = np.float32 if all(column.dtype == np.float32 for column in values) else np.float64
    starts = np.cumulative_sum([len(column) for column in rows], include_initial=True)
    return csc_array((np.concat(values, dtype=dtype), np.concat(rows), starts), frame.shape)


def _has_implicit_zeros(dtype: Any) -> bool:
    """Whether `dtype` is a pandas `SparseDtype` of numbers whose fill value is 0."""
    fill_value = getattr(dtype, "fill_value", None)
    return not is_missing(fill_value) and dtype.kind in "biuf" and fill_value == 0


def _read_alike(frame: nw.DataFrame[Any]) -> np.ndarray:
    """Columns of one type."""
    kind = frame[:, 0].dtype
    is_plain = kind.is_float() or kind.is_integer() or kind == nw.Boolean
    is_plain &= kind not in (nw.Int128, nw.UInt128)
    if is_plain and (values := frame.to_numpy()).dtype.kind in "biuf":
        return values
    columns = [_read_column(series) for series in frame.iter_columns()]
    return np.array(columns, np.result_type(*{exact_float(column[0]) for column in columns})).T


def _read_column(series: nw.Series[Any]) -> np.ndarray:
    name = f"X's column {series.name!r}"
    if series.dtype.is_nested():
        raise ValueError(f"{name} has several values in each row. Give each its own column.")
    values: np.ndarray = as_numbers(name, read_series(series))
    if series.dtype in (nw.Categorical, nw.Enum):
        raise ValueError(
            f"{name} is categorical. Encode it as dummy columns, or cast it to numbers."
        )
    return values


def declared_order(labels: Data) -> list[Any] | None:
    """The categories of ordered categorical labels."""
    series = from_native("y", labels)
    if isinstance(series, nw.DataFrame) and series.shape[1] == 1:
        series = next(series.iter_columns())
    if isinstance(series, nw.Series) and isinstance(series.dtype, nw.Enum):
        return list(series.dtype.categories)
    return list(labels.categories) if getattr(labels, "ordered", False) is True else None


def column_labels(value: Data) -> tuple[Any, ...] | None:
    if not isinstance(frame := from_native("y", value), nw.DataFrame):
        return None
    return tuple(v if isinstance(v, int | float) else str(v) for v in frame.columns)


def read_series(series: nw.Series[Any]) -> np.ndarray:
    dtype = series.dtype
    lacks_numpy_dtype = dtype in (nw.Int128, nw.UInt128) or getattr(dtype, "time_zone", None)
    if not (series.null_count() or lacks_numpy_dtype):
        values = series.to_numpy()
        return values.astype(bool) if dtype == nw.Boolean else values
    values = np.array(series.to_list(), object)
    values[series.is_null().to_numpy()] = None
    return values
