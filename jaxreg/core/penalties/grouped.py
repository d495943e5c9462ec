"""The group elastic net."""

from dataclasses import dataclass, field, replace
from typing import Self

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxreg.core import loops
from jaxreg.core.penalties.elastic_net import Penalty
from jaxreg.core.safe import reciprocal, safe_sqrt
from jaxreg.core.sums import across

# Newton's method for a group's norm is exact at once for equal steps, and slowest for very
# unequal ones.
PROX_STEPS = 30


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Grouping:
    """Each column has `width` adjacent coefficients, and they share its group."""

    #: Per column, its group, which is less than their number. With None, each is its own.
    ids: Array | None
    width: int = field(metadata={"static": True})

    def total(self, values: Array) -> Array:
        """For each coefficient, its group's sum."""
        return self._spread(self._sums(values))

    def norm(self, values: Array) -> Array:
        return self._spread(safe_sqrt(self._sums(values**2)))

    def take(self, columns: Array) -> Grouping:
        if self.ids is None:
            return self
        ids = self.ids[columns[:: self.width] // self.width]
        members = jnp.zeros_like(self.ids).at[ids].max(jnp.arange(len(ids), dtype=ids.dtype))
        return replace(self, ids=members[ids])

    def _sums(self, values: Array) -> Array:
        if self.width > 1:
            values = across(values.reshape(-1, self.width, *values.shape[1:]), 1)[:, 0]
        if self.ids is not None:
            places = jnp.zeros_like(values).at[self.ids]
            values = places.add(values, mode="promise_in_bounds", wrap_negative_indices=False)
        return values

    def _spread(self, values: Array) -> Array:
        if self.ids is not None:
            values = values.at[self.ids].get(mode="promise_in_bounds", wrap_negative_indices=False)
        return jnp.repeat(values, self.width, axis=0)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Grouped(Penalty):
    """Σ l1·‖scale·coef‖ over the groups, plus Σ l2·coef²/2. Within one, l2 goes as scale²."""

    #: At least 1, or 0 for a coefficient that is left out of its group. Then l1 is 0 too.
    scale: Array
    groups: Grouping

    is_plain = False

    def take(self, columns: Array) -> Self:
        weights = self.l1[columns], self.l2[columns], self.scale[columns]
        return type(self)(*weights, self.groups.take(columns))

    def norm(self, coef: Array) -> Array:
        return self.groups.norm(self.scale * coef)

    def sign(self, coef: Array) -> Array:
        return self.scale * (self.scale * coef * reciprocal(self.norm(coef)))

    def entering_sign(self, gradient: Array) -> Array:
        return jnp.where(self.scale > 0, -gradient * reciprocal(self.pull(gradient)), 0)

    def is_active(self, coef: Array) -> Array:
        return jnp.where(self.scale > 0, self.norm(coef), coef) != 0

    def bend(self, coef: Array) -> Array:
        """The L1 term's curvature across the direction of each group; infinite at its corner."""
        weight = self.l1 * self.scale**2
        return jnp.where(weight > 0, weight / self.norm(coef), 0)

    def change(self, old: Array, new: Array) -> Array:
        return self.rise(old, new - old)

    def rise(self, coef: Array, step: Array) -> Array:
        """`change`, with the digits of `step` that adding it would lose."""
        gain = self.l1 * self.scale * reciprocal(self.norm(coef) + self.norm(coef + step))
        return jnp.sum((gain * self.scale + self.l2 / 2) * step * (2 * coef + step))

    def prox(self, coef: Array, step: ArrayLike) -> Array:
        """Each coefficient shrinks by norm / (norm + its own threshold), for its final norm."""
        coef, threshold = self._without_ridge(coef, step)

        def newton(_: int, norm: Array) -> Array:
            gain = reciprocal(norm + threshold)
            shares = (self.scale * coef * gain) ** 2
            size, rate = self.groups.total(shares), self.groups.total(shares * gain)
            return jnp.maximum(norm + (safe_sqrt(size) - 1) * size * reciprocal(rate), 0)

        norm = loops.fori_loop(0, PROX_STEPS, newton, jnp.zeros_like(coef))
        return jnp.where(threshold > 0, norm * reciprocal(norm + threshold), 1) * coef

    def shrink(self, coef: Array, step: ArrayLike) -> Array:
        coef, threshold = self._without_ridge(coef, step)
        norm = self.norm(coef)
        return jnp.where(threshold > 0, jnp.maximum(1 - threshold / norm, 0), 1) * coef

    def metric(self, curvature: Array, gradient: Array) -> Array:
        """In proportion to scale², and like `curvature` in the direction that a group takes."""
        unit = reciprocal(self.scale)
        shares = (self.entering_sign(gradient) * unit) ** 2 + 1e-6 * unit**2
        mean = self.groups.total(shares * curvature * unit**2) / self.groups.total(shares)
        return jnp.where(self.scale > 0, mean * self.scale**2, curvature)

    def gradient(self, coef: Array, sign: Array) -> Array:
        return super().gradient(coef, jnp.where(self.is_active(coef), self.sign(coef), sign))

    def confine(self, guess: Array, known: Array) -> Array:
        along = self.groups.total(self.scale * guess * (self.scale * known))
        return jnp.where((along > 0) | (self.scale == 0), guess, 0)

    def pull(self, gradient: Array) -> Array:
        norm = self.groups.norm(gradient * reciprocal(self.scale))
        return jnp.where(self.scale > 0, norm, jnp.abs(gradient))

    def _absorbed(self, gradient: Array) -> Array:
        pull = self.pull(gradient)
        return jnp.where(pull > self.l1, self.l1 / pull, 1) * gradient

    def _denoised(self, coef: Array, gradient: Array, noise: Array) -> Array:
        """Or one column's rounding could swamp the pull of its whole group."""
        return gradient - jnp.clip(gradient + self.gradient(coef, 0 * coef), -noise, noise)

    def _without_ridge(self, coef: Array, step: ArrayLike) -> tuple[Array, Array]:
        damping = 1 / (1 + step * self.l2)
        return coef * damping, step * self.scale**2 * damping * self.l1
