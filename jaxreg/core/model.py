"""The objective in the user's own units."""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxreg.core.design import Matrix, design_of
from jaxreg.core.layout import Layout
from jaxreg.core.losses import Loss
from jaxreg.core.penalties import Bounded, Grouped, Grouping, Penalty
from jaxreg.core.safe import reciprocal, safe_sqrt
lazy from jaxreg.core.moments import Moments  # which imports this module


class Params(NamedTuple):
    """The parameters of a linear model: η = X @ coef + intercept."""

    coef: Array
    intercept: Array


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Bounds:
    """Each has the shape of the coefficients."""

    lower: Array
    upper: Array
    #: False is a promise.
    may_exclude_zero: bool = field(metadata={"static": True})


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Model:
    """Checked data and model options. The weights sum to 1."""

    #: A `Matrix`; or, until it is placed, a NumPy array.
    X: Any
    #: Of shape (n,), or (n, K) for K outputs, as the offset is.
    y: Array
    weights: Array
    offset: Array
    l1_ratio: Array
    #: Per column, even if there are groups.
    penalty_factor: Array | None
    loss: Loss = field(metadata={"static": True})
    fit_intercept: bool = field(metadata={"static": True})
    standardize: bool = field(metadata={"static": True})
    #: At most one of these two is given.
    groups: Grouping | None = None
    bounds: Bounds | None = None
    #: For least squares, these may take the place of the rows. One blank row then stands in.
    moments: Moments | None = None

    @property
    def coef_shape(self) -> tuple[int, ...]:
        return self.X.shape[1], *self.y.shape[1:]

    @property
    def layout(self) -> Layout:
        return Layout(math.prod(self.y.shape[1:]))

    @property
    def factors(self) -> Array:
        ones = jnp.ones(self.X.shape[1], self.X.dtype)
        return ones if self.penalty_factor is None else self.penalty_factor

    @property
    def excluded(self) -> Array:
        return jnp.isinf(self.factors)

    def penalty(self, unit: Array | None = None) -> Penalty:
        """The penalty at λ = 1 on coef · unit, for a flat coef and one `unit` per column.

        Excluded columns, and the units of the bounds, are left to the caller.
        """
        factors, repeated = jnp.where(self.excluded, 0, self.factors), self.layout.repeated
        if unit is None:
            unit = column_sd(self.X, self.weights) if self.standardize else jnp.ones_like(factors)
        l1, l2 = factors * self.l1_ratio, repeated(factors * (1 - self.l1_ratio) * unit**2)
        if self.groups is not None:
            common, size = _smallest_and_size(self.groups.ids, unit)
            l1 = l1 * jnp.sqrt(size) * common * (unit > 0)
            return Grouped(repeated(l1), l2, repeated(unit * reciprocal(common)), self.groups)
        if self.bounds is not None:
            lower, upper = self.bounds.lower.ravel(), self.bounds.upper.ravel()
            return Bounded(repeated(l1 * unit), l2, lower, upper)
        return Penalty(repeated(l1 * unit), l2)

    def allowed(self, coef: Array) -> Array:
        """The nearest coefficients that the bounds and the excluded columns allow."""
        if self.bounds is not None:  # clip would halve the derivative at a bound
            coef = jnp.where(coef < self.bounds.lower, self.bounds.lower, coef)
            coef = jnp.where(coef > self.bounds.upper, self.bounds.upper, coef)
        return jnp.where(self.excluded, 0, coef.T).T

    def mean_loss(self, params: Params) -> Array:
        eta = self.X @ params.coef + self.offset
        if self.fit_intercept:
            eta = eta + params.intercept
        return jnp.sum(self.loss.value(eta.T, self.y.T) @ self.weights)


def _smallest_and_size(ids: Array | None, unit: Array) -> tuple[Array, Array]:
    """Per column, its group's smallest positive unit, with no derivative, and the group's size."""
    unit, ones = lax.stop_gradient(unit), jnp.ones_like(unit)
    if ids is None:
        return unit, ones
    smallest = jax.ops.segment_min(jnp.where(unit > 0, unit, jnp.inf), ids, len(ids))[ids]
    return jnp.where(unit > 0, smallest, 0), jax.ops.segment_sum(ones, ids, len(ids))[ids]


def column_sd(X: Matrix, weights: Array, counted: Array | None = None) -> Array:
    """Weighted standard deviations; exactly 0, with a finite derivative, where constant."""
    design = design_of(X)
    shifted = design_of(design.shifted(design.row(jnp.argmax(weights)), counted)[0])
    return safe_sqrt(shifted.centred(weights).squared_norms(weights))
