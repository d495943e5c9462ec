"""The default grid reaches the best λ. The reference is a far longer grid, or a peer."""

import pickle
import warnings

import jax
import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_breast_cancer, load_diabetes
from sklearn.linear_model import ElasticNetCV, LinearRegression, RidgeCV
from sklearn.model_selection import KFold, PredefinedSplit, cross_val_score

import jaxreg
import jaxreg.plot
from jaxreg.selection import k_fold, search
from jaxreg.sklearn import PenalizedRegressor
from tests.support import TALL, WIDE, difference, sample

IDS = np.arange(TALL[0]) * 7 % 5


def sample_with_plateau(loss="squared", shape=TALL, scale=1e8):
    """The last two columns are noise, on a scale that hides the others for many decades of λ."""
    X, y = sample(shape, loss)
    X[:, -2:] = scale * np.random.default_rng(1).standard_normal((len(X), 2))
    return X, y


def compute_reference(X, y, lams, decades, **options):
    """The means on a grid of 25 values a decade, in calls of the default grid's length."""
    grid = lams[0] * 10 ** (-np.arange(25 * decades) / 25)
    with warnings.catch_warnings(action="ignore", category=jaxreg.ConvergenceWarning):
        parts = [jaxreg.cross_validate(X, y, part, **options) for part in grid.reshape(-1, 100)]
    return np.concatenate([part.mean for part in parts])


def assert_reaches_best(result, X, y, decades=16, **options):
    sign = -1 if options.get("score") == "auc" else 1
    expected = np.nanmin(sign * compute_reference(X, y, result.lams, decades, **options))
    assert np.nanmin(sign * result.mean) <= expected + 0.01 * abs(expected)


def test_raw_diabetes_matches_elastic_net_cv_on_a_long_grid():
    X, y = load_diabetes(return_X_y=True, scaled=False)
    alphas = np.geomspace(1e4, 1e-5, 60)
    peer = ElasticNetCV(l1_ratio=0.1, alphas=alphas, cv=KFold(5), tol=1e-8, max_iter=10**5)
    expected = peer.fit(X, y).mse_path_.mean(axis=1).min()
    result = jaxreg.cross_validate(X, y, folds=KFold(5), l1_ratio=0.1)
    assert_allclose(result.mean.min(), expected, rtol=2e-3)
    assert result.mean[:100].min() > 1.03 * expected
    assert_array_equal(result.lams[:100], jaxreg.fit_path(X, y, l1_ratio=0.1).lam)
    assert_allclose(np.diff(np.log(result.lams)), np.log(1e-4) / 99)
    assert PenalizedRegressor(l1_ratio=0.1, cv=KFold(5)).fit(X, y).lam_ == result.lam_min

    for grid in {"lams": result.lams[99::-1]}, {"lam_min_ratio": 1e-4}:
        with pytest.warns(jaxreg.ConvergenceWarning, match="still improving") as caught:
            fixed = jaxreg.cross_validate(X, y, folds=KFold(5), l1_ratio=0.1, **grid)
        assert caught[0].filename == __file__
        assert len(fixed.lams) == 100


@pytest.mark.costly
def test_raw_breast_cancer_reaches_the_best_deviance():
    X, y = load_breast_cancer(return_X_y=True)
    options = {"loss": "logistic", "folds": 3}
    assert_reaches_best(jaxreg.cross_validate(X, y, **options), X, y, 8, **options)


@pytest.mark.parametrize(
    ("loss", "score"),
    [
        ("squared", "deviance"),
        ("squared", "absolute"),
        ("logistic", "deviance"),
        ("logistic", "misclassification"),
        ("logistic", "auc"),
        pytest.param("poisson", "deviance", marks=pytest.mark.costly),
        pytest.param("multinomial", "deviance", marks=pytest.mark.costly),
    ],
)
def test_search_crosses_a_plateau(loss, score):
    X, y = sample_with_plateau(loss)
    y = y.argmax(axis=1) if loss == "multinomial" else y
    options = {"loss": loss, "score": score, "folds": IDS}
    result = jaxreg.cross_validate(X, y, **options)
    assert result.best.coef[0].any()
    assert result.scores.shape == (5, len(result.lams))
    assert_reaches_best(result, X, y, **options)


@pytest.mark.parametrize(
    ("shape", "options"),
    [(WIDE, {"folds": 5}), (TALL, {"folds": IDS, "groups": np.arange(8) // 2})],
    ids=["wide", "groups"],
)
@pytest.mark.costly
def test_search_crosses_a_plateau_in_other_models(shape, options):
    X, y = sample_with_plateau(shape=shape, scale=1e6)
    assert_reaches_best(jaxreg.cross_validate(X, y, **options), X, y, 12, **options)


@pytest.mark.parametrize("folds", [IDS, "loo"], ids=["k-fold", "loo"])
def test_each_l1_ratio_is_searched_and_the_result_is_usable(folds):
    X, y = sample_with_plateau()
    result = jaxreg.cross_validate(X, y, folds=folds, l1_ratio=[0, 0.1, 1])
    for candidate in result.candidates:
        assert_reaches_best(candidate, X, y, 24, folds=folds, l1_ratio=candidate.l1_ratio)
    assert len({len(candidate.lams) for candidate in result.candidates}) > 1
    assert result.mean.min() == min(candidate.mean.min() for candidate in result.candidates)
    assert "lam_min" in result.summary(5)
    assert jaxreg.plot.cross_validation(result, Figure().subplots()).lines
    assert_array_equal(pickle.loads(pickle.dumps(result)).mean, result.mean)
    stored = jax.export.export(jax.jit(lambda result: result))(result).serialize()
    assert_allclose(jax.export.deserialize(stored).call(result).mean, result.mean, rtol=1e-6)


def test_ridge_is_extended_for_collinear_columns():
    X, y = sample()
    X[:, 0] = X[:, 3] + 1e-3 * X[:, 0]
    peer = RidgeCV(alphas=np.geomspace(1e3, 1e-9, 200), store_cv_results=True).fit(X, y)
    result = jaxreg.cross_validate(X, y, folds="loo", l1_ratio=0)
    assert_allclose(result.mean.min(), peer.cv_results_.mean(axis=0).min(), rtol=0.01)


@pytest.mark.parametrize("shape", [TALL, WIDE], ids=["tall", "wide"])
@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_interior_minimum_is_not_extended(shape, loss):
    assert len(jaxreg.cross_validate(*sample(shape, loss), folds=5, loss=loss).lams) == 100


@pytest.mark.parametrize("noise", [0, 1e-4, 1e-2])
def test_low_noise_search_ends_at_least_squares_without_a_warning(noise):
    X, _ = sample()
    y = X.sum(axis=1) + noise * np.random.default_rng(1).standard_normal(len(X))
    scoring, split = "neg_mean_squared_error", PredefinedSplit(IDS)
    expected = -cross_val_score(LinearRegression(), X, y, scoring=scoring, cv=split).mean()
    result = jaxreg.cross_validate(X, y, folds=IDS)
    assert result.mean.min() < 1.01 * expected + 1e-13
    assert len(result.lams) <= 200
    assert len(jaxreg.cross_validate(X, y, folds=IDS, lam_min_ratio=1e-4).lams) == 100


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_separable_classes_end_the_search_without_a_warning(dtype):
    X, _ = sample()
    y = X[:, 0] > np.median(X[:, 0])
    X[:, 0] += y
    result = jaxreg.cross_validate(X.astype(dtype), y, folds=IDS, loss="logistic")
    assert len(result.lams) <= 400
    assert np.isfinite(result.mean).all()
    assert result.mean.min() < 1e-3


def test_extension_compiles_nothing_and_is_counted_in_the_progress_bar(compilations, capsys):
    jaxreg.cross_validate(*sample(), folds=IDS)
    compilations.clear()
    result = jaxreg.cross_validate(*sample_with_plateau(), folds=IDS, progress=True)
    assert not compilations
    assert f"{6 * len(result.lams)}/{6 * len(result.lams)}" in capsys.readouterr().err


def test_search_is_bounded_and_reports_its_limit(monkeypatch):
    monkeypatch.setattr(search, "MAX_EXTENSIONS", 1)
    with pytest.warns(jaxreg.ConvergenceWarning, match="The search stopped"):
        result = jaxreg.cross_validate(*sample_with_plateau(scale=1e12), folds=IDS)
    assert len(result.lams) == 200


def test_unconverged_extension_is_omitted_and_reported_once(monkeypatch):
    score_folds = k_fold.KFold.score_folds

    def stall_at_small_lams(folds, task):
        scores, status = score_folds(folds, task)
        return scores, np.where(np.asarray(task.request.lams) < 10, jaxreg.Status.STALLED, status)

    monkeypatch.setattr(k_fold.KFold, "score_folds", stall_at_small_lams)
    with pytest.warns(jaxreg.ConvergenceWarning, match="The search stopped") as caught:
        result = jaxreg.cross_validate(*sample_with_plateau(), folds=IDS)
    assert 10 <= result.lams[-1] < 11
    assert len(caught) == 1
    assert np.isfinite(result.mean).all()


def test_device_input_gives_device_results():
    X, y = sample_with_plateau()
    result = jaxreg.cross_validate(jax.numpy.asarray(X, np.float32), y, folds=IDS)
    assert all(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(result))
    assert_allclose(result.mean.min(), jaxreg.cross_validate(X, y, folds=IDS).mean.min(), 1e-3)


@pytest.mark.costly
def test_traced_grid_follows_the_column_scales(x64):
    X, y = sample_with_plateau()

    @jax.jit
    def compute_mean(X, l1_ratio):
        return jaxreg.cross_validate(X, y, folds=IDS, l1_ratio=l1_ratio).mean

    for l1_ratio in 1.0, 0.1:
        expected = compute_reference(X, y, [1e9], 16, folds=IDS, l1_ratio=l1_ratio).min()
        assert compute_mean(X, l1_ratio).min() < 1.01 * expected
    X = sample()[0]
    assert_allclose(compute_mean(X, 1.0), jaxreg.cross_validate(X, y, folds=IDS).mean)


@pytest.mark.costly
def test_stretched_grid_is_differentiated(x64):
    X, y = sample_with_plateau(scale=1e3)

    def sum_log_lams(X):
        return jax.numpy.log(jaxreg.cross_validate(X, y, folds=2, n_lams=4).lams).sum()

    change = X * np.random.default_rng(0).standard_normal(X.shape)
    evaluate = jax.jit(lambda X: jax.jvp(sum_log_lams, (X,), (change,)))
    assert_allclose(evaluate(X)[1], difference(lambda X: evaluate(X)[0], X, change), rtol=1e-5)


@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_information_criteria_cross_a_plateau(loss):
    X, y = sample_with_plateau(loss)
    result = jaxreg.information_criteria(X, y, loss=loss)
    expected = jaxreg.information_criteria(X, y, np.geomspace(1, 1e-4, 100), loss=loss)
    assert_allclose(result.aic.min(), expected.aic.min(), atol=0.5)
    assert_allclose(result.bic.min(), expected.bic.min(), atol=0.5)
    assert len(result.path) == len(result.df)
    with pytest.warns(jaxreg.ConvergenceWarning, match="AIC.* still improving"):
        jaxreg.information_criteria(X, y, np.geomspace(10, 0.1, 100), loss=loss)
