"""What scaling needs to know about the data. With a Gram matrix, that is all of least squares."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxreg.core.design import design_of
from jaxreg.core.model import Model
from jaxreg.core.safe import reciprocal
from jaxreg.core.sums import max_and_sums


class Moments(NamedTuple):
    """Weighted, and about the means if there is an intercept. y counts only for squared loss."""

    X_mean: Array
    squares: Array
    y_mean: Array
    #: Of all responses together.
    y_spread: Array
    gram: Array | None
    #: With the Gram matrix, the columns' products with y / y_spread, one row per response.
    cross: Array | None
    #: The columns' variances, if `squares` are about zero and the rows are not kept.
    variances: Array | None = None


def measure(model: Model, with_gram: bool) -> Moments:
    weights, design, zero = model.weights, design_of(model.X), jnp.zeros((), model.X.dtype)
    if model.fit_intercept:
        design = design.centred(weights)
    is_centred = model.loss.is_squared and model.fit_intercept
    y_mean = weights @ model.y if is_centred else jnp.zeros_like(model.y[0])
    y = model.y - y_mean
    spread = _root_mean_square(weights, y.T) if model.loss.is_squared else zero
    if not with_gram:
        return Moments(design.centre, design.squared_norms(weights), y_mean, spread, None, None)
    gram, layout = design.gram(weights, zero.dtype), model.layout
    cross = layout.split(layout.rmatvec(design, weights * y.T * reciprocal(spread)))
    return Moments(design.centre, jnp.diagonal(gram), y_mean, spread, gram, cross)


def pool(parts: Moments, shares: Array) -> Moments:
    """The moments of several sets of rows together, given each one's share of the weight.

    Nothing is subtracted from a total, so a part with no share leaves no rounding behind.
    """
    X_mean, y_mean = shares @ parts.X_mean, shares @ parts.y_mean
    X_shifts, y_shifts = parts.X_mean - X_mean, (shares > 0) * (parts.y_mean - y_mean).T
    spreads = (shares > 0) * parts.y_spread
    spread = _root_mean_square(shares, jnp.vstack([spreads, y_shifts]))

    def total(terms: Array | None, factors: Array) -> Array:
        return jax.tree.map(lambda terms: jnp.tensordot(shares * factors, terms, 1), terms)

    gram = total(parts.gram, jnp.ones_like(shares)) + (X_shifts.T * shares) @ X_shifts
    unit = reciprocal(spread)
    cross = total(parts.cross, spreads * unit) + (shares * y_shifts * unit) @ X_shifts
    return Moments(X_mean, jnp.diagonal(gram), y_mean, spread, gram, cross)


def about_zero(moments: Moments, X_level: Array, y_level: Array) -> Moments:
    """For a model with no intercept, from the centred moments of X and y less these levels."""
    X_mean, y_mean = moments.X_mean + X_level, moments.y_mean + y_level
    spread = _root_mean_square(
        jnp.ones_like(X_mean[:1]), jnp.append(moments.y_spread, y_mean)[:, None]
    )
    assert moments.gram is not None
    assert moments.cross is not None
    gram = moments.gram + jnp.outer(X_mean, X_mean)
    cross = (moments.cross * moments.y_spread + X_mean * y_mean[..., None]) * reciprocal(spread)
    zeros = jnp.zeros_like(X_mean), jnp.zeros_like(y_mean)
    return Moments(zeros[0], jnp.diagonal(gram), zeros[1], spread, gram, cross, moments.squares)


def _root_mean_square(weights: Array, values: Array) -> Array:
    """Along the last axis, summed over any other. It squares nothing that could overflow."""
    largest, _ = max_and_sums(jnp.abs(values.ravel()), [values.ravel()])
    return largest * jnp.sqrt(jnp.sum((values * reciprocal(largest)) ** 2 @ weights))
