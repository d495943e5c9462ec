"""A sparse matrix with static shapes, and its products.

Each column is cut into tiles of a few entries. A product walks the tiles in chunks that stay in
cache, with its lanes on the last axis so that one index serves them all. The walk stops at the
last tile in use, so a working set costs only its own entries, whatever its shapes allow.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_batching import custom_vmap
from jax.custom_derivatives import SymbolicZero

from jaxreg.core import loops
from jaxreg.core.design.base import Container
from jaxreg.core.hardware import tuning

# Wider tiles need fewer sums, but most columns of text have only a few entries.
TILE_WIDTH = 4
# Past each of these many rows, a column's sum needs another pass to keep float32's digits.
REFINED_ROWS = (100, 50_000)


class Tiles(NamedTuple):
    values: Array
    rows: Array
    columns: Array


@jax.tree_util.register_dataclass
@dataclass(frozen=True, repr=False, eq=False)
class SparseMatrix(Container):
    """A sparse X that can pass through `jit`, `vmap` and `grad`. Make one with `as_sparse`."""

    #: Of shape (tiles, TILE_WIDTH). Unused places hold 0, and the last tile is always unused.
    values: Array
    #: Each value's row; n in unused places.
    rows: Array
    #: Each tile's column, ascending; p for unused tiles.
    columns: Array
    #: Where each column's tiles start, and then how many are in use.
    starts: Array
    shape: tuple[int, int] = field(metadata={"static": True})
    #: For a view of some columns, where each of its tiles is in `values` and `rows`.
    sources: Array | None = None

    def __repr__(self) -> str:
        return f"SparseMatrix(shape={self.shape})"

    def __matmul__(self, coef: Array) -> Array:
        return product(self, coef.astype(self.dtype), False, True)

    def __rmatmul__(self, rows: Array) -> Array:
        return product(self, rows.astype(self.dtype).T, True, True).T

    def lacks_full_columns(self) -> bool:
        """Whether every column is sure to miss some row. Not for use under a trace."""
        return bool(np.diff(self.starts).max() < -(-self.shape[0] // TILE_WIDTH))

    def view(self, columns: Array, kept: Array) -> SparseMatrix:
        """These columns, which must be distinct. Those not `kept` are empty."""
        counts, unused = kept * jnp.diff(self.starts)[columns], len(self.columns) - 1
        starts = jnp.cumulative_sum(counts, include_initial=True, dtype=jnp.int32)
        shifts, size = self.starts[columns] - starts[:-1], self._chunk_size(tuning().view_width)

        def fill(chunk: Array, lists: tuple[Array, Array]) -> tuple[Array, Array]:
            places = chunk * size + jnp.arange(size, dtype=jnp.int32)
            owners = jnp.searchsorted(starts[1:], places, "right").astype(jnp.int32)
            sources = jnp.where(places < starts[-1], places + pick(shifts, owners), unused)
            put = partial(lax.dynamic_update_slice_in_dim, start_index=chunk * size, axis=0)
            return put(lists[0], owners), put(lists[1], sources)

        blank = jnp.full_like(self.columns, len(columns)), jnp.full_like(self.columns, unused)
        owners, sources = loops.fori_loop(jnp.int32(0), -(-starts[-1] // size), fill, blank)
        if self.sources is not None:
            sources = self.sources[sources]
        shape = self.shape[0], len(columns)
        return SparseMatrix(self.values, self.rows, owners, starts, shape, sources)

    def fold[T](self, step: Callable[[T, Tiles], T], total: T, lanes: int | None) -> T:
        """Pass chunks of tiles to `step`, sized for so many `lanes`.

        With None, JAX can reverse the loop. It then visits every tile, in chunks so large that
        touching a whole row or column vector for each costs no more than the chunk itself.
        """
        is_view = self.sources is not None
        arrays = (self.columns, self.sources) if is_view else (self.columns, self.values, self.rows)

        def visit(total: T, chunk: Any) -> tuple[T, None]:
            columns, *rest = chunk
            values, rows = (pick(a, rest[0]) for a in (self.values, self.rows)) if is_view else rest
            return step(total, Tiles(values, rows, columns)), None

        if lanes is None:
            size = math.gcd(len(self.columns), 1 << (sum(self.shape) // TILE_WIDTH).bit_length())
            chunks = jax.tree.map(lambda a: a.reshape(-1, size, *a.shape[1:]), arrays)
            return loops.scan(jax.checkpoint(visit), total, chunks)[0]

        size = self._chunk_size(lanes)

        def visit_chunk(index: Array, total: T) -> T:
            cut = partial(lax.dynamic_slice_in_dim, start_index=index * size, slice_size=size)
            return visit(total, jax.tree.map(cut, arrays))[0]

        return loops.fori_loop(jnp.int32(0), -(-self.starts[-1] // size), visit_chunk, total)

    def column_sums(
        self, term: Callable[[Tiles], Array], zero: Array, lanes: int | None, finely: bool = True
    ) -> Array:
        """Each column's sum of `term`, which gives one value per tile."""

        def sums(term: Callable[[Tiles], Array]) -> Array:
            def add(total: Array, tiles: Tiles) -> Array:
                place = total.at[tiles.columns]
                return place.add(term(tiles), indices_are_sorted=True, wrap_negative_indices=False)

            return self.fold(add, zero, lanes)

        counts = jnp.diff(self.starts).astype(zero.dtype).reshape(-1, *[1] * (zero.ndim - 1))

        def refined(rough: Array) -> Array:
            """A long running sum loses digits in float32. Less its mean, it stays near zero."""
            mean = lax.stop_gradient(rough) / jnp.maximum(counts, 1)
            return mean * counts + sums(lambda tiles: term(tiles) - pick(mean, tiles.columns))

        total = sums(term)
        for rows in REFINED_ROWS if finely and zero.dtype == jnp.float32 else ():
            total = refined(total) if self.shape[0] > rows else total
        return total

    def _chunk_size(self, lanes: int) -> int:
        return math.gcd(len(self.columns), max(tuning().tile_chunk >> (lanes - 1).bit_length(), 32))


def pick(values: Array, indices: Array) -> Array:
    """`values[indices]`. Unused places point past the end, and read the last entry."""
    return values.at[indices].get(mode="clip", wrap_negative_indices=False)


@partial(jax.custom_jvp, nondiff_argnums=(2, 3))
def product(matrix: SparseMatrix, operand: Array, transposed: bool, finely: bool) -> Array:
    """The matrix, or its transpose, times `operand`, in the precision of `operand`."""
    return _with_lanes_last(transposed, finely)(matrix, operand)


@partial(product.defjvp, symbolic_zeros=True)
def _(transposed: bool, finely: bool, primals: Any, tangents: Any) -> tuple[Array, Array]:
    (matrix, operand), (moved, change) = primals, tangents
    pairs = [(matrix, change), (replace(matrix, values=moved.values), operand)]
    value = product(matrix, operand, transposed, finely)
    terms = [
        _multiply(left, right, transposed, False, None)
        for left, right in pairs
        if not (isinstance(left.values, SymbolicZero) or isinstance(right, SymbolicZero))
    ]
    return value, sum(terms, jnp.zeros_like(value)) if len(terms) != 1 else terms[0]


@cache
def _with_lanes_last(transposed: bool, finely: bool) -> Callable[[SparseMatrix, Array], Array]:
    def multiply(matrix: SparseMatrix, operand: Array) -> Array:
        return _multiply(matrix, operand, transposed, finely, math.prod(operand.shape[1:]))

    batchable = custom_vmap(multiply)

    @batchable.def_vmap
    def _(size: int, batched: Any, matrix: SparseMatrix, operand: Array) -> tuple[Array, bool]:
        if any(jax.tree.leaves(batched[0])):
            axes = tuple(jax.tree.map(lambda is_batched: 0 if is_batched else None, batched))
            return jax.vmap(multiply, axes)(matrix, operand), True
        return jnp.moveaxis(batchable(matrix, jnp.moveaxis(operand, 0, -1)), -1, 0), True

    return batchable


def _multiply(
    matrix: SparseMatrix, operand: Array, transposed: bool, finely: bool, lanes: int | None
) -> Array:
    zero = jnp.zeros((matrix.shape[transposed], *operand.shape[1:]), operand.dtype)

    def entries(tiles: Tiles) -> Array:
        return jnp.expand_dims(tiles.values.astype(operand.dtype), range(2, operand.ndim + 1))

    def gathered(tiles: Tiles) -> Array:
        # Unrolled, the gathers and their sum become one vectorised kernel.
        values = entries(tiles)
        first, *rest = (values[:, i] * pick(operand, tiles.rows[:, i]) for i in range(TILE_WIDTH))
        return sum(rest, first)

    def scattered(total: Array, tiles: Tiles) -> Array:
        terms = entries(tiles) * pick(operand, tiles.columns)[:, None]
        place = total.at[tiles.rows.ravel()]
        return place.add(
            terms.reshape(-1, *zero.shape[1:]), mode="clip", wrap_negative_indices=False
        )

    if transposed:
        return matrix.column_sums(gathered, zero, lanes, finely)
    return matrix.fold(scattered, zero, lanes)
