"""One call's precision, the kind of array it returns, and what it does about wrong values."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxreg.core.design import PaddedMatrix, SparseMatrix
from jaxreg.core.status import Status
from jaxreg.edge.containers import read_array
from jaxreg.edge.entries import AnyArray, Names, as_numbers, as_writable, describe_place
from jaxreg.edge.meshes import replicated
from jaxreg.edge.options import Data
from jaxreg.solvers.control import arithmetic, is_staged, is_traced, open_device_context


@dataclass
class Call:
    dtype: np.dtype[Any]
    traced: bool
    on_host: bool
    #: The status for the first wrong value found under a trace, or 0.
    fault: AnyArray = np.int32(0)

    def require(self, holds: AnyArray, status: Status, message: Callable[[], str]) -> None:
        """Raise unless `holds`. Under a trace, remember the failure instead."""
        if is_traced(holds):
            self.fault = jnp.where(holds | (self.fault > 0), self.fault, np.int32(status))
        elif not holds:
            raise ValueError(message())

    def require_each(
        self,
        name: str,
        values: AnyArray,
        rule: Rule,
        status: Status,
        names: Names = None,
        axis: str = "row",
    ) -> None:
        valid = rule.test(values)

        def message() -> str:
            index = np.unravel_index(np.argmin(np.asarray(valid)), values.shape)
            return rule.complaint(name, values[index], describe_place(index, names, axis))

        self.require(valid.all(), status, message)

    def numbers(self, name: str, value: Data) -> AnyArray:
        """`value` as floats. Host values stay in float64 until they have been shifted or scaled."""
        values = as_numbers(name, read_array(name, value))
        return values.astype(self.dtype if is_traced(values) else np.float64, copy=False)

    def scalar(self, name: str, value: Data, rule: Rule, status: Status) -> Array:
        value = self.numbers(name, value)
        if value.ndim:
            raise ValueError(f"{name} must be one number, not an array of shape {value.shape}.")
        self.require_each(name, value, rule, status)
        return self.cast(value)

    def cast(self, values: AnyArray) -> AnyArray:
        if isinstance(values, PaddedMatrix | SparseMatrix):
            return replace(values, values=self.cast(values.values))
        values = values.astype(self.dtype, copy=False)
        # JAX remembers a NumPy array's conversion by identity, whatever the x64 mode. If a float32
        # `jit` has closed over this array, a float64 call would be handed the float32 copy.
        return values.view() if isinstance(values, np.ndarray) else values

    def deliver[T](self, result: T) -> T:
        """Writable NumPy for host input, since JAX would truncate float64 outside this call."""
        if not self.on_host:
            return replicated(result)
        return jax.tree.map(as_writable, result)


@dataclass(frozen=True)
class Rule:
    text: str
    test: Callable[[AnyArray], AnyArray]

    def complaint(self, name: str, value: AnyArray, place: str) -> str:
        found = "a missing value (NaN)" if np.isnan(value) else str(value)
        return f"{name} must be {self.text}, but has {found}{place}."


FINITE = Rule("finite", lambda v: (v > -np.inf) & (v < np.inf))
NON_NEGATIVE = Rule("finite and at least 0", lambda v: (v >= 0) & (v < np.inf))
NON_NEGATIVE_OR_INF = Rule("at least 0", lambda v: v >= 0)
POSITIVE = Rule("finite and above 0", lambda v: (v > 0) & (v < np.inf))
FRACTION = Rule("between 0 and 1", lambda v: (v >= 0) & (v <= 1))
POSITIVE_FRACTION = Rule("above 0 and at most 1", lambda v: (v > 0) & (v <= 1))


@contextmanager
def calling(X: AnyArray, *others: object) -> Iterator[Call]:
    """Choose the precision from `X`, and hold JAX to it for the length of a call."""
    traced = is_staged(X, others)
    on_device = isinstance(jax.tree.leaves(X)[0], Array)
    is_float = jnp.issubdtype(X.dtype, np.floating)
    single = is_float and (X.dtype.itemsize <= 4 if on_device else X.dtype.itemsize == 4)
    dtype = np.dtype(np.float32 if single else np.float64)
    if traced or (on_device and not is_float):
        dtype = jax.dtypes.canonicalize_dtype(dtype)
    with open_device_context(X), arithmetic(dtype, traced):
        yield Call(dtype, traced, on_host=not (traced or on_device))
