import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxreg
from tests.support import TALL, TIGHT, WIDE, assert_same_fit, every_option, sample


def with_duplicate(X):
    return np.column_stack([X[:, :-1], 2 * X[:, 0]])


@pytest.mark.parametrize(("shape", "singular"), [(TALL, False), (TALL, True), (WIDE, True)])
def test_the_textbook_formula(shape, singular):
    X, y = sample(shape)
    X = with_duplicate(X) if singular else X
    A, textbook = np.column_stack([np.ones(len(X)), X]), 3.0
    expected = np.linalg.solve(A.T @ A + textbook * np.diag([0] + [1] * shape[1]), A.T @ y)
    coef, intercept = jaxreg.normal_equation(X, y, textbook / len(X))
    assert_allclose(np.append(intercept, coef), expected, atol=1e-10)


@pytest.mark.parametrize("shape", [TALL, WIDE])
@pytest.mark.parametrize("solver", [jaxreg.normal_equation, jaxreg.fit])
def test_minimum_norm_without_a_penalty(shape, solver):
    X, y = sample(shape)
    X = with_duplicate(X)
    expected = np.linalg.pinv(X - X.mean(axis=0), rcond=1e-10) @ (y - y.mean())
    assert_allclose(solver(X, y, 0, l1_ratio=0).coef, expected, atol=1e-9)


@pytest.mark.parametrize("shape", [TALL, WIDE])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_every_option_means_what_it_does_in_fit(shape, fit_intercept):
    X, y = sample(shape)
    model = {"standardize": True, "fit_intercept": fit_intercept, **every_option(shape)}
    expected = jaxreg.fit(X, y, 0.2, l1_ratio=0, tol=TIGHT, **model)
    assert_same_fit(jaxreg.normal_equation(X, y, 0.2, **model), expected)


def test_column_scales_from_tiny_to_huge():
    X, y = sample()
    scales = np.geomspace(1e-8, 1e8, 8)
    expected = np.linalg.lstsq(X - X.mean(axis=0), y - y.mean())[0]
    assert_allclose(jaxreg.normal_equation(X * scales, y, 0).coef * scales, expected, atol=1e-9)


@pytest.mark.parametrize("shape", [TALL, WIDE])
@pytest.mark.parametrize("lam", [0.0, 0.3])
def test_its_derivative_in_lam(x64, shape, lam):
    X, y = sample(shape)

    def size(lam):
        return (jaxreg.normal_equation(X, y, lam).coef ** 2).sum()

    assert_allclose(jax.grad(size)(lam), (size(lam + 1e-7) - size(lam)) / 1e-7, rtol=1e-4)


@pytest.mark.parametrize("model", [{"loss": "logistic"}, {"l1_ratio": 0.5}])
def test_other_models_are_refused(model):
    with pytest.raises(ValueError, match="use fit"):
        jaxreg.normal_equation(*sample(loss="logistic"), 0.1, **model)


@pytest.mark.parametrize("n_free", [0, 3, 8, 9, 12, 25])
@pytest.mark.parametrize(
    ("dtype", "scale"), [(np.float64, 1), (np.float64, 1e15), (np.float32, 1e6)]
)
def test_wide_with_unpenalised_and_huge_columns(n_free, dtype, scale):
    factors = np.arange(25) >= n_free
    for seed in range(20):
        X, y = sample((10, 25), seed=seed)
        X = (X * ([1] * 24 + [scale])).astype(dtype)
        result = jaxreg.normal_equation(X, y, 0.1, penalty_factor=factors)
        sd = X.astype(float).std(axis=0)
        A = np.vstack([(X - X.astype(float).mean(axis=0)) / sd, np.diag(factors / sd)])
        best = np.linalg.lstsq(A, np.pad(y - y.mean(), (0, 25)), rcond=1e-13)[0]
        residuals = [A @ coef - np.pad(y - y.mean(), (0, 25)) for coef in (result.coef * sd, best)]
        assert_allclose(*residuals, atol=10 * np.finfo(dtype).eps ** 0.5)


@pytest.mark.parametrize("shape", [TALL, WIDE])
@pytest.mark.parametrize("name", ["X", "sample_weight", "penalty_factor"])
def test_its_derivative_with_zero_weights_and_factors(x64, shape, name):
    X, y = sample(shape)
    inputs = {"X": X, **every_option(shape)}
    direction = np.random.default_rng(2).random(inputs[name].shape)

    def size(t):
        moved = inputs | {name: inputs[name] + t * direction}
        return (jaxreg.normal_equation(y=y, lam=0.1, **moved).coef ** 2).sum()

    assert_allclose(jax.grad(size)(0.0), (size(1e-7) - size(0.0)) / 1e-7, rtol=1e-4)
