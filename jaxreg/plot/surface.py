"""The loss over a plane of two coefficients, with the intercept at its best for each pair."""

from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from scipy.interpolate import RectBivariateSpline  # type: ignore[import-untyped]

from jaxreg.core.model import Model

# Each node costs passes over the rows, so a spline fills in between. It is exact for squared loss.
# The counts are odd, which puts a point on the centre.
NODES, POINTS = 41, 401
# With few rows, more nodes are cheap, and nearly separable classes give the loss sharp bends.
FEW_ROWS, MORE_NODES = 1000, 121
# The mesh is cosh(this) times finer at its centre, where a contour must be seen to touch.
FOCUS = 4.0
# Enough for the intercept's search even if every step is a bisection.
MAX_STEPS = 40


class Surface(NamedTuple):
    #: Shape (POINTS, POINTS, 2).
    coef: np.ndarray
    loss: np.ndarray
    at_centre: float


def loss_surface(model: Model, centre: np.ndarray, intercept: float, reach: np.ndarray) -> Surface:
    """Cover the ellipse around `centre` whose semi-axes are `reach`. The model is NumPy float64."""
    X, weights = np.asarray(model.X), np.asarray(model.weights)
    offset = model.offset + X @ centre + intercept
    X = (X - model.fit_intercept * (weights @ X)) * reach
    # Along the principal axes, even the thin valley of collinear columns follows the mesh.
    axes = np.linalg.eigh(X.T * weights @ X).eigenvectors
    nodes = _ticks(MORE_NODES if len(X) <= FEW_ROWS else NODES)
    with jax.enable_x64(True):
        turned = replace(model, X=X @ axes, offset=offset)
        losses = np.asarray(_losses(turned, _mesh(nodes).reshape(-1, 2))).reshape(len(nodes), -1)
    spline, points = RectBivariateSpline(nodes, nodes, losses), _ticks(POINTS)
    # A convex loss lies above its tangent plane. This keeps the spline's ripples there too.
    tangent = spline.ev(0, 0) + _mesh(points) @ [spline.ev(0, 0, dx=1), spline.ev(0, 0, dy=1)]
    loss = np.maximum(spline(points, points), tangent)
    coef = centre + _mesh(points) @ axes.T * reach
    return Surface(coef, loss, loss[POINTS // 2, POINTS // 2])


def _ticks(count: int) -> np.ndarray:
    return np.sinh(np.linspace(-FOCUS, FOCUS, count)) / np.sinh(FOCUS)


def _mesh(ticks: np.ndarray) -> np.ndarray:
    return np.stack(np.meshgrid(ticks, ticks, indexing="ij"), axis=-1)


class _Search(NamedTuple):
    intercept: Array
    low: Array
    high: Array
    step: Array
    taken: Array


@jax.jit
def _losses(model: Model, coefs: np.ndarray) -> Array:
    """The model's offset holds the centre's fit, so its best intercept at coef = 0 is 0."""

    def at(coef: Array) -> Array:
        moved = model.X @ coef
        eta = model.offset + moved
        if model.fit_intercept and not model.loss.is_squared:  # else centring has done this
            eta += _best_intercept(model, eta, jnp.abs(moved).max())
        return model.weights @ model.loss.value(eta, model.y)

    return lax.map(at, coefs)


def _best_intercept(model: Model, eta: Array, bound: Array) -> Array:
    """Newton's method within ± `bound`: the intercept moves no further than some row's η has."""

    def narrow(search: _Search) -> _Search:
        now = search.intercept
        slope = model.weights @ model.loss.slope(eta + now, model.y)
        newton = now - slope / (model.weights @ model.loss.curvature(eta + now, model.y))
        low, high = jnp.where(slope <= 0, now, search.low), jnp.where(slope >= 0, now, search.high)
        new = jnp.where((low <= newton) & (newton <= high), newton, (low + high) / 2)
        return _Search(new, low, high, new - now, search.taken + 1)

    def moving(search: _Search) -> Array:
        return (jnp.abs(search.step) > 1e-5 * bound) & (search.taken < MAX_STEPS)

    start = _Search(jnp.zeros_like(bound), -bound, bound, bound, jnp.int32(0))
    return lax.while_loop(moving, narrow, start).intercept
