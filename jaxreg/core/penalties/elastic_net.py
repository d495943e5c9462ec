"""The elastic net, which the other penalties extend."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxreg.core.sums import max_and_sums

# An L1 weight that no gradient reaches.
PROHIBITIVE = 1e15


def soft_threshold(x: ArrayLike, threshold: ArrayLike) -> Array:
    """Move `x` toward zero by `threshold`, stopping at exactly zero. NumPy input stays NumPy."""
    xp: Any = jnp if isinstance(x, Array) or isinstance(threshold, Array) else np
    x = xp.asarray(x)
    return xp.where(abs(x) <= threshold, 0, x - xp.sign(x) * xp.minimum(threshold, abs(x)))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Penalty:
    """Σ l1·|coef| + l2·coef²/2. The weights include λ once `times` has been applied.

    A `gradient` argument is always the loss's.
    """

    l1: Array
    l2: Array

    #: Whether it has neither groups nor bounds.
    is_plain: ClassVar[bool] = True

    def times(self, lam: Array) -> Self:
        return replace(self, l1=lam * self.l1, l2=lam * self.l2)

    def for_lanes(self, lams: Array) -> Self:
        """`times` each λ, for coefficients with one column per λ. Methods that sum do not apply."""
        weights = {k: v[:, None] for k, v in vars(self).items() if isinstance(v, Array)}
        return replace(self, **weights).times(lams)

    def take(self, columns: Array) -> Self:
        return jax.tree.map(lambda weights: weights[columns], self)

    @property
    def free(self) -> Array:
        """The coefficients that are not penalised at all."""
        return (self.l1 == 0) & (self.l2 == 0)

    def prohibitive(self) -> Self:
        """What the penalty amounts to from `lam_max` up: only the free coefficients may move."""
        zero = jnp.zeros_like(self.l1)
        return replace(self, l1=jnp.where(self.free, zero, PROHIBITIVE), l2=zero)

    def sign(self, coef: Array) -> Array:
        """The gradient of the L1 term over l1, and 0 at its corner."""
        return jnp.sign(coef)

    def entering_sign(self, gradient: Array) -> Array:
        return jnp.sign(-gradient)

    def is_active(self, coef: Array) -> Array:
        return coef != 0

    def bend(self, coef: Array) -> Array:
        """The L1 term's curvature, which only groups have."""
        return jnp.zeros_like(coef)

    def value(self, coef: Array) -> Array:
        # sign(c)·c has derivative 0 at 0, where jnp.abs has 1.
        return jnp.sum(self.l1 * self.sign(coef) * coef + self.l2 * coef**2 / 2)

    def change(self, old: Array, new: Array) -> Array:
        """value(new) − value(old), accurate however close the two are."""
        ridge = self.l2 * (new - old) * (new + old) / 2
        return jnp.sum(self.l1 * (jnp.abs(new) - jnp.abs(old)) + ridge)

    def prox(self, coef: Array, step: ArrayLike) -> Array:
        return self.shrink(coef, step)

    def shrink(self, coef: Array, step: ArrayLike) -> Array:
        """`prox` in closed form, for steps that are the inverse of a `metric`."""
        return soft_threshold(coef, step * self.l1) / (1 + step * self.l2)

    def metric(self, curvature: Array, gradient: Array) -> Array:
        return curvature

    def gradient(self, coef: Array, sign: Array) -> Array:
        """The gradient where each coefficient has, or is about to take, this `sign`."""
        return self.l1 * sign + self.l2 * coef

    def subgradient(self, coef: Array, gradient: Array) -> Array:
        """The subgradient at `coef` that comes closest to cancelling `gradient`."""
        at_zero = -self._absorbed(gradient)
        return jnp.where(self.is_active(coef), self.gradient(coef, jnp.sign(coef)), at_zero)

    def piece(self, sign: Array) -> tuple[Array, Array]:
        """The ends of the interval on which a coefficient of this `sign` meets no corner."""
        corner, far = self.l1 * sign, jnp.full_like(self.l1, jnp.inf)
        return jnp.where(corner > 0, 0, -far), jnp.where(corner < 0, 0, far)

    def clip(self, coef: Array) -> Array:
        """The nearest coefficients that are allowed."""
        return coef

    def is_pinned(self, coef: Array) -> Array:
        """Whether a coefficient is at a bound."""
        return jnp.zeros_like(coef, bool)

    def net_gradient(self, coef: Array, gradient: Array) -> Array:
        """What is left of `gradient` once the bounds have pushed back."""
        return gradient

    def confine(self, guess: Array, known: Array) -> Array:
        """An extrapolation from `known`, stopped at any corner on the way."""
        return self.clip(jnp.where(guess * jnp.sign(known) > 0, guess, 0))

    def pull(self, gradient: Array) -> Array:
        """How hard `gradient` draws each coefficient from where a large λ holds it."""
        return jnp.abs(gradient)

    @property
    def hold(self) -> Array:
        """The largest `pull` that the penalty withstands."""
        return self.l1

    def pressure(self, gradient: Array, noise: Array) -> Array:
        """A coefficient leaves zero where this is above 1."""
        return self.pull(gradient) / (self.l1 + noise)

    def dual_gap(
        self, coef: Array, gradient: Array, noise: Array, outputs: int = 1
    ) -> tuple[Array, Array]:
        """The factor that makes `gradient` dual feasible, and the penalty's part of the gap."""
        gradient = self.net_gradient(coef, gradient)
        is_ridge, absorbed = self.l2 > 0, self._absorbed(self._denoised(coef, gradient, noise))
        excess = jnp.maximum(jnp.abs(gradient - absorbed + self.l2 * coef) - noise, 0)
        # One division serves both: a ridge column's gap, and any other's infeasibility.
        ratio = excess / jnp.where(is_ridge, self.l2, jnp.abs(absorbed) + noise)
        ridge_terms = jnp.where(is_ridge, ratio * excess / 2, 0)
        terms = (self.l1 * self.sign(coef) + absorbed) * coef + ridge_terms
        overshoot, unshrunk, alignment, blur = max_and_sums(
            jnp.where(is_ridge, 0, ratio), [terms, gradient * coef, noise * jnp.abs(coef)]
        )
        shrink = 1 / (1 + overshoot)
        # Coefficients so large that rounding blurs η cannot be certified. Each output has a share.
        rounding = (16 * blur) ** 2 / outputs
        return shrink, unshrunk + (1 - shrink) * jnp.maximum(-alignment, 0) + rounding

    def _absorbed(self, gradient: Array) -> Array:
        """As much of `gradient` as the L1 term can cancel."""
        return jnp.clip(gradient, -self.l1, self.l1)

    def _denoised(self, coef: Array, gradient: Array, noise: Array) -> Array:
        return gradient
