"""Three ways to fit a path. Each takes the data, a tolerance and a `Cap`, and gives a `Run`."""

import math
import time
from typing import NamedTuple

import jax
import jax.numpy as jnp

import jaxreg
from bench.device import fista
from jaxreg.core.hardware import tuning
from jaxreg.solvers.setup import is_tall


class Cap(NamedTuple):
    """The baselines give up after about so many seconds, at so many FLOP/s."""

    seconds: float
    flops: float


class Run(NamedTuple):
    coef: jax.Array
    intercept: jax.Array
    finished: bool
    #: The vectors that all of X was multiplied by, and the times that it was read, at least.
    vectors: float
    passes: float


def tuned(X, y, lams, tol, cap):
    path = jaxreg.fit_path(X, y, lams, tol=tol)
    return Run(path.coef, path.intercept, True, *_least_work(X, len(lams)))


def plain_vmap(X, y, lams, tol, cap):
    most = max(int(cap.seconds * cap.flops / (4 * X.size * len(lams))), 1)
    coef, intercept, n_iter = fista.lasso_path(X, y, lams, tol, most)
    n_iter = int(n_iter.max())
    passes = 2 * (n_iter + n_iter // fista.CHECK_EVERY)
    return Run(coef, intercept, n_iter < most, passes * len(lams), passes)


def one_at_a_time(X, y, lams, tol, cap):
    """Each fit starts from the last."""
    fits, deadline = [jaxreg.fit(X, y, lams[0], tol=tol)], time.perf_counter() + cap.seconds
    while len(fits) < len(lams) and time.perf_counter() < deadline:
        fits.append(jaxreg.fit(X, y, lams[len(fits)], tol=tol, init=fits[-1]))
    parts = (jnp.stack([getattr(fit, name) for fit in fits]) for name in ("coef", "intercept"))
    vectors, passes = (len(fits) * work for work in _least_work(X, 1))
    return Run(*parts, len(fits) == len(lams), vectors, passes)


def _least_work(X, count):
    """Half a Gram matrix, or one certificate for each λ. Work on working sets is not counted."""
    if is_tall(X, count):
        return X.shape[1] / 2, 1
    return count, math.ceil(count / tuning().width)


METHODS = {"jaxreg": tuned, "plain vmap": plain_vmap, "one λ at a time": one_at_a_time}
