"""The estimators pad data this small to one shape, which keeps compilation short."""

import pickle
import re
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import ElasticNet, Lasso, LassoCV, LogisticRegression
from sklearn.metrics import mean_absolute_error
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, check_estimator

import jaxreg
from jaxreg.sklearn import PenalizedClassifier, PenalizedRegressor
from tests.support import TALL, TIGHT, every_option, sample

X, Y = sample()
LABELS = np.array(["no", "yes"])[sample(loss="logistic")[1].astype(int)]
WEIGHTS = every_option(TALL)["sample_weight"]


@pytest.mark.parametrize("kind", [PenalizedRegressor, PenalizedClassifier])
def test_scikit_learns_checks_pass(kind):
    results = check_estimator(kind(n_lams=16, cv=3), on_skip=None)
    unpassed = {result["check_name"] for result in results if result["status"] != "passed"}
    assert unpassed <= {"check_array_api_input"}  # it runs only if SciPy's array API is on
    check_dataframe_column_names_consistency(kind.__name__, kind(n_lams=16, cv=3))


def test_a_given_lam_is_the_elastic_nets_alpha():
    ours = PenalizedRegressor(0.1, l1_ratio=0.5, tol=TIGHT).fit(X, Y, WEIGHTS)
    theirs = ElasticNet(0.1, l1_ratio=0.5, tol=1e-12).fit(X, Y, WEIGHTS)
    assert_allclose(ours.coef_, theirs.coef_, atol=1e-6)
    assert_allclose(ours.predict(X), theirs.predict(X), atol=1e-6)
    assert (ours.lam_, ours.l1_ratio_, ours.cross_validation_) == (0.1, 0.5, None)
    assert ours.gap_ <= TIGHT


@pytest.mark.parametrize("y", [LABELS, np.where(Y > 1, "maybe", LABELS)], ids=["two", "three"])
def test_the_classifier_answers_as_logistic_regression_does(y):
    ours = PenalizedClassifier(1 / WEIGHTS.sum(), l1_ratio=0, tol=TIGHT).fit(X, y, WEIGHTS)
    theirs = LogisticRegression(solver="newton-cholesky", tol=1e-12).fit(X, y, WEIGHTS)
    for name in ("coef_", "intercept_"):
        assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-5, strict=True)
    for name in ("decision_function", "predict_proba", "predict_log_proba"):
        assert_allclose(getattr(ours, name)(X), getattr(theirs, name)(X), atol=1e-5, strict=True)
    assert_array_equal(ours.predict(X), theirs.predict(X))


@pytest.mark.parametrize("rows", [120, 20, 5])
def test_it_chooses_as_lasso_cv_does_on_tall_or_wide_data(rows):
    data, folds, ratio = (X[:rows], Y[:rows]), KFold(5), 1e-4 if rows > 8 else 1e-2
    ours = PenalizedRegressor(cv=folds, tol=TIGHT).fit(*data)
    theirs = LassoCV(eps=ratio, cv=folds, tol=1e-10, max_iter=10**6).fit(*data)
    assert_allclose(ours.cross_validation_.lams, theirs.alphas_)
    assert_allclose(ours.cross_validation_.scores, theirs.mse_path_.T, rtol=1e-4)
    assert_allclose(ours.lam_, theirs.alpha_)
    assert_allclose(ours.coef_, theirs.coef_, atol=1e-6)


def test_the_search_is_that_of_cross_validate():
    options = {"l1_ratio": [1.0, 0.0], "standardize": True, "tol": TIGHT}
    ours = PenalizedRegressor(rule="1se", random_state=3, **options).fit(X, Y, WEIGHTS)
    plain = jaxreg.cross_validate(X, Y, folds=5, seed=3, sample_weight=WEIGHTS, **options)
    for first, second in zip(ours.cross_validation_.candidates, plain.candidates, strict=True):
        assert_allclose(first.lams, second.lams)
        assert_allclose(first.scores, second.scores)
        assert_allclose(first.path.coef, second.path.coef, atol=1e-8)
    assert_allclose([ours.lam_, ours.l1_ratio_], [plain.lam_1se, plain.l1_ratio])
    assert_allclose(ours.coef_, plain.best_1se.coef, atol=1e-8)
    assert ours.lam_ > plain.lam_min


def test_groups_reach_the_splitter_and_a_score_may_be_a_function():
    groups, folds = np.arange(len(X)) // 12, GroupKFold(5)
    ours = PenalizedRegressor(cv=folds, cv_score=mean_absolute_error, tol=TIGHT)
    search = ours.fit(X, Y, groups=groups).cross_validation_
    lasso, score = Lasso(search.lams[30], tol=1e-12), "neg_mean_absolute_error"
    expected = -cross_val_score(lasso, X, Y, groups=groups, cv=folds, scoring=score)
    assert_allclose(search.scores[:, 30], expected, rtol=1e-6)


def test_a_grid_search_over_a_pipeline_compiles_for_no_fold(compilations):
    def search(estimator, name):
        pipeline = make_pipeline(StandardScaler(), estimator)
        return GridSearchCV(pipeline, {name: [0.3, 0.03]}, cv=7).fit(X, Y).cv_results_

    PenalizedRegressor(0.03, tol=TIGHT).fit(X, Y)
    compilations.clear()
    ours = search(PenalizedRegressor(tol=TIGHT), "penalizedregressor__lam")
    assert not compilations
    theirs = search(Lasso(tol=1e-12), "lasso__alpha")
    assert_allclose(ours["mean_test_score"], theirs["mean_test_score"])


@pytest.mark.parametrize("frame_of", [pd.DataFrame, pl.DataFrame])
def test_names_reach_the_path_and_survive_pickling(frame_of):
    frame = frame_of(dict(zip("abcdefgh", X.T, strict=True)))
    fitted = PenalizedClassifier().fit(frame, LABELS)
    restored = pickle.loads(pickle.dumps(fitted))
    best = restored.cross_validation_.best
    assert tuple(restored.feature_names_in_) == best.feature_names == tuple("abcdefgh")
    assert_allclose(best.predict(frame), fitted.predict_proba(frame)[:, 1])


def test_named_penalty_factors_are_matched_by_name():
    frame = pd.DataFrame(X, columns=list("abcdefgh"))
    factors = pd.Series([1.0] * 7 + [0.0], index=frame.columns[::-1])
    fitted = PenalizedRegressor(100.0, penalty_factor=factors).fit(frame, Y)
    assert_allclose(fitted.coef_, [np.polyfit(X[:, 0], Y, 1)[0]] + [0] * 7)


@pytest.mark.parametrize(
    ("options", "arguments", "message"),
    [
        ({"lower": [0, 0]}, {}, r"lower .* shape \(8,\)"),
        ({}, {"sample_weight": WEIGHTS[1:]}, r"sample_weight .* shape \(120,\)"),
        ({}, {"groups": np.arange(120)}, "groups needs a splitter"),
        ({"penalty_factor": [1, 2]}, {}, r"penalty_factor .* shape \(8,\)"),
        ({"rule": "best"}, {}, "rule must be"),
        ({"lam": 1.0, "l1_ratio": [0.5, 1]}, {}, "needs lam=None"),
    ],
)
def test_errors_describe_the_callers_own_input(options, arguments, message):
    with pytest.raises(ValueError, match=message):
        PenalizedClassifier(**options).fit(X, **{"y": LABELS, **arguments})


def test_groups_keep_their_names_and_their_declared_order():
    frame = pd.DataFrame(X, columns=list("abcdefgh"))
    groups = pd.Series(pd.Categorical(list("ppppqqqq"), ["q", "p"], True), frame.columns)[::-1]
    fitted = PenalizedRegressor(0.01, groups=groups, penalty_factor=[np.inf, 1]).fit(frame, Y)
    assert_array_equal(fitted.coef_ != 0, np.arange(8) < 4)


def test_bounds_have_the_shape_of_coef_and_the_path_has_the_labels():
    lower, y = -np.eye(3, 8), np.where(Y > 1, "maybe", LABELS)
    fitted = PenalizedClassifier(lower=lower, n_lams=5).fit(X, y)
    expected = jaxreg.fit(X, y, fitted.lam_, loss="multinomial", lower=lower.T)
    assert_allclose(fitted.predict_proba(X), expected.predict(X), atol=1e-4)
    assert fitted.cross_validation_.best.classes == ("maybe", "no", "yes")


def test_a_class_of_one_row_can_be_cross_validated():
    fitted = PenalizedClassifier().fit(X, np.arange(120) == 0)
    assert_allclose(fitted.predict_proba(X)[:, 1].sum(), 1, rtol=1e-2)


def test_no_usable_lam_is_an_error_and_not_a_model_of_nans():
    with pytest.raises(ValueError, match="No lam"):
        PenalizedRegressor(cv_score=lambda y, prediction: np.nan).fit(X, Y)


def test_the_code_in_the_manual_runs():
    page = (Path(__file__).parent.parent / "docs/sklearn.md").read_text(encoding="utf-8")
    (block,), names = re.findall(r"```python\n(.*?)```", page, re.S), {}
    exec(block, names)
    assert names["search"].best_score_ > 0.7
