"""Round a host X's shape up, so that similar shapes share their compiled programs.

Weightless rows and columns of zeros leave the objective as it is.
"""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.core.hardware import tuning
from jaxreg.core.model import Model
from jaxreg.edge.entries import AnyArray
from jaxreg.solvers.control import is_staged, is_traced

# Any X within one of these shapes is padded to it, since a fit of that size is all overhead.
SMALL_SHAPES = (256, 32), (32, 40)
# Other lengths keep this many leading bits, which adds at most a sixteenth, and fill a register.
LEADING_BITS, MIN_STEP = 5, 8
# A short side may grow by more than that, if it adds only this many entries.
FEW_ENTRIES = 2**16
# From this size, the padding's arithmetic costs about as much as compiling.
MAX_ENTRIES = 2**28


def rounded_up(length: int) -> int:
    step = max(1 << max((length - MIN_STEP - 1).bit_length() - LEADING_BITS, 0), MIN_STEP)
    # Rows that lie a power of two apart would compete for the same cache lines.
    return length + (MIN_STEP - length) % step


def padded_shape(model: Model, rows: int | None = None) -> tuple[int, int]:
    """For X, or for so many of its `rows`. Only a host array is padded, as it is copied anyway."""
    X, (n, p), most = model.X, model.X.shape, min(MAX_ENTRIES, tuning().piecewise_entries)
    if not isinstance(X, np.ndarray) or X.size >= most or is_staged(model.weights):
        return rows or n, p
    shape = next((s for s in SMALL_SHAPES if _covers(s, n, p)), None)
    if shape is not None:
        return max(shape[0], rows or n), shape[1]
    length, width = _side(n, p), _side(p, n)
    if p > n and width <= length:
        width = rounded_up(length + 1)
    return length if rows is None else _side(rows, p), width


def _covers(shape: tuple[int, int], n: int, p: int) -> bool:
    """Wide X must stay wide, where ridge keeps its digits by working in the rows."""
    return n <= shape[0] and p <= shape[1] and (p > n) == (shape[1] > shape[0])


def _side(length: int, other: int) -> int:
    padded = rounded_up(length)
    return padded if (padded - length) * other <= max(FEW_ENTRIES, length * other / 16) else length


def with_columns(model: Model, count: int) -> Model:
    """The model's options for `count` columns. Each new one is a group of its own."""
    p, groups = model.X.shape[1], model.groups
    if groups is not None and groups.ids is not None:
        ids = extended(groups.ids, count, np.arange(p, count))
        groups = replace(groups, ids=ids)
    factors, bounds = extended(model.penalty_factor, count, 1), extended(model.bounds, count)
    return replace(model, penalty_factor=factors, bounds=bounds, groups=groups)


def extended[T](tree: T, length: int, value: Any = 0, axis: int = 0) -> T:
    """Each array filled up to `length` with `value`."""

    def extend(values: AnyArray) -> AnyArray:
        if not (missing := length - values.shape[axis]):
            return values
        shape = *values.shape[:axis], missing, *values.shape[axis + 1 :]
        xp: Any = jnp if is_traced(values) else np
        return xp.concatenate([values, np.full(shape, value, values.dtype)], axis)

    return jax.tree.map(extend, tree)
