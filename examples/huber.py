"""A loss of your own: Huber's, which outliers in y cannot drag far."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np

import jaxreg


@dataclass(frozen=True)
class Huber(jaxreg.Loss):
    """Quadratic within `delta` of y, and linear beyond."""

    delta: float = 1.0

    def value(self, eta, y):
        miss = eta - y
        linear = self.delta * (jnp.abs(miss) - self.delta / 2)
        return jnp.where(jnp.abs(miss) <= self.delta, miss**2 / 2, linear)

    def conjugate(self, slope, y):
        return jnp.where(jnp.abs(slope) <= self.delta, slope * (slope / 2 + y), jnp.inf)


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    X = rng.standard_normal((200, 10))
    y = 2 * X[:, 0] - X[:, 1] + 0.5 * rng.standard_normal(200)
    y[:10] += 100

    print("true   ", np.array([2.0, -1.0, 0.0]))
    print("squared", jaxreg.fit(X, y, 0.02).coef[:3].round(2))
    print("Huber  ", jaxreg.fit(X, y, 0.02, loss=Huber()).coef[:3].round(2))
