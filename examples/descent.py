"""Proximal gradient descent from the building blocks, checked against the solver."""

import jax
import jax.numpy as jnp

import jaxreg

X = jax.random.normal(jax.random.key(0), (200, 6))
y = X[:, 0] - 2 * X[:, 1] + 0.5 * jax.random.normal(jax.random.key(1), (200,))
lam = 0.1


def step(params, _):
    return jaxreg.prox_step(params, X, y, lam, lr=0.2), jaxreg.cost(params, X, y, lam)


start = jaxreg.Params(coef=jnp.zeros(6), intercept=jnp.zeros(()))
params, costs = jax.lax.scan(step, start, length=100)

print(f"The cost fell from {costs[0]:.3f} to {costs[-1]:.3f}.")
print("descent:", params.coef.round(3))
print("fit:    ", jaxreg.fit(X, y, lam).coef.round(3))
