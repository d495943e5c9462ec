"""Ridge regression in closed form, by pseudo-inverses of X itself, which square no error."""

from dataclasses import replace

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxreg.core.design import design_of
from jaxreg.core.model import Model, Params
from jaxreg.core.precision import get_eps
from jaxreg.core.safe import reciprocal, safe_sqrt


@jax.jit
def ridge(model: Model, lam: Array) -> Params:
    """The minimiser; of several, the one with the smallest penalty."""
    if model.y.ndim > 1:  # under `vmap` the responses share the pseudo-inverses
        each = jax.vmap(lambda y, offset: ridge(replace(model, y=y, offset=offset), lam), 1, -1)
        return each(model.y, model.offset)
    weights, y, l2 = model.weights, model.y - model.offset, model.penalty().l2
    X = design_of(model.X).block(jnp.int32(0), len(y))
    X_mean, y_mean = jnp.zeros_like(X[0]), jnp.zeros_like(y[0])
    if model.fit_intercept:
        row = X[jnp.argmax(weights)]  # subtracted first, so that constant columns become exactly 0
        X_mean, y_mean = row + weights @ (X - row), weights @ y
    X, y = jnp.where(model.excluded, 0, X - X_mean), y - y_mean
    A, roots = safe_sqrt(weights)[:, None] * X, (safe_sqrt(l2), safe_sqrt(lam))
    coef = _solve(A, safe_sqrt(weights) * y, *roots)

    # Square roots lose the derivative of a weight or a penalty that is 0. This restores it.
    lost = jnp.where(weights == 0, weights * (y - X @ coef), 0) @ X
    lost -= jnp.where(lam * l2 == 0, lam * l2 * coef, 0)
    coef = jnp.where(jnp.any(A != 0, axis=0), coef + _response(lost, A, *roots), 0)
    return Params(coef, y_mean - X_mean @ coef)


def _solve(A: Array, b: Array, root_l2: Array, root_lam: Array) -> Array:
    """Minimise ‖Aθ − b‖² + λ Σ l2·θ²."""
    n, p = A.shape
    return (_tall if p <= n else _wide)(A, b, root_l2, root_lam)


def _tall(A: Array, b: Array, root_l2: Array, root_lam: Array) -> Array:
    A, b = jnp.vstack([A, jnp.diag(root_lam * root_l2)]), jnp.pad(b, (0, len(root_l2)))
    # Penalty units pick the right solution where there are many; unit columns then recover
    # whatever the first pseudo-inverse mistook for rounding.
    coef = _least_squares(A, b, jnp.where(root_l2 > 0, reciprocal(root_l2), 1))
    return coef + _least_squares(A, b - A @ coef, reciprocal(_norms(A)))


def _wide(A: Array, b: Array, root_l2: Array, root_lam: Array) -> Array:
    """Ridge is the minimum-norm solution of [A / √l2, √λ·I] (θ, slack) = b.

    Unpenalised or huge columns would swamp that matrix. So each of the n largest is split in two
    copies with the same joint penalty: a tame one that stays, and one that is solved for directly.
    """
    n, size = len(A), lax.stop_gradient(_norms(A))
    reach = lax.stop_gradient(jnp.where(size > 0, size / root_l2, 0))
    heavy = lax.top_k(reach, n)[1]
    others = reach.at[heavy].set(0)
    cap = lax.stop_gradient(jnp.max(others, where=others < jnp.inf, initial=root_lam))
    cap = jnp.where(cap > 0, cap, 1)
    tame = lax.stop_gradient(jnp.minimum(reach / 2, cap) * reciprocal(size))[heavy]
    nearly_free = cap * reciprocal(size) / get_eps(A.dtype) ** 0.5
    unit = jnp.where(root_l2 > 0, reciprocal(root_l2), nearly_free).at[heavy].set(tame)

    inverse = _pinv(jnp.hstack([A * unit, root_lam * jnp.eye(n, dtype=A.dtype)]))
    rest = root_l2[heavy] / jnp.sqrt(1 - (root_l2[heavy] * tame) ** 2)
    direct = _tall(inverse @ A[:, heavy], inverse @ b, rest, jnp.ones_like(root_lam))
    return (unit * (inverse @ (b - A[:, heavy] @ direct))[:-n]).at[heavy].add(direct)


@jax.custom_jvp
def _response(pull: Array, A: Array, root_l2: Array, root_lam: Array) -> Array:
    """(AᵀA + λ·diag(l2))⁺ `pull`, for a `pull` that is zero but has a derivative."""
    return jnp.zeros_like(pull)


@_response.defjvp
def _(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    (_, A, root_l2, root_lam), pull = primals, tangents[0]
    penalty = (root_lam * root_l2) ** 2
    # On unpenalised columns the pull is a change in b; on others, in the penalty's centre.
    unit = jnp.where(penalty == 0, reciprocal(_norms(A)), 0)
    b = (unit * pull) @ _pinv(A * unit)
    centre = (pull - b @ A) * reciprocal(penalty)
    return _response(*primals), centre + _solve(A, b - A @ centre, root_l2, root_lam)


def _least_squares(A: Array, b: Array, unit: Array) -> Array:
    return unit * (_pinv(A * unit) @ b)


def _norms(A: Array) -> Array:
    return safe_sqrt(jnp.sum(A**2, axis=0))


def _pinv(A: Array) -> Array:
    # The default cut-off grows with the rows, and in float32 would drop real directions.
    return jnp.linalg.pinv(A, rtol=(16 + min(A.shape) ** 0.5) * get_eps(A.dtype))
