"""The cost, its gradient and single descent steps, in the user's units."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxreg.core.model import Model, Params


@jax.jit
def cost(params: Params, model: Model, lam: Array) -> Array:
    forbidden = jnp.any(jnp.abs(model.allowed(params.coef) - params.coef) > 0)
    penalty = model.penalty().times(lam).value(params.coef.ravel())
    return model.mean_loss(params) + penalty + jnp.where(forbidden, jnp.inf, 0)


@jax.jit
def gradient(params: Params, model: Model, lam: Array) -> Params:
    return jax.grad(cost)(params, model, lam)


@jax.jit
def gd_step(params: Params, model: Model, lam: Array, lr: Array) -> Params:
    coef, intercept = _step(params, gradient(params, model, lam), lr)
    return Params(model.allowed(coef), intercept)


@jax.jit
def prox_step(params: Params, model: Model, lam: Array, lr: Array) -> Params:
    coef, intercept = _step(params, jax.grad(model.mean_loss)(params), lr)
    shrunk = model.penalty().times(lam).prox(coef.ravel(), lr)
    return Params(model.allowed(shrunk.reshape(coef.shape)), intercept)


def _step(params: Params, direction: Params, lr: Array) -> Params:
    return jax.tree.map(lambda value, slope: value - lr * slope, params, direction)
