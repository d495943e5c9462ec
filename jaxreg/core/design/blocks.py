"""Work through a long axis in blocks of one size."""

from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxreg.core import loops
from jaxreg.core.hardware import tuning

# A matrix product needs this many rows at a time to run at full speed.
MIN_PRODUCT_ROWS = 500


def fold_blocks[T](step: Callable[[T, Array], T], state: T, length: int, size: int) -> T:
    """`step(state, start)` for each block. The last one slides back to fit."""
    return loops.fori_loop(
        0, -(-length // size), lambda i, now: step(now, jnp.minimum(i * size, length - size)), state
    )


def sum_blocks[T](term: Callable[[Array, Array], T], length: int, size: int) -> T:
    """The sum of `term(start, fresh)`, where `fresh` is False in places that a block repeats."""

    def of_block(start: Array) -> T:
        return term(start, jnp.arange(size) >= -start % size)

    zero = jax.tree.map(jnp.zeros_like, jax.eval_shape(of_block, jnp.int32(0)))
    return fold_blocks(
        lambda s, start: jax.tree.map(jnp.add, s, of_block(start)), zero, length, size
    )


def block_size(length: int, width: int, least: int = MIN_PRODUCT_ROWS) -> int:
    """For lines of `width` values, so that a block stays in the cache and fills whole registers."""
    count = max(length // max(tuning().chunk_entries // width, least), 1)
    return min(16 * -(-length // (16 * count)), length)


@dataclass(frozen=True)
class Blocked:
    """A matrix that is multiplied by vectors a block at a time, along its longer side."""

    values: Array

    def __matmul__(self, vector: Array) -> Array:
        return self._product(vector, 1)

    def __rmatmul__(self, vector: Array) -> Array:
        return self._product(vector, 0)

    def _product(self, vector: Array, summed: int) -> Array:
        shape = self.values.shape
        axis = int(shape[1] > shape[0])
        length, size = shape[axis], block_size(shape[axis], shape[1 - axis])

        def times(vector: Array, start: Array) -> Array:
            block = lax.dynamic_slice_in_dim(self.values, start, size, axis)
            return jnp.tensordot(vector, block, (0, summed))

        def term(start: Array, fresh: Array) -> Array:
            return times(fresh * lax.dynamic_slice_in_dim(vector, start, size), start)

        def fill(result: Array, start: Array) -> Array:
            return lax.dynamic_update_slice_in_dim(result, times(vector, start), start, 0)

        if axis == summed:
            return sum_blocks(term, length, size)
        return fold_blocks(fill, jnp.zeros(length, vector.dtype), length, size)
