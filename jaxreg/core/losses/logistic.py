"""Two classes."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxreg.core.losses.base import Likelihood
from jaxreg.core.losses.entropy import moved, safe_log


class Logistic(Likelihood):
    """softplus(η) − y·η, for y in [0, 1]."""

    def value(self, eta: Array, y: Array) -> Array:
        return jax.nn.softplus(eta) - y * eta

    def conjugate(self, slope: Array, y: Array) -> Array:
        (first, below), (second, above) = moved(y, slope), moved(1 - y, -slope)
        return first * safe_log(first) + second * safe_log(second) + (below + above)

    def predict(self, eta: Array) -> Array:
        return jax.nn.sigmoid(eta)

    # Written out because sigmoid(η) − y cancels on confident rows, which decide nearly
    # separable problems.
    def slope(self, eta: Array, y: Array) -> Array:
        positive = eta >= 0
        tail = jax.nn.sigmoid(jnp.where(positive, -eta, eta))
        return jnp.where(positive, (1 - y) - tail, tail - y)

    def curvature(self, eta: Array, y: Array) -> Array:
        odds = jnp.exp(-jnp.abs(eta))
        return odds / (1 + odds) ** 2
