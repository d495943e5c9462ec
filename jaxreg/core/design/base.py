"""What the solvers may ask of X."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import DTypeLike

from jaxreg.core.design.blocks import MIN_PRODUCT_ROWS
from jaxreg.core.hardware import tuning

#: An elementwise function of an entry, its column's value and its row's value.
EntryTerm = Callable[[Array, Array, Array], Array]


class Container:
    """A matrix that is not a plain array. It takes `@` with a vector on either side."""

    values: Array

    __array_ufunc__ = None  # so that NumPy leaves `@` to it

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.values.dtype

    @property
    def size(self) -> int:
        """How many entries are stored."""
        return self.values.size


class Products(NamedTuple):
    """Fast float32 products with a design. They take a vector, or a matrix with one per column."""

    matvec: Callable[[Array], Array]
    rmatvec: Callable[[Array], Array]


@dataclass(frozen=True)
class Design(ABC):
    """Z = (matrix − centre) · multiplier, never formed. A zero multiplier removes a column."""

    matrix: Any
    centre: Array
    multiplier: Array

    #: Whether `take` refers to the matrix instead of copying from it. A column of such a view
    #: costs only its own entries, and nothing if it is removed.
    takes_views: ClassVar[bool] = False

    @property
    def shape(self) -> tuple[int, int]:
        return self.matrix.shape

    def matvec(self, coef: Array) -> Array:
        coef = coef * self.multiplier
        return self.matrix @ lax.optimization_barrier(coef) - coef @ self.centre

    def rmatvec(self, rows: Array) -> Array:
        rows = lax.optimization_barrier(rows)
        return (rows @ self.matrix - rows.sum() * self.centre) * self.multiplier

    def for_lanes(self, count: int) -> Self:
        """The design for `matvec` and `rmatvec` alone, under a `vmap` of so many lanes."""
        return self

    def scaled(self, factor: Array) -> Self:
        return replace(self, multiplier=self.multiplier * factor)

    def centred(self, weights: Array) -> Self:
        """The same columns, with weighted mean zero."""
        return replace(self, centre=weights @ self.matrix / weights.sum())

    def take(self, columns: Array) -> Self:
        return type(self)(self._columns(columns), self.centre[columns], self.multiplier[columns])

    def row(self, index: Array) -> Array:
        """One row of the matrix itself, with no derivative."""
        return lax.stop_gradient(self).block(index, 1)[0]

    def weighted(self, weights: Array, dtype: DTypeLike) -> Array:
        """diag(√weights) Z, as a dense array."""
        columns = (self.block(jnp.int32(0), self.shape[0]) - self.centre) * self.multiplier
        return (jnp.sqrt(weights)[:, None] * columns).astype(dtype)

    def map_rows[T](self, function: Callable[..., T], *others: Array, width: int = 1) -> T:
        """`vmap(function)(Z, *others)`, a block at a time. It may use `width` values for a row."""
        (n, p), entries = self.shape, tuning().chunk_entries
        count = -(-n // max(entries // max(p, width), min(MIN_PRODUCT_ROWS, 32 * entries // p), 1))
        size = -(-n // count)

        def of_block(start: Array) -> T:
            rows = (self.block(start, size) - self.centre) * self.multiplier
            return jax.vmap(function)(
                rows, *(lax.dynamic_slice_in_dim(v, start, size) for v in others)
            )

        def joined(blocks: Array) -> Array:  # the last block slid back to fit
            return jnp.concatenate(
                [blocks[:-1].reshape(-1, *blocks.shape[2:]), blocks[-1, count * size - n :]]
            )

        return jax.tree.map(
            joined, lax.map(of_block, jnp.minimum(jnp.arange(count) * size, n - size))
        )

    def sum_entries(self, term: EntryTerm, per_column: Array, per_row: Array) -> Array:
        """Return each row's sum of `term` over the matrix itself. It must be 0 for a zero entry."""
        return term(self.block(jnp.int32(0), self.shape[0]), per_column, per_row[:, None]).sum(1)

    @abstractmethod
    def block(self, start: Array, size: int) -> Array:
        """These rows of the matrix itself, as an array."""

    @abstractmethod
    def shifted(self, level: Array, counted: Array | None) -> tuple[Any, Array]:
        """The matrix less `level`, and how much of `level` the storage allowed to be taken off.

        Rows that are not `counted` become zero, though NaN stays. If `level` is one of the counted
        rows, columns that are constant on those become exactly zero.
        """

    @abstractmethod
    def rounded(self, weights: Array) -> Products:
        """Products with diag(√weights) Z."""

    @abstractmethod
    def squared_norms(self, weights: Array) -> Array:
        """The diagonal of `gram`."""

    @abstractmethod
    def gram(self, weights: Array, dtype: DTypeLike) -> Array:
        """Zᵀ diag(weights) Z."""

    def mixed_gram(self, weights: Array, columns: Array, kinds: Array, dtype: DTypeLike) -> Array:
        """The Gram matrix of Z[:, columns] · √weights[:, kinds]. Views do without it."""
        raise NotImplementedError

    @abstractmethod
    def row_gram(self, weights: Array, dtype: DTypeLike) -> Array:
        """diag(√weights) Z Zᵀ diag(√weights)."""

    @abstractmethod
    def _columns(self, columns: Array) -> Any: ...
