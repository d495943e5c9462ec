"""Tune one penalty per feature by gradient descent on the validation loss."""

import jax
import jax.numpy as jnp
import numpy as np
import optax

import jaxreg

rng = np.random.default_rng(0)
truth = np.pad([2.0, -2.0, 2.0, -2.0, 2.0, -2.0], (0, 54))


def draw(rows):
    X = rng.standard_normal((rows, len(truth)))
    return jnp.asarray(X), jnp.asarray(X @ truth + rng.standard_normal(rows))


train, validation, test = draw(60), draw(300), draw(5000)


def error(fit, X, y):
    return jnp.mean((fit.predict(X) - y) ** 2, axis=-1)


path = jaxreg.fit_path(*train, lam_min_ratio=0.01)
single = path[error(path, *validation).argmin()]


def fit(log_factors):
    return jaxreg.fit(*train, single.lam, penalty_factor=jnp.exp(log_factors))


optimizer = optax.sgd(1.0, momentum=0.5)


@jax.jit
def step(log_factors, state):
    gradient = jax.grad(lambda log_factors: error(fit(log_factors), *validation))(log_factors)
    updates, state = optimizer.update(gradient, state)
    return optax.apply_updates(log_factors, updates), state


log_factors = jnp.zeros(len(truth))
state = optimizer.init(log_factors)
for _ in range(50):
    log_factors, state = step(log_factors, state)

single_error, tuned_error = error(single, *test), error(fit(log_factors), *test)
print(f"Test error with the best single λ:       {single_error:.3f}")
print(f"Test error with one penalty per feature: {tuned_error:.3f} (the noise alone gives 1)")
