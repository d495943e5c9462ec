"""What commit 1181dd5 stored still opens, with every value."""

import pickle
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import jaxreg

FIXTURES = Path(__file__).parent / "version_1"
FEATURE_NAMES = "age", "größe", "dose"
with np.load(FIXTURES / "expected.npz") as archive:
    EXPECTED = dict(archive)
X = pd.DataFrame(EXPECTED["X"], columns=FEATURE_NAMES)

FITS = {
    "path": (jaxreg.Squared, FEATURE_NAMES, None),
    "logistic": (jaxreg.Logistic, FEATURE_NAMES, ("case", "control")),
    "multinomial": (jaxreg.Multinomial, FEATURE_NAMES, ("high", "low", "mid")),
    "poisson": (jaxreg.Poisson, FEATURE_NAMES, None),
    "device_path": (jaxreg.Squared, None, None),
}
RESULT_TYPES = dict.fromkeys(FITS, jaxreg.Fit) | {
    "cross_validation": jaxreg.CrossValidation,
    "criteria": jaxreg.Criteria,
    "params": jaxreg.Params,
}


def load_pickle(name):
    return pickle.loads((FIXTURES / f"{name}.pickle").read_bytes())


def assert_stored_values(name, result):
    assert type(result) is RESULT_TYPES[name]
    actual = {
        name + jax.tree_util.keystr(key): leaf for key, leaf in jax.tree.leaves_with_path(result)
    }
    stored_keys = {key for key in EXPECTED if key.startswith(f"{name}.") and "predict" not in key}
    assert actual.keys() == stored_keys
    for key in stored_keys:
        assert_array_equal(actual[key], EXPECTED[key], strict=True, err_msg=key)


@pytest.mark.parametrize("name", RESULT_TYPES)
def test_pickled_result_keeps_its_values(name):
    result = load_pickle(name)
    assert_stored_values(name, result)
    assert_stored_values(name, pickle.loads(pickle.dumps(result)))


@pytest.mark.parametrize("name", FITS)
def test_pickled_fit_keeps_its_labels_and_predictions(name):
    fit = load_pickle(name)
    assert (type(fit.loss), fit.feature_names, fit.classes) == FITS[name]
    assert_allclose(fit.predict(X), EXPECTED[f"{name}.predict"], rtol=1e-12)
    assert "Fit(" in repr(fit)
    assert "deviance explained" in fit.summary()


def test_pickled_fit_accepts_an_offset():
    predictions = load_pickle("poisson").predict(X, EXPECTED["offset"])
    assert_allclose(predictions, EXPECTED["poisson.predict_with_offset"], rtol=1e-12)


def test_pickled_path_is_relaxed_to_least_squares():
    relaxed = jaxreg.relax(load_pickle("path"), X, EXPECTED["y"], standardize=True)[-1]
    support = relaxed.coef != 0
    design = np.column_stack([np.ones(len(X)), EXPECTED["X"][:, support]])
    expected = np.linalg.lstsq(design, EXPECTED["y"])[0]
    assert_allclose([relaxed.intercept, *relaxed.coef[support]], expected, atol=1e-8)


@pytest.mark.parametrize("name", ["regressor", "classifier"])
def test_pickled_estimator_predicts_and_refits(name):
    estimator, expected = load_pickle(name), EXPECTED[f"{name}.predict"]
    assert estimator.score(X, expected) == pytest.approx(1, abs=1e-15)
    assert estimator.cross_validation_.lam_min == estimator.lam_
    refitted = clone(estimator).set_params(lam=0.1, l1_ratio=1.0).fit(X, expected)
    assert refitted.score(X, expected) > 0.8


@pytest.mark.parametrize("name", ["path", "logistic", "multinomial", "cross_validation", "params"])
def test_exported_structure_matches_the_pickle(name):
    """Only the structure is jaxreg's to keep: JAX runs a stored program for six months."""
    exported = jax.export.deserialize(bytearray((FIXTURES / f"{name}.export").read_bytes()))
    leaves, structure = jax.tree.flatten(load_pickle(name))
    assert exported.out_tree == structure
    assert_stored_values(name, exported.out_tree.unflatten(leaves))
