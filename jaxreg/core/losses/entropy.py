"""What the conjugates of the losses for classes and counts share."""

import jax.numpy as jnp
from jax import Array

from jaxreg.core.precision import TINY, get_eps


def moved(y: Array, slope: Array) -> tuple[Array, Array]:
    """The mean y + slope, and a term that is infinite where it is negative beyond rounding."""
    mean, eps = y + slope, get_eps(slope.dtype)
    return mean, jnp.where(mean >= -eps * jnp.abs(slope) - max(eps**3, TINY), 0, jnp.inf)


def safe_log(x: Array) -> Array:
    """Finite at 0, as its derivative is."""
    return jnp.log(jnp.maximum(x, TINY))
