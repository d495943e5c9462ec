"""X as an array, on one device or sharded over many.

Under `jit` it is not known which way an array is sharded, so each operation is written in a form
that the compiler can partition either way without gathering X.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.sharding import NamedSharding, PartitionSpec
from jax.typing import DTypeLike

from jaxreg.core.design.base import Design, Products
from jaxreg.core.design.blocks import MIN_PRODUCT_ROWS, Blocked, block_size, sum_blocks
from jaxreg.core.hardware import device_count, tuning

# The narrowest strip of a Gram matrix's lower triangle that is worth its own product.
MIN_STRIP = 96
# The allocator recycles a temporary up to this size. Fresh memory costs more than a product.
MANY_ENTRIES = 2**22


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class DenseDesign(Design):
    def block(self, start: Array, size: int) -> Array:
        if size == self.shape[0]:
            return self.matrix
        if device_count(self.matrix) > 1:  # a slice across shards would gather them all
            return self.matrix[start + jnp.arange(size)]
        return lax.dynamic_slice_in_dim(self.matrix, start, size)

    def for_lanes(self, count: int) -> Self:
        is_copied = count > tuning().lanes_in_place and self.matrix.size > MANY_ENTRIES
        if is_copied and device_count(self.matrix) == 1:
            return replace(self, matrix=Blocked(self.matrix))
        return self

    def shifted(self, level: Array, counted: Array | None) -> tuple[Array, Array]:
        matrix = self.matrix - level
        return matrix if counted is None else matrix * counted[:, None], level

    def rounded(self, weights: Array) -> Products:
        rows = self.weighted(weights, jnp.float32)

        def rmatvec(values: Array) -> Array:
            # Without the barrier, XLA would transpose the rows in every product.
            return lax.optimization_barrier(jnp.tensordot(values, rows, (0, 0))).T

        return Products(lambda coef: rows @ coef, rmatvec)

    def squared_norms(self, weights: Array) -> Array:
        squares = self._sum_over_rows(
            lambda chunk, weights: weights @ (chunk.matrix - self.centre) ** 2,
            weights,
            self.shape[1],
            16,
        )
        return squares * self.multiplier**2

    def gram(self, weights: Array, dtype: DTypeLike) -> Array:
        return self._gram(lambda chunk, part: chunk.weighted(part, dtype), weights, self.shape[1])

    def mixed_gram(self, weights: Array, columns: Array, kinds: Array, dtype: DTypeLike) -> Array:
        def mixed(chunk: DenseDesign, part: Array) -> Array:
            rows, roots = chunk.weighted(jnp.ones_like(part[:, 0]), dtype), jnp.sqrt(part)
            rows, roots = lax.optimization_barrier((rows, roots.astype(dtype)))
            return _take_columns(rows, columns) * _take_columns(roots, kinds)

        return self._gram(mixed, weights, len(columns))

    def _gram(
        self, rows_of: Callable[[DenseDesign, Array], Array], weights: Array, p: int
    ) -> Array:
        def lower_strips(chunk: DenseDesign, weights: Array) -> list[Array]:
            # Threads share a batch of products much better than one long, narrow product.
            most = max(len(weights) // max(tuning().gram_rows, p // 3), 1)
            # Padding is several times slower than copying.
            count = next((k for k in range(most, most // 2, -1) if not len(weights) % k), most)
            rows = jnp.pad(rows_of(chunk, weights), ((0, -len(weights) % count), (0, 0)))
            rows = lax.optimization_barrier(rows.reshape(count, -1, p))
            return [rows[..., start:].mT @ rows[..., start:stop] for start, stop in _strips(p)]

        parts = self._sum_over_rows(lower_strips, weights, p, MIN_PRODUCT_ROWS, by_rows=True)
        return _mirrored([part.sum(axis=0) for part in parts])

    def row_gram(self, weights: Array, dtype: DTypeLike) -> Array:
        (n, p), size = self.shape, block_size(self.shape[1], self.shape[0], 2 * MIN_PRODUCT_ROWS)
        if device_count(self.matrix) > 1:
            rows, ones = self.weighted(weights, dtype), jnp.ones(n, dtype)
            return DenseDesign(rows.T, 0 * ones, ones).gram(jnp.ones(p, dtype), dtype)
        if size == p:
            rows = self.weighted(weights, dtype)
            return jnp.inner(rows, rows)

        def lower_strips(first: Array, fresh: Array) -> list[Array]:
            block = jax.tree.map(lambda v: lax.dynamic_slice_in_dim(v, first, size, -1), self)
            rows = lax.optimization_barrier(block.scaled(fresh).weighted(weights, dtype))
            return [jnp.inner(rows[start:], rows[start:stop]) for start, stop in _strips(n)]

        return _mirrored(sum_blocks(lower_strips, p, size))

    def _columns(self, columns: Array) -> Array:
        return _take_columns(self.matrix, columns)

    def _sum_over_rows[T](
        self,
        term: Callable[[DenseDesign, Array], T],
        weights: Array,
        width: int,
        min_rows: int,
        by_rows: bool = False,
    ) -> T:
        """`term` uses `width` values for a row.

        `by_rows` has each device sum a share of the rows, even if columns are sharded.
        """
        (n, p), devices = self.shape, device_count(self.matrix)
        shards = math.gcd(n, devices)
        n //= shards
        size = min(block_size(n, width, min_rows), -(-n // devices))

        def of_shard(matrix: Array, weights: Array) -> T:
            def of_chunk(start: Array, fresh: Array) -> T:
                chunk = replace(self, matrix=lax.dynamic_slice_in_dim(matrix, start, size))
                return term(chunk, (fresh * lax.dynamic_slice_in_dim(weights, start, size).T).T)

            if size == n:
                return term(replace(self, matrix=matrix), weights)
            return sum_blocks(of_chunk, n, size)

        if shards == 1:
            return of_shard(self.matrix, weights)
        sums = jax.vmap(of_shard)(
            self.matrix.reshape(shards, n, p), weights.reshape(shards, n, *weights.shape[1:])
        )
        if by_rows and shards == devices:
            mesh = jax.typeof(self.matrix).sharding.mesh
            sums = lax.with_sharding_constraint(
                sums, NamedSharding(mesh, PartitionSpec(mesh.auto_axes))
            )
        return jax.tree.map(lambda parts: parts.sum(axis=0), sums)


def _strips(size: int) -> list[tuple[int, int]]:
    """Ranges of a symmetric matrix's columns, each to be computed from its diagonal down."""
    width = max(32 * -(-size // (32 * tuning().gram_strips)), MIN_STRIP)  # whole vector registers
    return list(pairwise([*range(0, max(size - width // 2, 1), width), size]))


def _mirrored(strips: list[Array]) -> Array:
    size = len(strips[0])
    lower = jnp.hstack([jnp.pad(strip, ((size - len(strip), 0), (0, 0))) for strip in strips])
    index = jnp.arange(size)
    return lower if len(strips) == 1 else jnp.where(index[:, None] >= index, lower, lower.T)


def _take_columns(matrix: Array, columns: Array) -> Array:
    if device_count(matrix) > 1:
        return matrix[:, columns]
    # Naming the rows as well keeps the result in row order; XLA would transpose it.
    entries = matrix.at[jnp.arange(len(matrix))[:, None], columns]
    return entries.get(mode="promise_in_bounds", wrap_negative_indices=False)
