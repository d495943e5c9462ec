"""The entries of an array: which are numbers, which are missing, and how to point at one."""

import math
from typing import Any

import jax
import numpy as np

#: A NumPy or JAX array. The edge's rules are written once, for both.
AnyArray = Any
Names = tuple[str, ...] | None

ALIGNMENT = 64
# Rows, columns and a sparse matrix's entries are indexed in 32 bits.
MAX_LENGTH = 2**31 - 1


def aligned_empty(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """An array that JAX's CPU backend adopts as it is. Any other it copies, slowly."""
    buffer = np.empty(math.prod(shape) * np.dtype(dtype).itemsize + ALIGNMENT, np.uint8)
    start = -buffer.ctypes.data % ALIGNMENT
    return buffer[start : start - ALIGNMENT].view(dtype).reshape(shape)


def as_writable(values: AnyArray) -> AnyArray:
    """A writable NumPy array, or a NumPy scalar. NumPy's view of a JAX array is read-only."""
    values = np.asarray(values)
    return (values if values.flags.writeable else values.copy())[()]


def exact_float(values: AnyArray) -> type[np.floating[Any]]:
    """Float64, unless these host values have more digits, as nanosecond timestamps do."""
    is_long = values.dtype.itemsize > 8 or (values.dtype.kind in "iu" and abs(values).max() > 2**53)
    return np.longdouble if is_long else np.float64


def as_numbers(name: str, values: AnyArray) -> AnyArray:
    """`values` with a real numeric type. Text is refused, even if it looks like numbers."""
    if values.dtype.kind in "biuf" or jax.numpy.issubdtype(values.dtype, np.floating):
        return values
    if values.dtype.kind in "cmMV":
        raise ValueError(f"{name} has type {values.dtype}. Convert it to plain real numbers.")
    missing = np.reshape([is_missing(value) for value in values.flat], values.shape)
    strays = [
        i for i, value in enumerate(values.flat) if not (missing.flat[i] or _is_number(value))
    ]
    if strays:
        # One word turns a whole column into text when it is read, so look for that word.
        first = next((i for i in strays if not _reads_as_number(values.flat[i])), strays[0])
        place = describe_place(np.unravel_index(first, values.shape))
        advice = " Encode categories as dummy columns, and convert other text to numbers."
        raise ValueError(
            f"{name} has {values.item(first)!r}{place}, which is not a number."
            + advice * name.startswith("X")
        )
    is_long = any(isinstance(v, int | np.integer) and abs(int(v)) > 2**53 for v in values.flat)
    dtype = np.longdouble if is_long else np.float64
    return np.where(missing, np.nan, values.astype(object)).astype(dtype)


def is_missing(value: Any) -> bool:
    """None, or anything that does not plainly equal itself: NaN, NaT and pandas' NA."""
    same = value == value
    return value is None or not (same is True or same is np.True_ or getattr(same, "ndim", 0) > 0)


def _is_number(value: object) -> bool:
    is_text = isinstance(value, str | bytes)
    return hasattr(value, "__float__") and not is_text and not getattr(value, "ndim", 0)


def _reads_as_number(value: object) -> bool:
    try:
        float(str(value))
    except ValueError:
        return False
    return True


def describe_place(index: tuple[Any, ...], names: Names = None, axis: str = "row") -> str:
    """Where an entry is, as the end of a sentence."""
    if not index:
        return ""
    column = repr(names[index[-1]]) if names else index[-1]
    if len(index) == 1:
        return f" in column {column}" if axis == "column" else f" in {axis} {index[0]}"
    return f" in row {index[0]}, column {column}"
