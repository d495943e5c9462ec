"""X on a mesh that does not divide it evenly. JAX shards only arrays that divide."""

from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from jaxreg.core.design.base import Container, Design, Products
from jaxreg.core.design.dense import DenseDesign


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class PaddedMatrix(Container):
    """The top left corner of `values`. What lies outside it is finite, and never counts."""

    values: Array
    shape: tuple[int, int] = field(metadata={"static": True})

    def padded(self, values: Array, axis: int) -> Array:
        """`values`, whose first axis runs along this `axis` of the corner, with zeros after."""
        extra = self.values.shape[axis] - self.shape[axis]
        return jnp.pad(values, [(0, extra)] + [(0, 0)] * (values.ndim - 1))

    def __matmul__(self, coef: Array) -> Array:
        return (self.values @ self.padded(coef, 1))[: self.shape[0]]

    def __rmatmul__(self, rows: Array) -> Array:
        return (self.padded(rows.T, 0).T @ self.values)[..., : self.shape[1]]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class PaddedDesign(Design):
    """The padding acts as weightless rows and removed columns."""

    def block(self, start: Array, size: int) -> Array:
        whole = self.matrix.values if size == self.shape[0] else self._whole.block(start, size)
        return whole[:size, : self.shape[1]]

    def shifted(self, level: Array, counted: Array | None) -> tuple[PaddedMatrix, Array]:
        counted = jnp.ones(self.shape[0], bool) if counted is None else counted
        values, _ = self._whole.shifted(self.matrix.padded(level, 1), self._rows(counted))
        return PaddedMatrix(values, self.shape), level

    def rounded(self, weights: Array) -> Products:
        (n, p), whole = self.shape, self._whole.rounded(self._rows(weights))
        return Products(
            lambda coef: whole.matvec(self.matrix.padded(coef, 1))[:n],
            lambda values: whole.rmatvec(self._rows(values))[:p],
        )

    def squared_norms(self, weights: Array) -> Array:
        return self._whole.squared_norms(self._rows(weights))[: self.shape[1]]

    def gram(self, weights: Array, dtype: DTypeLike) -> Array:
        return self._whole.gram(self._rows(weights), dtype)[: self.shape[1], : self.shape[1]]

    def mixed_gram(self, weights: Array, columns: Array, kinds: Array, dtype: DTypeLike) -> Array:
        return self._whole.mixed_gram(self._rows(weights), columns, kinds, dtype)

    def row_gram(self, weights: Array, dtype: DTypeLike) -> Array:
        return self._whole.row_gram(self._rows(weights), dtype)[: self.shape[0], : self.shape[0]]

    def _columns(self, columns: Array) -> PaddedMatrix:
        return PaddedMatrix(self._whole.take(columns).matrix, (self.shape[0], len(columns)))

    def _rows(self, values: Array) -> Array:
        return self.matrix.padded(values, 0)

    @property
    def _whole(self) -> DenseDesign:
        centre, multiplier = (self.matrix.padded(v, 1) for v in (self.centre, self.multiplier))
        return DenseDesign(self.matrix.values, centre, multiplier)
