"""Reductions, in the forms that XLA's CPU backend runs fastest and compiles to one kernel."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

# Longer sums take too long to compile.
MAX_UNROLLED = 12


def weighted_sum(weights: Array, values: Array) -> Array:
    """For sums over rows. Fusing `values` into the sum would make it several times slower."""
    return lax.optimization_barrier(values) @ weights


def column_sums(terms: Array) -> Array:
    """A CPU runs this product several times faster than a reduction."""
    return jnp.ones(len(terms), terms.dtype) @ lax.optimization_barrier(terms)


def across(terms: Array, axis: int, combine: Callable[[Array, Array], Array] = jnp.add) -> Array:
    """A reduction that keeps its axis. Unrolling a short one vectorises it along the others."""
    if terms.shape[axis] > MAX_UNROLLED:
        return (jnp.sum if combine is jnp.add else jnp.max)(terms, axis, keepdims=True)
    parts = (lax.index_in_dim(terms, index, axis) for index in range(terms.shape[axis]))
    return lax.optimization_barrier(reduce(combine, parts))


def max_and_sums(candidates: Array, terms: Sequence[Array]) -> Sequence[Array]:
    """The largest of `candidates` or 0, then the sum of each of `terms`."""
    return _in_one_pass([jnp.maximum, *[jnp.add] * len(terms)], [candidates, *terms])


def sum_each(*terms: Array) -> Sequence[Array]:
    return _in_one_pass([jnp.add] * len(terms), terms)


def count_each(*masks: Array) -> Sequence[Array]:
    return sum_each(*(mask.astype(jnp.int32) for mask in masks))


def _in_one_pass(operations: Sequence[Callable[..., Array]], vectors: Sequence[Array]) -> Any:
    def combine(left: Sequence[Array], right: Sequence[Array]) -> tuple[Array, ...]:
        return tuple(op(a, b) for op, a, b in zip(operations, left, right, strict=True))

    zeros = tuple(jnp.zeros((), vector.dtype) for vector in vectors)
    return lax.reduce(tuple(vectors), zeros, combine, (0,))
