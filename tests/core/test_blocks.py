"""The textbook rules, against NumPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxreg
from bench.oracle import Oracle
from jaxreg import Params
from tests.support import LOSSES, TALL, TIGHT, assert_same_fit, every_option, sample

PARAMS = Params(np.array([0.5, -0.3, 0.0, 0.01, 0.0, 2.0, -0.02, 0.1]), np.float64(0.7))
LAM, LR = 0.4, 0.1


def loss_gradient(X, y, loss, params=PARAMS):
    eta = X @ params.coef + params.intercept
    residual = (eta if loss == "squared" else 1 / (1 + np.exp(-eta))) - y
    return residual @ X / len(y), residual.mean()


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("standardize", [False, True])
def test_cost_is_the_documented_objective(loss, standardize):
    X, y = sample(loss=loss)
    model = {"loss": loss, "l1_ratio": 0.3, "standardize": standardize, **every_option(TALL)}
    expected = Oracle(X, y, **model).objective(PARAMS, LAM)
    assert_allclose(jaxreg.cost(PARAMS, X, y, LAM, **model), expected, rtol=1e-13)


@pytest.mark.parametrize("loss", LOSSES)
def test_ridge_step_is_weight_decay(loss):
    X, y = sample(loss=loss)
    step = jaxreg.gd_step(PARAMS, X, y, LAM, LR, loss=loss, l1_ratio=0)
    assert_allclose(step.coef, (1 - LR * LAM) * PARAMS.coef - LR * loss_gradient(X, y, loss)[0])


@pytest.mark.parametrize("loss", LOSSES)
def test_lasso_step_subtracts_the_sign_with_sign_of_zero_zero(loss):
    X, y = sample(loss=loss)
    step = jaxreg.gd_step(PARAMS, X, y, LAM, LR, loss=loss)
    plain = PARAMS.coef - LR * loss_gradient(X, y, loss)[0]
    assert_allclose(step.coef, plain - LR * LAM * np.sign(PARAMS.coef))


@pytest.mark.parametrize("loss", LOSSES)
def test_proximal_step_gives_exact_zeros(loss):
    X, y = sample(loss=loss)
    step = jaxreg.prox_step(PARAMS, X, y, 3.0, LR, loss=loss)
    plain = PARAMS.coef - LR * loss_gradient(X, y, loss)[0]
    expected = np.sign(plain) * np.maximum(np.abs(plain) - LR * 3.0, 0)
    assert 0 < np.count_nonzero(expected) < len(expected)
    assert_allclose(step.coef, expected, atol=0)


@pytest.mark.parametrize("step", [jaxreg.gd_step, jaxreg.prox_step])
@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
@pytest.mark.parametrize("loss", LOSSES)
def test_the_intercept_is_never_penalised(step, l1_ratio, loss):
    X, y = sample(loss=loss)
    result = step(PARAMS, X, y, 100.0, LR, loss=loss, l1_ratio=l1_ratio)
    assert_allclose(result.intercept, PARAMS.intercept - LR * loss_gradient(X, y, loss)[1])


def test_soft_threshold():
    assert_array_equal(jaxreg.soft_threshold(np.array([-3, -1, 0, 0.5, 2]), 1), [-2, 0, 0, 0, 1])
    assert_array_equal(
        jaxreg.soft_threshold(jnp.array([2.0, 2.0]), jnp.array([0, jnp.inf])), [2, 0]
    )
    assert jaxreg.soft_threshold(np.float64(1 + 2**-40), 1) == 2**-40


def test_an_excluded_column_costs_infinity_and_steps_clear_it():
    X, y = sample()
    model = {"penalty_factor": [np.inf] + [1] * 7}
    assert jaxreg.cost(PARAMS, X, y, LAM, **model) == np.inf
    assert jaxreg.gd_step(PARAMS, X, y, LAM, LR, **model).coef[0] == 0
    assert jaxreg.prox_step(PARAMS, X, y, LAM, LR, **model).coef[0] == 0


def test_logistic_derivatives_at_zero(x64):
    y = jnp.array([1.0, 0.0, 1.0])

    def total(eta):
        return 3 * jaxreg.cost(Params(eta, 0.0), jnp.eye(3), y, 0.0, loss="logistic")

    assert_allclose(jax.grad(total)(jnp.zeros(3)), 0.5 - y)
    assert_allclose(jax.hessian(total)(jnp.zeros(3)), 0.25 * np.eye(3))


def test_a_batch_with_one_class_has_a_gradient():
    X, _ = sample()
    ones = np.ones(len(X))
    result = jaxreg.gradient(PARAMS, X, ones, 0.0, loss="logistic")
    assert_allclose(result.coef, loss_gradient(X, ones, "logistic")[0])


@pytest.mark.parametrize("loss", LOSSES)
def test_scanned_proximal_steps_reach_the_fit_for_every_lam(x64, loss):
    X, y = sample(loss=loss)
    lams, model = np.array([0.1, 0.01]), {"loss": loss, "l1_ratio": 0.7, "standardize": True}

    def descend(lam):
        def step(params, _):
            return jaxreg.prox_step(params, X, y, lam, 0.05, **model), None

        return jax.lax.scan(step, Params(jnp.zeros(8), jnp.zeros(())), length=30_000)[0]

    assert_same_fit(jax.vmap(descend)(lams), jaxreg.fit_path(X, y, lams, tol=TIGHT, **model))


def test_a_wrong_value_under_a_trace_gives_nan():
    X, y = sample()
    values = jax.vmap(lambda lam: jaxreg.cost(PARAMS, X, y, lam))(jnp.array([0.1, -0.1]))
    assert_array_equal(np.isnan(values), [False, True])
