"""Every result of every solver, with respect to every input."""

from functools import partial

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxreg
from tests.support import (
    LOSSES,
    TALL,
    WIDE,
    assert_gradient_is_right,
    difference,
    direction,
    every_option,
    sample,
    score,
)

pytestmark = pytest.mark.usefixtures("x64")

EXACT = 1e-15


def problem(shape, loss):
    X, y = sample(shape, loss)
    return {"X": X, "y": y if loss == "squared" else 0.05 + 0.9 * y, **every_option(shape)}


@pytest.mark.parametrize(
    ("shape", "loss", "fit_intercept"),
    [(TALL, "squared", True), (TALL, "logistic", False), (WIDE, "logistic", True)],
)
@pytest.mark.costly
def test_one_fit(shape, loss, fit_intercept):
    fit = partial(jaxreg.fit, loss=loss, fit_intercept=fit_intercept, standardize=True, tol=EXACT)
    inputs = problem(shape, loss) | {"lam": 0.05, "l1_ratio": 0.9}
    assert_gradient_is_right(lambda **inputs: score(fit(**inputs)), inputs)


@pytest.mark.parametrize(
    ("shape", "loss", "l1_ratio"),
    [(TALL, "logistic", 0.7), (TALL, "squared", 0), (WIDE, "squared", 0)],
)
@pytest.mark.costly
def test_a_path_whose_default_grid_moves_with_the_data(shape, loss, l1_ratio):
    inputs = problem(shape, loss) | ({"l1_ratio": l1_ratio} if l1_ratio else {})
    fixed = {"penalty_factor": inputs.pop("penalty_factor"), "l1_ratio": l1_ratio}
    path = partial(jaxreg.fit_path, loss=loss, n_lams=4, tol=EXACT, **fixed)
    inputs["lam_min_ratio"] = 0.05 if l1_ratio else 1e-5
    assert_gradient_is_right(lambda **inputs: score(path(**inputs)), inputs)


@pytest.mark.parametrize(("loss", "norm"), [("squared", "l2"), ("logistic", "l1")])
def test_a_constrained_fit(loss, norm):
    fit = partial(jaxreg.fit_constrained, loss=loss, norm=norm, tol=1e-13)
    inputs = problem(TALL, loss) | {"radius": 0.5}
    assert_gradient_is_right(lambda **inputs: score(fit(**inputs)), inputs)


def test_lam_max():
    inputs = problem(TALL, "logistic") | {"l1_ratio": 0.7}
    del inputs["penalty_factor"]
    assert_gradient_is_right(partial(jaxreg.lam_max, loss="logistic", standardize=True), inputs)


@pytest.mark.parametrize("loss", LOSSES)
def test_forward_and_second_derivatives(loss):
    inputs = problem(TALL, loss) | {"lam": 0.05, "l1_ratio": 0.9}
    inputs["sample_weight"] += 0.5
    inputs["penalty_factor"] = np.linspace(0.5, 2, TALL[1])
    changes = {name: 0.1 * direction(name, value) for name, value in inputs.items()}

    def along(t):
        moved = {name: value + t * changes[name] for name, value in inputs.items()}
        return score(jaxreg.fit(**moved, loss=loss, standardize=True, tol=EXACT))

    def slope(t):
        return jax.jvp(along, (t,), (1.0,))[1]

    assert_allclose(slope(0.0), difference(along, 0.0, 1.0), rtol=1e-5)
    second = jax.grad(slope) if loss == "squared" else jax.jacfwd(jax.grad(along))
    assert_allclose(second(0.0), difference(slope, 0.0, 1.0), rtol=1e-4)
