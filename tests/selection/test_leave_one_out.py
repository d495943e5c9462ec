import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import RidgeCV
from sklearn.metrics import mean_absolute_error

import jaxreg
from bench import tables
from tests.support import LOSSES, TALL, WIDE, every_option, sample

LAMS = np.geomspace(100, 1e-3, 100)


def brute_force(X, y, lams, **options):
    return jaxreg.cross_validate(X, y, lams, folds=np.arange(len(y)), **options)


@pytest.mark.parametrize("shape", [TALL, WIDE, (6000, 8)], ids=["tall", "wide", "in chunks"])
def test_ridge_agrees_with_ridge_cv(shape):
    X, y = sample(shape)
    peer = RidgeCV(alphas=LAMS * (len(y) - 1), store_cv_results=True).fit(X, y)
    result = jaxreg.cross_validate(X, y, LAMS, folds="loo", l1_ratio=0)
    assert_allclose(result.scores, peer.cv_results_, rtol=1e-6)


@pytest.mark.parametrize("shape", [TALL, WIDE], ids=["tall", "wide"])
def test_ridge_is_exact_under_every_option(shape):
    (X, y), options = sample(shape), {"l1_ratio": 0, "tol": 1e-14, **every_option(shape)}
    options["sample_weight"][0], options["penalty_factor"][2] = 20, 0
    X[:, 2], X[:, 3] = np.arange(len(y)) == 0, 1234.567
    result = jaxreg.cross_validate(X, y, LAMS[::33], folds="loo", **options)
    weights, offset = options.pop("sample_weight"), options["offset"]
    del options["tol"]

    def error(row, lam):
        kept = weights * (np.arange(len(y)) != row)
        coef, intercept = jaxreg.normal_equation(X, y, lam, sample_weight=kept, **options)
        return (X[row] @ coef + intercept + offset[row] - y[row]) ** 2

    expected = [[error(row, lam) for lam in LAMS[::33]] for row in np.flatnonzero(weights)]
    assert_allclose(result.scores, expected, rtol=1e-5)


@pytest.mark.parametrize("shape", [TALL, WIDE], ids=["tall", "wide"])
def test_ridge_is_exact_down_to_no_penalty(shape):
    (X, y), lams = sample(shape), [*LAMS[1:], 0]
    result = jaxreg.cross_validate(X, y, lams, folds="loo", l1_ratio=0)
    assert_allclose(result.mean, brute_force(X, y, lams, l1_ratio=0).mean, rtol=1e-7)


def test_ridge_is_exact_on_columns_of_very_different_sizes():
    X, y = sample()
    X = X * np.geomspace(1e8, 1e-8, TALL[1])
    result = jaxreg.cross_validate(X, y, LAMS, folds="loo", l1_ratio=0)
    assert_allclose(result.mean, brute_force(X, y, LAMS, l1_ratio=0, tol=1e-13).mean, rtol=1e-6)


@pytest.mark.parametrize("l1_ratio", [1, 0.5])
@pytest.mark.parametrize("loss", LOSSES)
def test_the_approximation_is_close_to_brute_force(loss, l1_ratio):
    X, y = sample(loss=loss)
    X[:, 7] = 30 * (np.arange(len(y)) == 3)  # a column that rests on one row
    options = {"loss": loss, "l1_ratio": l1_ratio}
    result = jaxreg.cross_validate(X, y, folds="loo", **options)
    expected = brute_force(X, y, result.lams, **options)
    assert_allclose(result.mean, expected.mean, rtol=0.03)
    assert expected.mean[result.mean.argmin()] < expected.mean.min() + 0.25 * expected.se.min()


def test_an_outlier_does_not_leak_through_standardize():
    X, y = sample()
    X[0, 0], options = 1e3, {"l1_ratio": 0, "standardize": True}
    result = jaxreg.cross_validate(X, y, LAMS, folds="loo", **options)
    expected = brute_force(X, y, LAMS, **options)
    assert_allclose(result.scores[0], expected.scores[0])
    assert_allclose(result.scores[1:].mean(axis=0), expected.scores[1:].mean(axis=0), rtol=5e-3)


def test_a_function_pools_the_rows_and_auc_is_refused():
    X, y = sample(loss="logistic")
    pooled, by_row = (
        jaxreg.cross_validate(X, y, folds="loo", loss="logistic", score=score)
        for score in (mean_absolute_error, "absolute")
    )
    assert_allclose(pooled.scores, by_row.mean[None])
    assert pooled.lam_1se == pooled.lam_min
    with pytest.raises(ValueError, match="biased"):
        jaxreg.cross_validate(X, y, folds="loo", loss="logistic", score="auc")


def test_float32_ridge_on_spectra():
    X, y = tables.load("modeldata", "meats", "fat", prefix="x_")
    X = X.astype(np.float32)
    with pytest.warns(jaxreg.ConvergenceWarning, match="still improving"):
        result = jaxreg.cross_validate(X, y, LAMS, folds="loo", l1_ratio=0)
    peer = RidgeCV(alphas=LAMS * (len(y) - 1), store_cv_results=True).fit(X.astype(float), y)
    assert_allclose(result.mean, peer.cv_results_.mean(axis=0), rtol=0.01)


def test_a_support_near_n_is_never_chosen_and_is_reported_if_it_may_be_best():
    X, _ = sample(WIDE)
    y = X[:, :12].sum(axis=1)
    with pytest.warns(jaxreg.ConvergenceWarning, match="use k folds"):
        result = jaxreg.cross_validate(X, y, folds="loo")
    assert np.isnan(result.mean[result.path.n_nonzero > 0.8 * len(y)]).all()
    assert result.best.n_nonzero < 0.8 * len(y)


def test_ridge_with_many_responses_is_exact():
    (X, y), lams = sample(loss="responses"), np.array([1, 0.01])
    peer = RidgeCV(lams * (len(y) - 1), store_cv_results=True).fit(X, y)
    result = jaxreg.cross_validate(X, y, lams, folds="loo", l1_ratio=0)
    assert_allclose(result.scores, peer.cv_results_.sum(axis=1))
