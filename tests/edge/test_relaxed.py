from dataclasses import replace

import jax
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.metrics import d2_log_loss_score, r2_score

import jaxreg
from jaxreg import Status
from tests.support import TALL, WIDE, assert_same_fit, every_option, sample

X, Y = sample()
LABELS = sample(loss="logistic")[1]


@pytest.fixture(scope="module")
def path():
    return jaxreg.fit_path(X, Y)


@pytest.fixture(scope="module")
def logistic_path():
    return jaxreg.fit_path(X, LABELS, loss="logistic")


def least_squares(path, X, y, weights=None, fit_intercept=True):
    root = np.ones(len(y)) if weights is None else np.sqrt(weights)
    design = np.column_stack([np.ones(len(y)), X]) * root[:, None]
    params = np.zeros((len(path), design.shape[1]))
    for row, coef in zip(params, path.coef, strict=True):
        kept = np.append(fit_intercept, coef != 0)
        row[kept] = np.linalg.lstsq(design[:, kept], y * root)[0]
    return jaxreg.Params(params[:, 1:], params[:, 0])


@pytest.mark.parametrize("gamma", [0, 0.25, 1])
def test_it_blends_the_path_with_least_squares_on_each_support(path, gamma):
    path = path[[50, 0, 10, 99, 10, 3]]
    relaxed, refit = jaxreg.relax(path, X, Y, gamma), least_squares(path, X, Y)
    assert_allclose(relaxed.coef, gamma * path.coef + (1 - gamma) * refit.coef, rtol=1e-9)
    assert_allclose(relaxed.intercept, gamma * path.intercept + (1 - gamma) * refit.intercept)
    explained = [r2_score(Y, row) for row in relaxed.predict(X)]
    assert_allclose(relaxed.deviance_explained, explained, atol=1e-12)
    assert_array_equal(relaxed.lam, path.lam)
    assert relaxed.converged.all()
    assert (relaxed.gap >= path.gap).all()


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_weights_and_an_offset(fit_intercept):
    model = every_option(TALL)
    path = jaxreg.fit_path(X, Y, fit_intercept=fit_intercept, standardize=True, **model)
    weights, offset = model["sample_weight"], model["offset"]
    wild = np.where(weights[:, None] > 0, X, 1e12)
    relaxed = jaxreg.relax(path, wild, Y, fit_intercept=fit_intercept, standardize=True, **model)
    assert_same_fit(relaxed, least_squares(path, X, Y - offset, weights, fit_intercept), 1e-9)
    errors = (relaxed.predict(X, offset) - Y) ** 2 @ weights
    null_residual = Y - offset - fit_intercept * np.average(Y - offset, weights=weights)
    expected = 1 - errors / (null_residual**2 @ weights)
    assert_allclose(relaxed.deviance_explained, expected, atol=1e-12)


def test_logistic_refits_are_maximum_likelihood(logistic_path):
    path, model = logistic_path[[0, 5, 20, 99]], every_option(TALL)
    weights, offset = model["sample_weight"], model["offset"]
    relaxed = jaxreg.relax(path, X, LABELS, sample_weight=weights, offset=offset)
    assert relaxed.converged.all()
    deviances = []
    for fit, support in zip(relaxed, path.coef != 0, strict=True):
        design = np.column_stack([np.ones(len(X)), X[:, support]])
        glm = sm.GLM(LABELS, design, sm.families.Binomial(), offset, freq_weights=weights).fit()
        assert_allclose([fit.intercept, *fit.coef[support]], glm.params, atol=1e-6)
        assert not fit.coef[~support].any()
        deviances.append(glm.deviance)
    assert_allclose(relaxed.deviance_explained, 1 - np.array(deviances) / deviances[0], atol=1e-9)


def test_one_logistic_blend_reports_its_own_deviance(logistic_path):
    blend = jaxreg.relax(logistic_path[10], X, LABELS, gamma=0.5)
    assert (blend.coef.shape, blend.gap.shape) == ((8,), ())
    expected = d2_log_loss_score(LABELS, expit(X @ blend.coef + blend.intercept))
    assert_allclose(blend.deviance_explained, expected)


def test_frames_are_matched_by_name_in_any_units(path):
    names, scales = tuple("abcdefgh"), np.logspace(-8, 8, 8)
    frame = pd.DataFrame((X + 1e6) * scales, columns=names).assign(extra=1.0).iloc[:, ::-1]
    relaxed = jaxreg.relax(replace(path, feature_names=names), frame, Y + 1e6)
    assert relaxed.feature_names == names
    assert_allclose(relaxed.coef * scales, least_squares(path, X, Y).coef, atol=1e-7)


def test_float32_jax_input_gives_float32_jax_results(path):
    relaxed = jaxreg.relax(path, jax.numpy.asarray(X, "float32"), Y)
    assert isinstance(relaxed.coef, jax.Array)
    assert relaxed.coef.dtype == relaxed.gap.dtype == np.float32
    assert_same_fit(relaxed, least_squares(path, X, Y), 1e-4)


def test_duplicate_columns_share_their_coefficient(path):
    twins = np.column_stack([X[:, :7], X[:, 0]])
    assert_same_fit(jaxreg.relax(path[-1:], twins, Y), least_squares(path[-1:], twins, Y), 1e-9)


def test_saturated_supports_are_named_in_a_warning(path):
    wide, y = sample(WIDE)
    sizes = np.array([3, 38, 39, 120])
    path = replace(path[:4], coef=1.0 * (np.arange(300) < sizes[:, None]), lam=1.0 * sizes)
    with pytest.warns(jaxreg.ConvergenceWarning, match="lam = 39, 120: .* as many") as caught:
        relaxed = jaxreg.relax(path, wide, y)
    assert len(caught) == 1
    assert_same_fit(relaxed[:3], least_squares(path[:3], wide, y))
    assert_allclose(relaxed[3].predict(wide), y, atol=1e-9)


@pytest.mark.parametrize("complete", [True, False])
def test_a_separating_support_keeps_its_penalised_fit_and_says_so(complete):
    leaky = X.copy()
    leaky[:, 7] = LABELS * (complete | (np.arange(len(X)) % 2 == 0))
    path = jaxreg.fit_path(leaky, LABELS, loss="logistic")
    with pytest.warns(jaxreg.ConvergenceWarning, match="separates") as caught:
        relaxed = jaxreg.relax(path, leaky, LABELS, gamma=0.5)
    assert [warning.filename for warning in caught] == [__file__]
    separated = path.coef[:, 7] != 0
    assert 0 < separated.sum() < len(path)
    assert_array_equal(relaxed.status, Status.SEPARATED * separated)
    assert_array_equal(relaxed.converged, relaxed.gap <= 1e-6)
    assert_same_fit(relaxed[separated], path[separated], 1e-12)
    assert_allclose(relaxed.deviance_explained[separated], path.deviance_explained[separated])


def test_a_row_has_converged_only_if_both_its_parts_have(path, logistic_path):
    rough = replace(path[20], gap=np.float64(0.1), status=np.int32(Status.MAX_ITER))
    with pytest.warns(jaxreg.ConvergenceWarning, match="max_iter"):
        relaxed = jaxreg.relax(rough, X, Y)
    assert (relaxed.gap, relaxed.status, relaxed.converged) == (0.1, Status.MAX_ITER, False)
    with pytest.warns(jaxreg.ConvergenceWarning, match="max_iter"):
        relaxed = jaxreg.relax(logistic_path[99], X, LABELS, max_iter=1)
    assert not relaxed.converged
    assert relaxed.gap > 1e-6


def test_wrong_arguments_are_named(path, logistic_path):
    with pytest.raises(ValueError, match="gamma must be between 0 and 1"):
        jaxreg.relax(path, X, Y, 1.5)
    with pytest.raises(ValueError, match="X has 7 columns"):
        jaxreg.relax(path, X[:, :7], Y)
    with pytest.raises(ValueError, match="X must be finite"):
        jaxreg.relax(path, np.where(X > 3, np.nan, X), Y)
    with pytest.raises(ValueError, match="fitted with Squared"):
        jaxreg.relax(path, X, LABELS, loss="logistic")
    with pytest.raises(ValueError, match="classes"):
        jaxreg.relax(replace(logistic_path, classes=(2, 3)), X, LABELS + 3)
    with pytest.raises(TypeError, match="must be a Fit"):
        jaxreg.relax(X, Y, path)
    with pytest.raises(TypeError, match="cannot run in jit"):
        jax.jit(jaxreg.relax)(path, X, Y)


def test_every_level_of_a_factor_is_refitted_with_a_certificate():
    X, y = sample()
    X[:, 4:] = np.eye(4)[np.arange(len(X)) % 4]
    relaxed = jaxreg.relax(jaxreg.fit(X, y, 0.01, l1_ratio=0), X, y)
    design = np.column_stack([X, np.ones(len(X))])
    assert relaxed.converged
    assert_allclose(relaxed.predict(X), design @ np.linalg.lstsq(design, y)[0], atol=1e-8)
