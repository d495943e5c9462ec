"""Least squares."""

from jax import Array

from jaxreg.core.losses.base import Loss


class Squared(Loss):
    """(η − y)² / 2."""

    is_squared, needs_damping, cancels = True, False, False

    def value(self, eta: Array, y: Array) -> Array:
        return (eta - y) ** 2 / 2

    def conjugate(self, slope: Array, y: Array) -> Array:
        return slope * (slope / 2 + y)

    def divergence(self, eta: Array, slope: Array, y: Array) -> Array:
        return (eta - y - slope) ** 2 / 2
