"""Float32 operators, and what a few products reveal about one."""

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import DTypeLike

from jaxreg.solvers.quadratic import Operator

PROBES = 16


def in_float32(operator: Operator) -> Operator:
    def rounded(vector: Array) -> Array:
        return operator(lax.optimization_barrier(vector.astype(jnp.float32))).astype(vector.dtype)

    return rounded


def row_norms(product: Operator, size: int, copies: int) -> Array:
    """An estimate of the norms of a Hessian's rows, which precondition it. None is zero."""
    images = product(_random_signs(size, -(-PROBES // copies)))
    norms = jnp.repeat(jnp.sqrt(jnp.mean(images.reshape(size // copies, -1) ** 2, axis=1)), copies)
    return jnp.maximum(norms, 1e-6 * norms.max()) + 1e-30


def generate_normal_probes(count: int, size: int, dtype: DTypeLike) -> Array:
    """Return `count` vectors of standard normal values, which are always the same."""
    uniform = ((_hash_indices(count * size) >> 9).astype(jnp.float32) + 0.5) / 2**22 - 1
    return (2**0.5 * lax.erf_inv(uniform)).astype(dtype).reshape(count, size)


def _random_signs(size: int, count: int) -> Array:
    bits = _hash_indices(size * count)
    return jnp.where(bits >> 31, 1, -1).astype(jnp.float32).reshape(size, count)


def _hash_indices(count: int) -> Array:
    """Return pseudorandom bits. An integer hash compiles faster than `jax.random`."""
    bits = jnp.arange(1, count + 1, dtype=jnp.uint32) * jnp.uint32(0x9E3779B1)
    return (bits ^ (bits >> 15)) * jnp.uint32(0x85EBCA6B)
