import dataclasses
import sys

import jax
import numpy as np
import optax
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import jaxreg
from tests.support import sample

X, Y = sample(loss="logistic")


@pytest.fixture(scope="module")
def path():
    return jaxreg.fit_path(X, Y, loss="logistic")


def test_predictions_are_probabilities_and_take_an_offset(path):
    eta = path.coef @ X.T + path.intercept[:, None] + Y
    assert_allclose(path.predict(X, offset=Y), 1 / (1 + np.exp(-eta)))


def test_a_path_is_a_sequence_of_fits(path):
    assert_array_equal([fit.lam for fit in path], path.lam)
    assert_array_equal(path[-1].coef, path.coef[99])
    assert (len(path[::10]), len(path[[1, 5]])) == (10, 2)
    with pytest.raises(IndexError):
        path[100]
    with pytest.raises(TypeError, match="one fit"):
        path[0][0]


def test_a_fit_is_immutable(path):
    with pytest.raises(dataclasses.FrozenInstanceError):
        path.coef = None


def test_text_forms(path):
    assert repr(path) == "Fit(coef.shape=(100, 8), converged=100/100)"
    assert "nonzeros=0/8" in repr(path[0])
    header, first, _, last = path.summary(max_rows=3).splitlines()
    assert header.split() == ["row", "lam", "nonzeros", "deviance", "explained", "gap"]
    assert first.split()[2:4] == ["0", "0.00%"]
    assert last.split()[:3] == ["99", f"{path.lam[-1]:.4g}", "8"]


def test_a_frame_has_the_intercept_first_and_one_column_per_lam(path):
    named = dataclasses.replace(path, feature_names=("feature", *"bcdefgh"))[[20, 20, 5]]
    expected = np.vstack([named.intercept, named.coef.T])
    labels = [f"{i}: {lam:.4g}" for i, lam in enumerate(named.lam)]

    frame = named.to_frame()
    assert list(frame.index) == ["(Intercept)", *named.feature_names]
    assert list(frame.columns) == labels
    assert_array_equal(frame, expected)

    frame = named.to_frame("polars")
    assert frame["feature"].to_list() == ["(Intercept)", *named.feature_names]
    assert frame.columns == ["feature", *labels]
    assert_array_equal(frame.drop("feature"), expected)


def test_the_frame_of_one_fit_without_names(path):
    one = jax.device_put(path[20])
    coef = one.to_frame()["coef"]
    assert list(coef.index[:3]) == ["(Intercept)", "x0", "x1"]
    assert_array_equal(coef, [one.intercept, *one.coef])
    with pytest.raises(TypeError, match="outside jit"):
        jax.jit(jaxreg.Fit.to_frame)(one)


def test_to_frame_names_the_missing_library(path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pandas", None)
    with pytest.raises(ModuleNotFoundError, match="to_frame.* needs pandas.*pip install pandas"):
        path.to_frame()


HOST_RESULTS = {
    "fit": lambda path: jaxreg.fit(X, Y, 0.1),
    "fit_path": lambda path: (path, path[3], path[2:5]),
    "fit_constrained": lambda path: jaxreg.fit_constrained(X, Y, 0.1),
    "relax": lambda path: jaxreg.relax(path[:9], X, Y),
    "predict": lambda path: (path.predict(X), path[3].predict(scipy.sparse.csr_array(X))),
    "gradient": lambda path: jaxreg.gradient(path[3], X, Y, 0.1),
    "prox_step": lambda path: jaxreg.prox_step(path[3], X, Y, 0.1, 0.1),
    "normal_equation": lambda path: jaxreg.normal_equation(X, Y, 0.1),
    "minimize": lambda path: jaxreg.optax.minimize(optax.sgd(0.1), X, Y, 0.1, steps=2),
    "criteria": lambda path: jaxreg.information_criteria(X, Y),
    "k-fold": lambda path: jaxreg.cross_validate(X, Y, folds=3, loss="logistic", l1_ratio=[1, 0.5]),
    "leave-one-out": lambda path: jaxreg.cross_validate(X, Y, folds="loo", loss="logistic"),
}


@pytest.mark.parametrize("compute", HOST_RESULTS.values(), ids=HOST_RESULTS)
def test_host_results_are_writable(path, compute):
    for key, leaf in jax.tree.leaves_with_path(compute(path)):
        assert isinstance(leaf, np.generic) or leaf.flags.writeable, key


def test_scalar_sample_weight_and_offset_apply_to_every_row():
    actual, expected = jaxreg.fit(X, Y, 0.01, sample_weight=3, offset=2), jaxreg.fit(X, Y - 2, 0.01)
    assert_allclose(actual.predict(X, offset=0), expected.predict(X))
    assert_allclose(jaxreg.relax(actual, X, Y, offset=2).coef, jaxreg.relax(expected, X, Y).coef)
    cost = jax.jit(lambda weight: jaxreg.cost(expected, X, Y, 0.01, sample_weight=weight))
    assert_allclose(cost(3.0), jaxreg.cost(expected, X, Y, 0.01), rtol=1e-5)
    with pytest.raises(ValueError, match="sample_weight must be .*at least 0"):
        jaxreg.fit(X, Y, 0.01, sample_weight=-1)
