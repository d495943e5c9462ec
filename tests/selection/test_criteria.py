import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import jaxreg
from tests.support import LOSSES, WIDE, sample

LAMS = [*np.geomspace(1, 0.01, 99), 0]


@pytest.mark.parametrize("loss", LOSSES)
def test_without_a_penalty_they_are_statsmodels(loss):
    X, y = sample(loss=loss)
    result, Z = jaxreg.information_criteria(X, y, LAMS, loss=loss), sm.add_constant(X)
    peer = sm.OLS(y, Z).fit() if loss == "squared" else sm.Logit(y, Z).fit(disp=0)
    variance = loss == "squared"  # R counts it as a parameter, and statsmodels does not
    assert_allclose(result.aic[-1], peer.aic + 2 * variance)
    assert_allclose(result.bic[-1], peer.bic + np.log(len(y)) * variance)
    assert_allclose(result.df, result.path.n_nonzero + 1)


@pytest.mark.parametrize("l1_ratio", [0, 0.5])
def test_a_ridge_term_lowers_the_degrees_of_freedom(l1_ratio):
    X, y = sample(WIDE)
    result = jaxreg.information_criteria(X, y, l1_ratio=l1_ratio, noise_variance=2.0)
    fit, n = result.path[60], len(y)
    values = np.linalg.svd((X - X.mean(axis=0))[:, fit.coef != 0], compute_uv=False) ** 2 / n
    df = 1 + np.sum(values / (values + fit.lam * (1 - l1_ratio)))
    assert_allclose(result.df[60], df)
    misfit = np.sum((y - fit.predict(X)) ** 2) / 2 + n * np.log(4 * np.pi)
    assert_allclose(result.aic[60], misfit + 2 * df)


def test_wide_data_needs_the_noise_variance():
    with pytest.raises(ValueError, match="Give noise_variance"):
        jaxreg.information_criteria(*sample(WIDE))


def test_a_tiny_float32_loss_keeps_its_digits():
    X, y = sample()
    X, y = X.astype(np.float32), X[:, :3].sum(axis=1) + 1e-3 * np.sin(y * 100)
    criteria, search = jaxreg.information_criteria(X, y), jaxreg.cross_validate(X, y, folds=5)
    error = np.mean((criteria.path[-1].predict(X.astype(float)) - y) ** 2)
    assert_allclose(search.training[-1], error, rtol=0.02)
    misfit = criteria.aic[-1] - 2 * (criteria.df[-1] + 1)
    assert_allclose(misfit, len(y) * (1 + np.log(2 * np.pi * error)), atol=1)
