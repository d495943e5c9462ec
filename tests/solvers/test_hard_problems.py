import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import lars_path
from statsmodels.datasets import longley

import jaxreg
from bench import tables
from bench.oracle import Oracle
from jaxreg import ConvergenceWarning, Params, Status
from tests.support import LOSSES, TALL, TIGHT, WIDE, assert_optimal, sample

# Certified by NIST's Statistical Reference Datasets; the intercept is first.
LONGLEY = [
    -3482258.63459582,
    15.0618722713733,
    -0.358191792925910e-01,
    -2.02022980381683,
    -1.03322686717359,
    -0.511041056535807e-01,
    1829.15146461355,
]


@pytest.mark.parametrize("l1_ratio", [1, 0.5, 0])
def test_longley_to_nine_digits(l1_ratio):
    data = longley.load()
    result = jaxreg.fit(data.exog, data.endog, 0, l1_ratio=l1_ratio)
    assert_allclose(np.append(result.intercept, result.coef), LONGLEY, rtol=1e-9)


def test_spectra_match_the_exact_homotopy():
    X, y = tables.load("modeldata", "meats", "fat", prefix="x_")
    knots, _, coef = lars_path(X - X.mean(axis=0), y - y.mean(), method="lasso", max_iter=100)
    exact = Params(coef.T, y.mean() - X.mean(axis=0) @ coef)
    path, oracle = jaxreg.fit_path(X, y, knots), Oracle(X, y)
    excess = oracle.objective(path, knots) - oracle.objective(exact, knots)
    assert excess.max() <= 1e-6 * oracle.null_loss


@pytest.mark.parametrize("l1_ratio", [1, 0.5, 0])
def test_spectra_converge_down_to_least_squares(l1_ratio):
    X, y = tables.load("modeldata", "meats", "fat", prefix="x_")
    path = jaxreg.fit_path(X, y, np.append(np.geomspace(1, 1e-9, 99), 0), l1_ratio=l1_ratio)
    residual = np.linalg.lstsq(X - X.mean(axis=0), y - y.mean())[1]
    assert_allclose(((path[-1].predict(X) - y) ** 2).sum(), residual, rtol=1e-6)


def test_ten_by_nine_interpolates():
    X, y = sample((10, 9))
    assert_allclose(jaxreg.fit(X, y, 0).predict(X), y, atol=1e-9)


def test_five_by_fifteen_down_to_a_millionth():
    X, y = sample((5, 15))
    path = jaxreg.fit_path(X, y, lam_min_ratio=1e-6)
    best = jaxreg.fit_path(X, y, lam_min_ratio=1e-6, tol=TIGHT)
    assert_optimal(best, X, y, within=1e-9)
    assert Oracle(X, y).excess(path, best).max() <= 1e-6


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("l1_ratio", [1, 0.5])
def test_duplicate_columns_and_every_level_of_a_factor(loss, l1_ratio):
    X, y = sample(loss=loss)
    X[:, 3], X[:, 4], X[:, 5:] = X[:, 0], -X[:, 0], np.eye(3)[np.arange(len(X)) % 3]
    model = {"loss": loss, "l1_ratio": l1_ratio}
    path, best = jaxreg.fit_path(X, y, **model), jaxreg.fit_path(X, y, tol=TIGHT, **model)
    assert_optimal(best, X, y, **model)
    assert Oracle(X, y, **model).excess(path, best).max() <= 1e-6
    assert_optimal(jaxreg.fit(X, y, 0, **model), X, y, **model)
    if l1_ratio < 1:
        assert_allclose(path.coef[:, 3], path.coef[:, 0], atol=1e-6)
        assert_allclose(path.coef[:, 4], -path.coef[:, 0], atol=1e-6)


@pytest.mark.parametrize(("dtype", "tol"), [(np.float64, TIGHT), (np.float32, 1e-4)])
def test_nested_factors_whose_gram_matrix_is_very_singular(dtype, tol):
    X, y = tables.load("modeldata", "Sacramento", "price", dummies="all")
    X, model = X.astype(np.float32), {"standardize": True}
    best = jaxreg.fit_path(X.astype(float), y, tol=TIGHT, **model)
    assert_optimal(best, X, y, **model)
    path = jaxreg.fit_path(X.astype(dtype), y, tol=tol, **model)
    assert_allclose(path.lam, best.lam, rtol=1e-3)
    assert Oracle(X, y, **model).excess(path, best).max() <= tol
    assert path.n_iter.max() < 500


def test_a_polynomial_that_float32_cannot_resolve_is_finished_in_float64():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 3, (300, 1))
    X, y = (x ** np.arange(1, 15)).astype(np.float32), x[:, 0] + rng.standard_normal(300)
    lams = np.geomspace(1e14, 1e-6, 100)
    path = jaxreg.fit_path(X, y, lams, l1_ratio=0)
    best = jaxreg.fit_path(X.astype(float), y, lams, l1_ratio=0)
    assert path.converged.all()
    assert Oracle(X, y, l1_ratio=0).excess(path, best).max() <= 1e-4


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
class TestSeparation:
    @pytest.fixture
    def data(self, dtype):
        X, _ = sample()
        return X.astype(dtype), X[:, 0] > np.median(X[:, 0])

    @pytest.mark.parametrize("l1_ratio", [1, 0])
    def test_a_penalty_keeps_the_fit_finite(self, data, l1_ratio):
        path = jaxreg.fit_path(
            *data, np.geomspace(1, 1e-6, 100), loss="logistic", l1_ratio=l1_ratio
        )
        assert path.converged.all()
        assert ((path[-1].predict(data[0]) > 0.5) == data[1]).all()

    def test_without_a_penalty_it_is_named(self, data):
        with pytest.warns(ConvergenceWarning, match="lam = 0: .*separation"):
            path = jaxreg.fit_path(*data, [0.1, 0], loss="logistic")
        assert list(path.status) == [Status.CONVERGED, Status.SEPARATED]
        assert np.isfinite(path.coef).all()

    @pytest.mark.parametrize("complete", [True, False])
    def test_an_unpenalised_column_that_separates(self, data, complete):
        X, y = data
        if not complete:  # a dummy that is 1 on three positive rows
            X[:, 0] = np.isin(np.arange(len(y)), np.flatnonzero(y)[:3])
        with pytest.warns(ConvergenceWarning, match="separation"):
            path = jaxreg.fit_path(X, y, loss="logistic", penalty_factor=[0] + [1] * 7)
        assert not path.converged.any()


def test_overlap_on_rows_of_tiny_weight_is_not_separation():
    rng = np.random.default_rng(79)
    X = rng.standard_normal((40, 8))
    y, weights = 4 * X[:, 0] + rng.logistic(size=40) > 0, 10 ** rng.uniform(-4, 0, 40)
    model = {"loss": "logistic", "sample_weight": weights}
    best, result = (jaxreg.fit(X.astype(dtype), y, 0, **model) for dtype in (float, np.float32))
    assert_optimal(best, X, y, **model)
    assert Oracle(X, y, **model).excess(result, best) <= 1e-4


@pytest.mark.parametrize("kind", ["rare positives", "mislabelled outlier", "huge offset"])
def test_awkward_logistic_data(kind):
    X, y = sample((1000, 8), "logistic")
    model = {"loss": "logistic", "offset": np.zeros(1000)}
    if kind == "rare positives":
        y = np.arange(1000) % 200 == 0
    elif kind == "mislabelled outlier":
        X[0], y[0] = 1000 * X[0], X[0, 0] < 0
    else:
        model["offset"] = 200 + 30 * X[:, 1]
    assert jaxreg.fit_path(X, y, **model).converged.all()
    lams = np.append(np.geomspace(10, 1e-5, 99), 0)
    assert_optimal(jaxreg.fit_path(X, y, lams, tol=TIGHT, **model), X, y, **model)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("factor", [0, np.inf])
def test_the_same_extreme_penalty_factor_everywhere(loss, factor):
    X, y = sample(loss=loss)
    model = {"loss": loss, "penalty_factor": np.full(8, factor)}
    assert_optimal(jaxreg.fit_path(X, y, **model), X, y, **model)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("shape", [TALL, WIDE])
def test_one_iteration_warns_once_and_keeps_the_iterate(loss, shape):
    X, y = sample(shape, loss)
    with pytest.warns(ConvergenceWarning, match=r"lam = 0\.01: max_iter") as caught:
        result = jaxreg.fit(X, y, 0.01, loss=loss, max_iter=1)
    assert [warning.filename for warning in caught] == [__file__]
    assert (result.converged, result.status, result.n_iter) == (False, Status.MAX_ITER, 1)
    assert result.coef.any()
    assert Oracle(X, y, loss=loss).excess(result, jaxreg.fit(X, y, 0.01, loss=loss)) <= result.gap


def test_an_unreachable_tolerance_ends_promptly_and_says_so():
    X, y = sample(WIDE)
    with pytest.warns(ConvergenceWarning, match="rounding"):
        path = jaxreg.fit_path(X.astype(np.float32), y, tol=1e-20)
    assert path.n_iter.max() < 5_000
    assert path.gap.max() < 1e-4


@pytest.mark.parametrize("complete", [True, False])
def test_a_start_far_along_a_separation_does_not_hide_it(complete):
    X, y = sample(loss="logistic")
    X[:, 0] = y * (complete | (np.arange(len(y)) < 10))
    init = jaxreg.Params(np.eye(8)[0] * 400, -200.0 * complete)
    with pytest.warns(jaxreg.ConvergenceWarning, match="100 of 100"):
        jaxreg.fit_path(X, y, np.zeros(100), loss="logistic")
    with pytest.warns(jaxreg.ConvergenceWarning, match="separate"):
        jaxreg.fit(X, y, 0, loss="logistic", init=init)


def test_every_level_of_many_factors_stays_tame_without_a_penalty():
    rng = np.random.default_rng(0)
    X = np.hstack([np.eye(100)[rng.permutation(1200) % 100] for _ in range(6)])
    y = X @ rng.standard_normal(600) + rng.standard_normal(1200)
    fit, best = jaxreg.fit(X, y, 0.0), np.linalg.lstsq(X, y)[0]
    assert abs(fit.coef).max() < 20
    assert_allclose(fit.predict(X), X @ best, atol=1e-9)


def test_separation_is_named_among_hundreds_of_columns():
    rng = np.random.default_rng(0)
    X = rng.random((1200, 600)) * (rng.random((1200, 600)) < 0.01)
    y = X @ rng.standard_normal(600) + rng.logistic(size=1200) > 0
    with pytest.warns(jaxreg.ConvergenceWarning, match="separation"):
        assert jaxreg.fit(X, y, 0.0, loss="logistic").status == jaxreg.Status.SEPARATED
