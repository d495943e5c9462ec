"""The elastic net within bounds."""

from dataclasses import dataclass
from typing import Self

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxreg.core.penalties.elastic_net import Penalty
from jaxreg.core.precision import get_eps

# A step to a bound, or a change of units, may miss it by this many roundings.
ROUNDINGS = 4


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Bounded(Penalty):
    """`value` is that of coefficients inside the bounds, which need not include zero."""

    lower: Array
    upper: Array

    is_plain = False

    @property
    def anchor(self) -> Array:
        """Where a large λ holds the coefficients."""
        return self.clip(jnp.zeros_like(self.l1))

    def prohibitive(self) -> Self:
        lower, upper = (jnp.where(self.free, b, self.anchor) for b in (self.lower, self.upper))
        zero = jnp.zeros_like(self.l1)
        return type(self)(jnp.where(self.free, zero, 1), zero, lower, upper)

    def shrink(self, coef: Array, step: ArrayLike) -> Array:
        return self.clip(super().shrink(coef, step))

    def subgradient(self, coef: Array, gradient: Array) -> Array:
        return jnp.where(
            self._is_held(coef, gradient), -gradient, super().subgradient(coef, gradient)
        )

    def piece(self, sign: Array) -> tuple[Array, Array]:
        left, right = super().piece(sign)
        return jnp.clip(left, self.lower, self.upper), jnp.clip(right, self.lower, self.upper)

    def clip(self, coef: Array) -> Array:
        return snapped(coef, self.lower, self.upper)

    def is_pinned(self, coef: Array) -> Array:
        return (coef <= self.lower) | (coef >= self.upper)

    def net_gradient(self, coef: Array, gradient: Array) -> Array:
        return jnp.where(self._is_held(coef, gradient), -self._own_gradient(coef), gradient)

    def confine(self, guess: Array, known: Array) -> Array:
        return jnp.where(self.is_pinned(known), known, super().confine(guess, known))

    def pull(self, gradient: Array) -> Array:
        return jnp.where(self._blocks(self.anchor, gradient), 0, jnp.abs(gradient))

    @property
    def hold(self) -> Array:
        return self.l1 + self.l2 * jnp.abs(self.anchor)

    def _own_gradient(self, coef: Array) -> Array:
        return self.gradient(coef, jnp.sign(coef))

    def _is_held(self, coef: Array, gradient: Array) -> Array:
        return self._blocks(coef, gradient + self._own_gradient(coef))

    def _blocks(self, coef: Array, gradient: Array) -> Array:
        return jnp.where(gradient > 0, coef <= self.lower, coef >= self.upper)


def snapped(coef: Array, lower: Array, upper: Array) -> Array:
    """Clipped, and exactly at any bound that it is within rounding of."""
    margin = ROUNDINGS * get_eps(coef.dtype) * jnp.abs(coef)
    return jnp.where(coef - margin <= lower, lower, jnp.where(coef + margin >= upper, upper, coef))
