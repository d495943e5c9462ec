"""One suite for every loss."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxreg
from bench.formulas import formulas_for
from examples.huber import Huber
from jaxreg.core.losses import LOSSES
from tests.conformance.battery import Battery, Case
from tests.support import TIGHT, assert_same_fit, sample

# Three classes or responses, by five rows.
ETA = np.array([[-9, -1, 0, 0.3, 4.0], [0, 0.5, 0, -2.5, 30], [2, -1, 0, 0.9, -3]])
Y = np.array([[0, 0.25, 1, 1, 0], [1, 0.25, 0, 0, 1], [0, 0.5, 0, 0, 0]])


@pytest.fixture(params=[*LOSSES, "responses", "huber"], scope="module")
def case(request):
    return Case(request.param)


class TestEveryLoss(Battery):
    pass


@pytest.mark.parametrize("name", [*LOSSES, Huber(0.8)], ids=str)
def test_derivatives_and_conjugate_belong_to_the_value(x64, name):
    loss, formulas = LOSSES.get(name, name), formulas_for(name)
    eta, y, move, h = jnp.asarray(ETA), jnp.asarray(Y), np.cos(ETA + Y), 1e-5

    def along(function):
        return (function(eta + h * move, y) - function(eta - h * move, y)) / (2 * h)

    slope, close = loss.slope(eta, y), {"rtol": 1e-8, "atol": 1e-8}
    assert_allclose(loss.value(eta, y), formulas.value(ETA.T, Y.T).T, **close)
    assert_allclose((slope * move).sum(axis=0), along(loss.value).sum(axis=0), **close)
    assert_allclose(loss.bend(eta, y, move), along(loss.slope), **close)
    assert_allclose(loss.curvature(eta, y)[0], loss.bend(eta, y, np.eye(3)[:, :1])[0], **close)
    size = 1 + abs(loss.value(eta, y)).sum(axis=0)
    assert_allclose(loss.divergence(eta, slope, y).sum(axis=0) / size, 0, atol=1e-13)
    dual = slope / 2
    fenchel = loss.value(eta, y) + formulas.conjugate(np.array(dual), Y) - dual * eta
    assert_allclose(loss.divergence(eta, dual, y).sum(axis=0), fenchel.sum(axis=0), **close)


@pytest.mark.parametrize("name", [*LOSSES, Huber(0.8)], ids=str)
def test_the_line_searchs_bound_holds(x64, name):
    loss, rng = LOSSES.get(name, name), np.random.default_rng(0)
    (eta, move), y = rng.normal(0, 2, (2, 3, 5000)), np.tile(Y, 1000)
    slope = loss.slope_over(eta, y, move, loss.slope(eta, y), loss.slope(eta + move, y))
    assert (loss.value(eta + move, y) - loss.value(eta, y) - slope * move).sum(axis=0).max() < 1e-12


class Scaled(jaxreg.Loss):
    def __init__(self, factor):
        self.factor = factor

    def value(self, eta, y):
        return self.factor * (eta - y) ** 2 / 2

    def conjugate(self, slope, y):
        return slope * (slope / self.factor / 2 + y)


def test_a_users_own_loss_is_compiled_for_its_attributes():
    (X, y), loss = sample(), Scaled(2)
    expected = jaxreg.fit(X, y, 0.1, tol=TIGHT)
    assert_same_fit(jaxreg.fit(X, y, 0.2, loss=loss, tol=TIGHT), expected)
    costs = [jaxreg.cost(expected, X, y, 0, loss=loss) for loss.factor in (1, 2, 3)]
    assert_allclose(costs, jaxreg.cost(expected, X, y, 0) * np.array([1, 2, 3]))
    with pytest.raises(TypeError, match="delta is compiled in"):
        jax.grad(lambda delta: jaxreg.fit(X, y, 0.1, loss=Huber(delta)).intercept)(1.0)
