"""Shared data and assertions. Tests reuse a few shapes, since each new one is a compilation."""

from contextlib import nullcontext

import jax
import numpy as np
import pytest
from jax.sharding import AxisType

from bench.oracle import Oracle
from jaxreg import ConvergenceWarning

LOSSES = ["squared", "logistic"]
TALL, WIDE = (120, 8), (40, 300)
TIGHT = 1e-13
OUTPUTS = 3


def sample(shape=TALL, loss="squared", seed=0):
    """Correlated columns with their own means and scales, and a sparse signal.

    Besides the names of losses, there are "huber" and "responses".
    """
    rng = np.random.default_rng(seed)
    n, p = shape
    Z = rng.standard_normal((n, p)) + 0.5 * rng.standard_normal((n, 1))
    eta = Z[:, :3] @ [1.0, -0.8, 0.5][:p] + 0.3
    X = Z * rng.uniform(0.5, 2, p) + rng.uniform(-2, 2, p)
    if loss == "logistic":
        return X, (rng.random(n) < 1 / (1 + np.exp(-eta))).astype(float)
    if loss == "poisson":
        return X, rng.poisson(np.exp(1 + eta / 2)).astype(float)
    if loss == "huber":
        return X, 2 * eta + rng.standard_t(2, n)
    if loss == "squared":
        return X, eta + rng.standard_normal(n)
    etas = Z[:, :4] @ rng.standard_normal((4, OUTPUTS))
    if loss == "multinomial":
        return X, np.eye(OUTPUTS)[(etas + rng.gumbel(size=etas.shape)).argmax(axis=1)]
    return X, etas + rng.standard_normal(etas.shape)


def every_option(shape, seed=1):
    """Weights with zeros, an offset, and penalty factors with 0 and inf."""
    rng = np.random.default_rng(seed)
    n, p = shape
    factors = rng.uniform(0.5, 2, p)
    factors[[1, 4]] = 0, np.inf
    weights = rng.integers(0, 4, n).astype(float)
    return {"sample_weight": weights, "offset": rng.normal(0, 0.5, n), "penalty_factor": factors}


def cpu_mesh(kind=AxisType.Auto):
    return jax.make_mesh((4,), ("devices",), (kind,), devices=jax.devices("cpu"))


def assert_optimal(fit, X, y, within=1e-6, **model):
    """For fits with `tol=TIGHT`: a gap of ε allows a violation of about √ε."""
    assert np.all(fit.converged)
    assert Oracle(X, y, **model).violation(fit) <= within


def assert_same_fit(first, second, atol=1e-6):
    np.testing.assert_allclose(first.coef, second.coef, rtol=0, atol=atol)
    np.testing.assert_allclose(first.intercept, second.intercept, rtol=0, atol=10 * atol)


def expect_rounded_intercept(is_expected=True):
    """For means so large that the slopes are right, but the intercept cannot hold its digits."""
    return (
        pytest.warns(ConvergenceWarning, match="centre X and y") if is_expected else nullcontext()
    )


def difference(function, point, direction, step=1e-4):
    """A directional derivative, to second order. It looks one way only, so it stays in bounds."""
    near, far, start = (function(point + t * step * direction) for t in (1, 2, 0))
    return (4 * near - far - 3 * start) / (2 * step)


def score(fit):
    """One number that depends on every result of a fit."""
    parts = fit.coef, fit.intercept, fit.lam, fit.deviance_explained
    return sum((part * np.cos(np.arange(part.size)).reshape(part.shape)).sum() for part in parts)


def direction(name, value):
    change = np.random.default_rng(len(name)).standard_normal(np.shape(value))
    # The step must be small beside the value, and move the fit far more than its own error does.
    change = change * {"lam_min_ratio": value, "penalty_factor": 20}.get(name, 1)
    is_bounded = name in ("sample_weight", "penalty_factor")
    return (np.abs(change) if is_bounded else change) * np.isfinite(value)


def assert_gradient_is_right(function, inputs, steps=(2e-5,)):
    """A long step may cross a kink and a short one drowns in rounding, so the best one counts."""
    gradient = jax.grad(lambda inputs: function(**inputs))(inputs)
    for name, value in inputs.items():
        change = direction(name, value)
        along = lambda value, name=name: function(**inputs | {name: value})  # noqa: E731
        actual = np.sum(gradient[name] * change)
        for step in steps:
            if np.isclose(actual, expected := difference(along, value, change, step), 2e-4, 1e-5):
                break
        np.testing.assert_allclose(actual, expected, 2e-4, 1e-5, err_msg=name)
