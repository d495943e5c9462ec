"""X as a sparse matrix. Centring stays lazy, so no entry is ever added."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import DTypeLike

from jaxreg.core.design.base import Design, EntryTerm, Products
from jaxreg.core.design.blocks import fold_blocks
from jaxreg.core.design.tiles import SparseMatrix, Tiles, pick, product

# The columns of a Gram matrix that one product forms.
GRAM_LANES = 32


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class SparseDesign(Design):
    takes_views = True

    def block(self, start: Array, size: int) -> Array:
        def add(block: Array, tiles: Tiles) -> Array:
            place = block.at[tiles.rows - start, tiles.columns[:, None]]
            return place.add(tiles.values, wrap_negative_indices=False)

        return self.matrix.fold(add, jnp.zeros((size, self.shape[1]), self.matrix.dtype), 1)

    def sum_entries(self, term: EntryTerm, per_column: Array, per_row: Array) -> Array:
        def add(total: Array, tiles: Tiles) -> Array:
            values = pick(per_column, tiles.columns)[:, None], pick(per_row, tiles.rows)
            return total.at[tiles.rows].add(term(tiles.values, *values), mode="drop")

        return self.matrix.fold(add, jnp.zeros_like(per_row), 1)

    def shifted(self, level: Array, counted: Array | None) -> tuple[SparseMatrix, Array]:
        """Only a column that is stored in every counted row can be shifted, or needs to be."""
        matrix, n = self.matrix, self.shape[0]
        counted = jnp.ones(n, bool) if counted is None else counted
        present = self._column_sums(lambda _, is_counted: is_counted, counted.astype(jnp.int32))
        level = jnp.where(present == counted.sum(), level, 0)
        kept = (matrix.rows < n) & pick(counted, matrix.rows)
        values = (matrix.values - pick(level, matrix.columns)[:, None]) * kept
        return replace(matrix, values=values), level

    def rounded(self, weights: Array) -> Products:
        return self._products(weights, jnp.float32, finely=False)

    def squared_norms(self, weights: Array) -> Array:
        def squares(tiles: Tiles, weights: Array) -> Array:
            return weights * (tiles.values - pick(self.centre, tiles.columns)[:, None]) ** 2

        absent = weights.sum() - self._column_sums(lambda _, weights: weights, weights)
        absent -= lax.stop_gradient(jnp.minimum(absent, 0))  # which only rounding makes negative
        return (self._column_sums(squares, weights) + absent * self.centre**2) * self.multiplier**2

    def gram(self, weights: Array, dtype: DTypeLike) -> Array:
        finely = dtype == self.matrix.dtype
        rmatvec = self._products(weights, dtype, finely).rmatvec

        def of_columns(columns: Array) -> Array:
            matvec = self.take(columns)._products(weights, dtype, finely).matvec
            return rmatvec(matvec(jnp.eye(len(columns), dtype=dtype)))

        return symmetric(of_columns, self.shape[1])

    def row_gram(self, weights: Array, dtype: DTypeLike) -> Array:
        n = self.shape[0]
        matvec, rmatvec = self._products(weights, dtype, dtype == self.matrix.dtype)
        return symmetric(lambda rows: matvec(rmatvec(jax.nn.one_hot(rows, n, dtype=dtype).T)), n)

    def _columns(self, columns: Array) -> SparseMatrix:
        return self.matrix.view(columns, self.multiplier[columns] != 0)

    def _products(self, weights: Array, dtype: DTypeLike, finely: bool) -> Products:
        vectors = jnp.sqrt(weights), self.centre * self.multiplier, self.multiplier
        root, centre, multiplier = (vector.astype(dtype) for vector in vectors)

        def matvec(coef: Array) -> Array:
            rows = product(self.matrix, (coef.T * multiplier).T, False, finely)
            return ((rows - centre @ coef).T * root).T

        def rmatvec(values: Array) -> Array:
            sums = product(self.matrix, (values.T * root).T, True, finely)
            return (sums.T * multiplier).T - jnp.tensordot(centre, root @ values, 0)

        return Products(matvec, rmatvec)

    def _column_sums(self, term: Callable[[Tiles, Array], Array], weights: Array) -> Array:
        """`term` takes tiles and their entries' weights, which are 0 in unused places."""
        n, p = self.shape

        def of_tiles(tiles: Tiles) -> Array:
            terms = term(tiles, jnp.where(tiles.rows < n, pick(weights, tiles.rows), 0))
            return terms.sum(axis=1, dtype=weights.dtype)

        lanes = None if self.matrix.sources is None else 1  # views are never differentiated
        return self.matrix.column_sums(of_tiles, jnp.zeros(p, weights.dtype), lanes)


def symmetric(of_columns: Callable[[Array], Array], size: int) -> Array:
    """A symmetric matrix, from a function that gives a few of its columns."""
    width = min(GRAM_LANES, size)

    def fill(matrix: Array, start: Array) -> Array:
        rows = of_columns(start + jnp.arange(width)).T
        return lax.dynamic_update_slice_in_dim(matrix, rows, start, 0)

    dtype = jax.eval_shape(of_columns, jnp.arange(width)).dtype
    matrix = fold_blocks(fill, jnp.zeros((size, size), dtype), size, width)
    return (matrix + matrix.T) / 2
