"""What the solvers may ask of a loss."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import Array


@dataclass(frozen=True, eq=False)
class Loss(ABC):
    """A convex loss with a continuous slope. Define `value` and `conjugate`; the rest follows.

    Both act elementwise. Attributes are compiled in, so they must be hashable.
    """

    #: True only for (η − y)² / 2, for which the solvers have shortcuts.
    is_squared: ClassVar[bool] = False
    #: Whether the curvature may vanish where the slope does not, so that Newton steps need damping.
    needs_damping: ClassVar[bool] = True
    #: Whether `divergence` subtracts nearly equal numbers.
    cancels: ClassVar[bool] = True

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __hash__(self) -> int:
        return hash((type(self), *vars(self).values()))

    def __init_subclass__(cls) -> None:
        # Equal losses share compiled code, and a dataclass would compare only its own fields.
        cls.__eq__, cls.__hash__ = Loss.__eq__, Loss.__hash__  # type: ignore[method-assign]

    @abstractmethod
    def value(self, eta: Array, y: Array) -> Array:
        """The loss of predicting `eta` for `y`."""

    @abstractmethod
    def conjugate(self, slope: Array, y: Array) -> Array:
        """sup over η of slope·η − value(η, y), which the duality gap needs."""

    def predict(self, eta: Array) -> Array:
        """The inverse link."""
        return eta

    def slope(self, eta: Array, y: Array) -> Array:
        """The first derivative in η."""
        return jax.grad(lambda eta: self.value(eta, y).sum())(eta)

    def curvature(self, eta: Array, y: Array) -> Array:
        """The second derivative in η."""
        return jax.grad(lambda eta: self.slope(eta, y).sum())(eta)

    def bend(self, eta: Array, y: Array, move: Array) -> Array:
        """How the slope changes as η moves, to first order."""
        return self.curvature(eta, y) * move

    def slope_over(self, eta: Array, y: Array, move: Array, start: Array, end: Array) -> Array:
        """A slope at least as steep as the chord over a move, given those at its two ends."""
        return (self.slope(eta + move / 2, y) + end) / 2

    def divergence(self, eta: Array, slope: Array, y: Array) -> Array:
        """The Fenchel-Young gap, which is 0 only for the slope at `eta`."""
        return self.value(eta, y) + self.conjugate(slope, y) - slope * eta

    def excess(self, eta: Array, y: Array) -> Array:
        """The loss above its minimum: half the deviance."""
        return self.divergence(eta, jnp.zeros_like(y), y)

    def y_size(self, y: Array, weights: Array) -> Array:
        """A c such that dividing y by c only takes log c off η and divides the excess by c."""
        return jnp.ones((), y.dtype)

    def guess_intercept(self, y: Array, weights: Array, offset: Array) -> Array:
        """Where the search for the null model starts."""
        return -offset @ weights


class Likelihood(Loss):
    """A loss whose curvature changes by a factor of at most exp(`reach`) over a move in η."""

    needs_damping = False

    def reach(self, move: Array) -> Array:
        return jnp.abs(move)

    def slope_over(self, eta: Array, y: Array, move: Array, start: Array, end: Array) -> Array:
        # Within this reach, the chord is under 72% of the way from one slope to the other.
        return jnp.where(self.reach(move) < 3, (start + 3 * end) / 4, end)
