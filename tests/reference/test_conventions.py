"""Each row of the conventions table in docs/objective.md, against the software it names."""

import inspect
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn import linear_model

import jaxreg
from tests.support import TIGHT

i, j = np.arange(1, 61), np.arange(1, 7)
X = j * np.sin(np.outer(i * i, j) / 7) + np.cos(i)[:, None] + j
Y = X[:, 0] - 0.4 * X[:, 1] + 0.1 * X[:, 4] + np.sin(3 * i * i)
CLASSES = Y + 2 * np.cos(5 * i * i) > 1
WEIGHTS, OFFSET, FACTORS = 1 + i % 3, np.cos(2 * i) / 2, np.array([0, 1, 2, 1, 0.5, 3])
LAMS, M = np.array([0.2, 0.05, 0.01]), WEIGHTS.sum()
WITH_ONES = np.column_stack([np.ones(60), X])


def theta(y, lam, **model):
    result = jaxreg.fit(X, y, lam, tol=TIGHT, **model)
    return np.append(result.intercept, result.coef)


def assert_matches(estimator, y, lam, **model):
    estimator.fit(X, y, sample_weight=WEIGHTS)
    expected = np.append(estimator.intercept_, estimator.coef_)
    assert_allclose(theta(y, lam, sample_weight=WEIGHTS, **model), expected, atol=1e-5)


def test_textbook_ridge():
    expected = np.linalg.solve(
        WITH_ONES.T @ WITH_ONES + 7 * np.diag([0] + [1] * 6), WITH_ONES.T @ Y
    )
    assert_allclose(theta(Y, 7 / 60, l1_ratio=0), expected, atol=1e-9)


TEXTBOOK = {
    "1/(2m) [RSS + λ Σ|θ|]": (7 / 120, 1, lambda rss, t: (rss + 7 * abs(t).sum()) / 120),
    "J + λ/m Σ|θ|": (7 / 60, 1, lambda rss, t: rss / 120 + 7 / 60 * abs(t).sum()),
    "J + λ/(2m) Σθ²": (7 / 60, 0, lambda rss, t: rss / 120 + 7 / 120 * t @ t),
}


@pytest.mark.parametrize(("lam", "l1_ratio", "formula"), TEXTBOOK.values(), ids=range(3))
def test_the_fit_minimises_the_textbook_cost(lam, l1_ratio, formula):
    def cost(t):
        return formula(((WITH_ONES @ t - Y) ** 2).sum(), t[1:])

    best = theta(Y, lam, l1_ratio=l1_ratio)
    assert all(
        cost(best + nudge) > cost(best) for nudge in 1e-5 * np.vstack([np.eye(7), -np.eye(7)])
    )


def test_scikit_learn_lasso_and_elastic_net():
    assert_matches(linear_model.Lasso(0.1, tol=1e-12), Y, 0.1)
    assert_matches(linear_model.ElasticNet(0.1, l1_ratio=0.3, tol=1e-12), Y, 0.1, l1_ratio=0.3)


def test_scikit_learn_ridge():
    assert_matches(linear_model.Ridge(7), Y, 7 / M, l1_ratio=0)


@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
def test_scikit_learn_logistic_regression(l1_ratio):
    has_alpha = "alpha" in inspect.signature(linear_model.LogisticRegression).parameters
    strength = {"alpha": 4} if has_alpha else {"C": 1 / 4}
    settings = {"solver": "saga", "tol": 1e-11, "max_iter": 10**6, "random_state": 0}
    estimator = linear_model.LogisticRegression(l1_ratio=l1_ratio, **strength, **settings)
    assert_matches(estimator, CLASSES, 4 / M, loss="logistic", l1_ratio=l1_ratio)


# With family = "gaussian", glmnet divides the ridge term by sd(y).
SHRUNK = 0.5 + 0.5 / Y.std()
EXTRAS = {"sample_weight": WEIGHTS, "offset": OFFSET}
GLMNET = {
    "lasso": {},
    "unstandardised": {"standardize": False},
    "factors": {"penalty_factor": FACTORS * 6 / FACTORS.sum(), **EXTRAS},
    "net_by_name": {"lams": LAMS * SHRUNK, "l1_ratio": 0.5 / SHRUNK},
    "net_by_object": {"l1_ratio": 0.5},
    "ridge": {"l1_ratio": 0},
    "logistic": {"y": CLASSES, "loss": "logistic"},
    "logistic_net": {"y": CLASSES, "loss": "logistic", "l1_ratio": 0.5, **EXTRAS},
}


@pytest.mark.parametrize("case", GLMNET)
def test_glmnet(case):
    expected = pd.read_csv(Path(__file__).with_name("glmnet.csv"), index_col="case").loc[case]
    path = jaxreg.fit_path(
        X, **{"y": Y, "lams": LAMS, "standardize": True, **GLMNET[case]}, tol=TIGHT
    )
    assert_allclose(np.column_stack([path.intercept, path.coef]), expected, atol=1e-5)
