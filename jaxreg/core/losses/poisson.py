"""Counts and rates."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxreg.core.losses.base import Likelihood
from jaxreg.core.losses.entropy import moved, safe_log


class Poisson(Likelihood):
    """exp(η) − y·η, for y ≥ 0."""

    cancels = False

    def value(self, eta: Array, y: Array) -> Array:
        return jnp.exp(eta) - y * eta

    def conjugate(self, slope: Array, y: Array) -> Array:
        mean, barrier = moved(y, slope)
        return mean * (safe_log(mean) - 1) + barrier

    def predict(self, eta: Array) -> Array:
        return jnp.exp(eta)

    def slope(self, eta: Array, y: Array) -> Array:
        return jnp.exp(eta) - y

    def curvature(self, eta: Array, y: Array) -> Array:
        return jnp.exp(eta)

    def divergence(self, eta: Array, slope: Array, y: Array) -> Array:
        mean, barrier = moved(y, slope)
        miss = eta - safe_log(mean)
        # Large counts are fitted so closely that the plain form would be all rounding.
        is_close = jnp.abs(miss) < 0.01
        near = jnp.where(is_close, miss, 0)
        series = jnp.polyval(1 / jnp.array([5040, 720, 120, 24, 6, 2], eta.dtype), near) * near**2
        return jnp.where(is_close, mean * series, jnp.exp(eta) - mean * (1 + miss)) + barrier

    def y_size(self, y: Array, weights: Array) -> Array:
        return y @ weights

    def guess_intercept(self, y: Array, weights: Array, offset: Array) -> Array:
        return safe_log(y @ weights) - jax.nn.logsumexp(offset, b=weights)
