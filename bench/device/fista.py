"""The plain way to put a lasso path on an accelerator: `vmap` over λ of restarted FISTA."""

import jax
import jax.numpy as jnp
from jax import lax

import jaxreg

CHECK_EVERY = 20
POWER_STEPS = 20
# Power iteration approaches the largest eigenvalue from below.
MARGIN = 1.05


@jax.jit
@jax.default_matmul_precision("highest")
def lasso_path(X, y, lams, tol, max_iter):
    """Coefficients, intercepts and iterations. It stops on the same gap as jaxreg does."""
    n, X_mean, y_mean = len(y), X.mean(axis=0), y.mean()
    X, y = X - X_mean, y - y_mean

    def power_step(_, vector):
        return (X @ (vector / jnp.linalg.norm(vector))) @ X / n

    start = jax.random.normal(jax.random.key(0), X_mean.shape, X.dtype)
    rate = 1 / (MARGIN * jnp.linalg.norm(lax.fori_loop(0, POWER_STEPS, power_step, start)))

    def solve(lam):
        def gap(coef):
            residual = y - X @ coef
            dual = residual / jnp.maximum(jnp.abs(residual @ X).max() / (n * lam), 1)
            twice = residual @ residual + 2 * n * lam * jnp.abs(coef).sum() - dual @ (2 * y - dual)
            return twice / (y @ y)

        def step(_, state):
            coef, ahead, age = state
            new = jaxreg.soft_threshold(ahead - rate * (X @ ahead - y) @ X / n, rate * lam)
            age = jnp.where((ahead - new) @ (new - coef) > 0, 0, age + 1)
            return new, new + age / (age + 3) * (new - coef), age

        def run(carry):
            state = lax.fori_loop(0, CHECK_EVERY, step, carry[0])
            return state, gap(state[0]) > tol, carry[2] + CHECK_EVERY

        zero = jnp.zeros_like(X_mean)
        state, _, n_iter = lax.while_loop(
            lambda carry: carry[1] & (carry[2] < max_iter), run, ((zero, zero, zero[0]), True, 0)
        )
        return state[0], y_mean - X_mean @ state[0], n_iter

    return jax.vmap(solve)(lams)
