"""Work through rows a chunk at a time, so that X is never copied whole."""

import mmap
from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxreg.core.hardware import tuning
from jaxreg.core.model import Model
from jaxreg.core.moments import Moments, about_zero, measure, pool
from jaxreg.core.units import Origin
from jaxreg.edge.call import Call
from jaxreg.edge.entries import AnyArray, exact_float
from jaxreg.edge.padding import extended, with_columns
from jaxreg.edge.placement import place, read_row
from jaxreg.solvers.ladder import MAX_MATRIX
from jaxreg.solvers.setup import is_tall

# Large enough that a chunk's own overhead vanishes, and small enough that its memory is reused.
CHUNK_ENTRIES = 2**21
# Below this many entries, a copy of X costs less than compiling for chunks.
STREAMED_ENTRIES = 2**24
# A memory map of more bytes than this is never copied, even where the rows could do better.
MAX_MAPPED_COPY = 2**30


class Summary(NamedTuple):
    """All that least squares needs of some rows. The moments are centred."""

    moments: Moments
    origin: Origin
    #: The origin's row of X and then y, with all their digits, which `origin` may have lost.
    level: np.ndarray
    weight: AnyArray

    def stand_in(self, call: Call, model: Model) -> tuple[Model, Origin]:
        """A placed model that has the same fits as `model` has on those rows."""
        moments, origin = self.moments, self.origin
        if not model.fit_intercept:
            moments = _about_zero(moments, origin.X, origin.y)
            origin = jax.tree.map(np.zeros_like, origin)
        X: AnyArray = np.zeros((1, len(origin.X)), call.dtype)
        zero: AnyArray = np.zeros((1, *model.y.shape[1:]), call.dtype)
        model = with_columns(model, X.shape[1])
        return replace(
            model, X=X, y=zero, weights=X[:, 0] + 1, offset=zero, moments=moments
        ), origin


class Chunks:
    """Some `rows`, padded to at least `size` and to so many `columns`, in chunks of one shape."""

    def __init__(self, call: Call, model: Model, rows: np.ndarray, size: int, columns: int) -> None:
        self.call, self.model, self.columns = call, model, columns
        is_chunked = isinstance(model.X, np.ndarray) and not call.traced
        most = _chunk_rows(model.X.shape[1], CHUNK_ENTRIES * tuning().streamed_chunks)
        self.count = -(-size // most) if is_chunked else 1
        self.length = -(-size // self.count)
        self.rows = np.pad(rows, (0, self.count * self.length - len(rows)), "edge")
        self.weights = model.weights[self.rows] * (np.arange(len(self.rows)) < len(rows))
        self._only: tuple[Model, Origin] | None = None

    def placed(self, index: int) -> tuple[Model, Origin]:
        """Shifted even without an intercept. A single small chunk is placed only once."""
        placed = self._only or self._place(index)
        is_small = self.count == 1 and placed[0].X.size <= CHUNK_ENTRIES
        self._only = placed if is_small else None
        return placed

    def summary(self, start: int = 0, stop: int | None = None) -> Summary:
        """Pooled by halves, so that rounding does not build up with the number of chunks."""
        stop = stop or self.count
        if stop - start > 1:
            middle = (start + stop) // 2
            return pooled([self.summary(start, middle), self.summary(middle, stop)])
        model, origin = self.placed(start)
        weights, whole = self.weights[self._span(start)], self.model
        row = self.rows[self._span(start)][np.asarray(model.weights).argmax()]
        entries = extended(read_row(whole.X, row), self.columns) * (np.asarray(origin.X) != 0)
        level = np.append(entries.astype(exact_float(entries)), whole.y[row] - whole.offset[row])
        moments = jax.block_until_ready(_measure(model))
        return Summary(moments, origin, level, weights.sum(dtype=float))

    def _span(self, index: int) -> slice:
        return slice(index * self.length, (index + 1) * self.length)

    def _place(self, index: int) -> tuple[Model, Origin]:
        model, weights = self.model, self.weights[self._span(index)]
        rows: AnyArray = self.rows[self._span(index)]
        if (np.diff(rows) == 1).all():  # a slice copies nothing
            rows = slice(rows[0], rows[-1] + 1)
        X, y, offset = (values[rows] for values in (model.X, model.y, model.offset))
        total = weights.sum()
        weights = weights / (total + (total == 0))
        part = replace(model, X=X, y=y, offset=offset, weights=weights, fit_intercept=True)
        placed, origin = place(self.call, part, (self.length, self.columns))
        return origin.apply(placed)


def row_chunks(X: np.ndarray) -> list[slice]:
    n, p = X.shape
    size = max(n, 1) if X.size < STREAMED_ENTRIES else _chunk_rows(p, CHUNK_ENTRIES)
    return [slice(start, start + size) for start in range(0, max(n, 1), size)]


def _chunk_rows(p: int, entries: int) -> int:
    """With fewer, a chunk's own Gram matrix or coefficients would cost more than its rows."""
    return max(entries // p, min(2 * p, MAX_MATRIX, 64 * CHUNK_ENTRIES // p), 1)


def is_mapped(X: AnyArray) -> bool:
    return isinstance(X, mmap.mmap) or (isinstance(X, np.ndarray) and is_mapped(X.base))


def place_or_summarise(
    call: Call, model: Model, count: int, shape: tuple[int, int]
) -> tuple[Model, Origin]:
    """`place`, for `count` λ. In large, tall least squares the moments stand in for the rows."""
    X, (n, p) = model.X, model.X.shape
    is_large = isinstance(X, np.ndarray) and X.size >= STREAMED_ENTRIES and not call.traced
    if (
        is_large
        and model.loss.is_squared
        and (n >= 2 * p if is_mapped(X) else is_tall(X, count * model.layout.outputs))
    ):
        return Chunks(call, model, np.arange(n), n, shape[1]).summary().stand_in(call, model)
    return place(call, model, shape)


def may_copy(X: AnyArray) -> bool:
    return not is_mapped(X) or X.nbytes <= MAX_MAPPED_COPY


def pooled(parts: list[Summary]) -> Summary:
    """The origin is a row that counts, so that columns that are constant there are exactly zero."""
    weights, dtype = np.array([part.weight for part in parts]), parts[0].moments.X_mean.dtype
    total, heaviest = weights.sum(), parts[weights.argmax()]
    with np.errstate(all="ignore"):  # NaN and inf are reported once the solver has seen them
        shifts = np.array([part.level - heaviest.level for part in parts], dtype)
    shares = (weights / (total + (total == 0))).astype(dtype)
    moments = _pool([part.moments for part in parts], shifts, shares)
    return heaviest._replace(moments=moments, weight=total)


_about_zero = jax.jit(about_zero)


@jax.jit
def _measure(model: Model) -> Moments:
    # A chunk with no weight has been blanked, and must still show any NaN.
    weights = jnp.where(model.weights.any(), model.weights, 1 / len(model.weights))
    return measure(replace(model, weights=weights), with_gram=True)


@jax.jit
def _pool(each: list[Moments], shifts: Array, shares: Array) -> Moments:
    parts = jax.tree.map(lambda *leaves: jnp.stack(leaves), *each)
    X_shifts, y_shifts = jnp.split(shifts, [parts.X_mean.shape[1]], axis=1)
    X_means = jnp.where(shares[:, None] > 0, X_shifts + parts.X_mean, 0)
    y_means = y_shifts.reshape(parts.y_mean.shape) + parts.y_mean
    return pool(parts._replace(X_mean=X_means, y_mean=y_means), shares)
