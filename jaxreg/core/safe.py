"""Functions that stay finite at zero, as their derivatives do."""

import jax.numpy as jnp
from jax import Array


def safe_sqrt(x: Array) -> Array:
    """√x, with derivative 0 at 0."""
    return jnp.where(x == 0, 0, jnp.sqrt(jnp.where(x == 0, 1, x)))


def reciprocal(x: Array) -> Array:
    """1/x, and 0 at 0."""
    return jnp.where(x == 0, 0, 1 / jnp.where(x == 0, 1, x))
