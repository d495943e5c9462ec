"""Any number of classes."""

import jax.numpy as jnp
from jax import Array, lax

from jaxreg.core.losses.base import Likelihood
from jaxreg.core.losses.entropy import moved, safe_log
from jaxreg.core.precision import TINY, get_eps
from jaxreg.core.sums import across

# η and y have the classes on this axis, and the rows after it.
CLASSES = -2


class Multinomial(Likelihood):
    """logsumexp(η) − y·η, as one term per class. y holds each class's share of a row.

    Its Hessian has `curvature` on the diagonal, and minus two probabilities' product off it.
    """

    def value(self, eta: Array, y: Array) -> Array:
        eta = _below_top(eta)
        return y * (jnp.log(across(jnp.exp(eta), CLASSES)) - eta)

    def conjugate(self, slope: Array, y: Array) -> Array:
        shares, barrier = moved(y, slope)
        return shares * safe_log(shares) + barrier

    def predict(self, eta: Array) -> Array:
        odds = jnp.exp(_below_top(eta))
        return odds * (1 / across(odds, CLASSES))

    def slope(self, eta: Array, y: Array) -> Array:
        chance = self.predict(eta)
        return chance * (1 - y) - y * _rest(chance)

    def curvature(self, eta: Array, y: Array) -> Array:
        chance = self.predict(eta)
        return chance * _rest(chance)

    def bend(self, eta: Array, y: Array, move: Array) -> Array:
        chance = self.predict(eta)
        return chance * relative(chance, move)

    def reach(self, move: Array) -> Array:
        return 2 * across(jnp.abs(move), CLASSES, jnp.maximum)

    def divergence(self, eta: Array, slope: Array, y: Array) -> Array:
        return self.value(eta, y + slope) + self.conjugate(slope, y)

    def guess_intercept(self, y: Array, weights: Array, offset: Array) -> Array:
        # A class that a fold lacks starts so low that no step is needed, or taken.
        return (
            jnp.log(jnp.maximum(y @ weights, max(get_eps(y.dtype) ** 4, TINY))) - offset @ weights
        )


def relative(chance: Array, move: Array) -> Array:
    """The change in the log-probabilities. It keeps its digits on confident rows."""
    move -= across(jnp.where(chance > 0.6, move, 0), CLASSES)
    return move - across(chance * move, CLASSES)


def _rest(chance: Array) -> Array:
    """1 − chance, likewise."""
    is_likely = chance > 0.6
    return jnp.where(is_likely, across(jnp.where(is_likely, 0, chance), CLASSES), 1 - chance)


def _below_top(eta: Array) -> Array:
    return eta - across(lax.stop_gradient(eta), CLASSES, jnp.maximum)
