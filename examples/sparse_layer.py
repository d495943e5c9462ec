"""A network whose first layer learns which of its 20 inputs matter, trained with optax."""

import jax
import jax.numpy as jnp
import optax

from jaxreg.optax import prox_adam

keys = jax.random.split(jax.random.key(0), 4)
X = jax.random.normal(keys[0], (512, 20))
y = jnp.tanh(X[:, 0] - X[:, 1]) + jnp.sin(X[:, 2]) + 0.1 * jax.random.normal(keys[1], (512,))
params = {
    "hidden": 0.3 * jax.random.normal(keys[2], (20, 8)),
    "bias": jnp.zeros(8),
    "output": 0.3 * jax.random.normal(keys[3], (8,)),
}
optimizer = prox_adam(0.03, lam=0.02, mask={"hidden": True, "bias": False, "output": True})


def loss(params):  # without the penalty, which the optimizer applies
    prediction = jnp.tanh(X @ params["hidden"] + params["bias"]) @ params["output"]
    return jnp.mean((prediction - y) ** 2) / 2


@jax.jit
def step(params, state):
    updates, state = optimizer.update(jax.grad(loss)(params), state, params)
    return optax.apply_updates(params, updates), state


state = optimizer.init(params)
for _ in range(1000):
    params, state = step(params, state)

inputs = jnp.flatnonzero(params["hidden"].any(axis=1)).tolist()
print(f"Loss {loss(params):.3f}, with {(params['hidden'] == 0).mean():.0%} of the layer exactly 0.")
print("Inputs in use:", inputs)
