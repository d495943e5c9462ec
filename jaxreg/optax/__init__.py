"""Proximal optimisers for optax, and one call that runs any optax optimiser on `cost`."""

from jaxreg.optax.loop import Run, minimize
from jaxreg.optax.proximal import ProxState, prox_adam, prox_sgd

__all__ = ["ProxState", "Run", "minimize", "prox_adam", "prox_sgd"]
