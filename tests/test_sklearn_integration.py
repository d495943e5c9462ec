"""The estimators with scikit-learn's selectors, routing, scorers and warnings."""

import warnings

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import exceptions
from sklearn.feature_selection import SelectFromModel
from sklearn.linear_model import Lasso, LassoCV
from sklearn.metrics import f1_score, make_scorer
from sklearn.model_selection import GroupKFold, KFold, cross_val_score, permutation_test_score

import jaxreg
from jaxreg.sklearn import PenalizedClassifier, PenalizedRegressor
from tests.support import TALL, TIGHT, every_option, sample

X, Y = sample()
LABELS = np.array(["no", "yes"])[sample(loss="logistic")[1].astype(int)]
THREE_LABELS = np.where(Y > 1, "maybe", LABELS)
WEIGHTS, GROUPS = every_option(TALL)["sample_weight"] + 1, np.arange(120) // 12


@pytest.fixture
def metadata_routing():
    with sklearn.config_context(enable_metadata_routing=True):
        yield


@pytest.mark.parametrize(
    ("estimator", "y"),
    [
        (PenalizedRegressor(0.03), Y),
        (PenalizedRegressor(l1_ratio=[1, 0.5]), Y),
        (PenalizedClassifier(0.02), LABELS),
    ],
)
def test_select_from_model_keeps_the_support(estimator, y):
    selector = SelectFromModel(estimator).fit(X, y)
    assert_array_equal(selector.get_support(), selector.estimator_.coef_.ravel() != 0)


def test_select_from_model_thresholds_ridge_at_the_mean():
    selector = SelectFromModel(PenalizedRegressor(0.1, l1_ratio=0)).fit(X, Y)
    assert_allclose(selector.threshold_, abs(selector.estimator_.coef_).mean())


@pytest.mark.parametrize("weights", [{}, {"sample_weight": WEIGHTS}], ids=["plain", "weighted"])
def test_routing_gives_groups_to_the_outer_splitter(metadata_routing, weights):
    search = {"cv": GroupKFold(2), "params": {"groups": GROUPS, **weights}}
    actual = cross_val_score(PenalizedRegressor(0.1, tol=TIGHT), X, Y, **search)
    assert_allclose(actual, cross_val_score(Lasso(0.1, tol=1e-12), X, Y, **search), rtol=1e-6)
    assert cross_val_score(PenalizedClassifier(n_lams=16), X, LABELS, **search).min() > 0.5


def test_routing_gives_groups_to_the_estimators_own_splitter(metadata_routing):
    search, lams = {"cv": GroupKFold(2), "params": {"groups": GROUPS}}, np.geomspace(1, 1e-3, 16)
    # One group per inner fold, since LassoCV does not weight its folds by their sizes.
    actual = PenalizedRegressor(cv=GroupKFold(5), lams=lams, tol=TIGHT)
    expected = LassoCV(cv=GroupKFold(5), alphas=lams, tol=1e-12)
    assert_allclose(*(cross_val_score(each, X, Y, **search) for each in (actual, expected)), 1e-6)


def test_permutation_test_accepts_a_series():
    estimator, frame = PenalizedRegressor(0.1), pd.DataFrame(X)
    score, shuffled, _ = permutation_test_score(estimator, frame, pd.Series(Y), n_permutations=2)
    assert score > shuffled.max()


@pytest.mark.parametrize("category", [exceptions.ConvergenceWarning, jaxreg.ConvergenceWarning])
@pytest.mark.parametrize(
    "grid", [{"lam": 1e-3}, {"lams": np.geomspace(1, 1e-3, 16)}], ids=["lam", "cv"]
)
def test_either_filter_matches_the_warning(category, grid):
    estimator = PenalizedClassifier(max_iter=1, **grid)
    with pytest.warns(category, match="max_iter"):
        estimator.fit(X, LABELS)
    with warnings.catch_warnings(action="ignore", category=category):
        estimator.fit(X, LABELS)


def test_scalar_sample_weight_is_accepted():
    actual = PenalizedRegressor(0.1, tol=TIGHT).fit(X, Y, sample_weight=2.0)
    assert_allclose(actual.coef_, Lasso(0.1, tol=1e-12).fit(X, Y, 2.0).coef_, atol=1e-6)


@pytest.mark.parametrize(
    ("estimator_type", "y", "scorer"),
    [
        (PenalizedClassifier, (LABELS == "yes").astype(int), make_scorer(f1_score)),
        (PenalizedClassifier, LABELS, make_scorer(f1_score, pos_label="no")),
        (PenalizedClassifier, LABELS, "neg_log_loss"),
        (PenalizedClassifier, LABELS, "roc_auc"),
        (PenalizedClassifier, THREE_LABELS, "neg_log_loss"),
        (PenalizedClassifier, THREE_LABELS, "f1_macro"),
        (PenalizedRegressor, Y, "r2"),
        (PenalizedRegressor, sample(loss="responses")[1], "neg_mean_absolute_error"),
    ],
)
@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["plain", "weighted"])
@pytest.mark.filterwarnings("ignore:The score .* was still improving")  # as it is on this grid
def test_scorer_matches_a_loop_of_fits(estimator_type, y, scorer, weights):
    folds, lams = KFold(3), [10, 0.03, 5]
    fitted = estimator_type(lams=lams, cv=folds, cv_score=scorer, tol=TIGHT).fit(X, y, weights)
    row_weights, expected = np.ones(120) if weights is None else weights, []
    for train, test in folds.split(X):
        model = estimator_type(0.03, tol=TIGHT).fit(X[train], y[train], row_weights[train])
        compute_score = sklearn.metrics.get_scorer(scorer)
        expected.append(compute_score(model, X[test], y[test], sample_weight=row_weights[test]))
    assert_allclose(fitted.cross_validation_.scores[:, 1], expected, rtol=1e-5)
    assert fitted.lam_ == 0.03


def test_unknown_scorer_name_is_rejected():
    with pytest.raises(ValueError, match="cv_score must be .*get_scorer_names.*'f2'"):
        PenalizedClassifier(cv_score="f2").fit(X, LABELS)


def test_exhausted_generator_is_named():
    estimator = PenalizedRegressor(cv=KFold(3).split(X)).fit(X, Y)
    with pytest.raises(ValueError, match="cv is an exhausted generator"):
        estimator.fit(X, Y)


def test_cross_validation_names_the_positive_class():
    assert "positive_class='yes'" in repr(
        PenalizedClassifier().fit(X, LABELS).cross_validation_.best
    )


@pytest.mark.parametrize("container", [list, np.array, pd.Series])
def test_fold_ids_give_the_folds_of_cross_validate(container):
    (X, y), ids = sample(), [0, 1, 2] * 40
    actual = PenalizedRegressor(cv=container(ids)).fit(X, y).cross_validation_
    np.testing.assert_array_equal(actual.scores, jaxreg.cross_validate(X, y, folds=ids).scores)
    with pytest.raises(ValueError, match="missing value in row 0"):
        PenalizedRegressor(cv=container([np.nan, *ids[1:]])).fit(X, y)
