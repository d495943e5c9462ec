"""Labelled rows and columns, in the functions and the estimators alike."""

import tracemalloc

import numpy as np
import optax
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import GroupKFold

import jaxreg
from jaxreg.edge.containers import read_table
from jaxreg.sklearn import PenalizedClassifier, PenalizedRegressor
from tests.support import TALL, TIGHT, assert_same_fit, every_option, sample

X, Y = sample()
WEIGHTS, OFFSET, FACTORS = every_option(TALL).values()
FRAME, ROWS = pd.DataFrame(X), np.arange(120)
SHUFFLED = np.random.default_rng(0).permutation(120)
PARAMS = jaxreg.Params(np.zeros(8), 0.0)
PERMUTED = r"{0}'s index .* X's index .*{0}\.loc\[X\.index\].*{0}\.to_numpy\(\)"

ENTRY_POINTS = {
    "fit": lambda **given: jaxreg.fit(lam=0.1, **given),
    "fit_path": jaxreg.fit_path,
    "fit_constrained": lambda **given: jaxreg.fit_constrained(radius=1, **given),
    "lam_max": jaxreg.lam_max,
    "cross_validate": jaxreg.cross_validate,
    "information_criteria": jaxreg.information_criteria,
    "relax": lambda **given: jaxreg.relax(jaxreg.fit(X, Y, 0.1), **given),
    "cost": lambda **given: jaxreg.cost(PARAMS, lam=0.1, **given),
    "normal_equation": lambda **given: jaxreg.normal_equation(lam=0.1, **given),
    "minimize": lambda **given: jaxreg.optax.minimize(optax.sgd(0.1), lam=0.1, steps=1, **given),
}


@pytest.mark.parametrize("name", ["y", "sample_weight", "offset"])
@pytest.mark.parametrize("solve", ENTRY_POINTS.values(), ids=ENTRY_POINTS)
def test_permuted_index_is_rejected(solve, name):
    with pytest.raises(ValueError, match=PERMUTED.format(name)):
        solve(**{"X": FRAME, "y": Y, name: pd.Series(WEIGHTS).iloc[SHUFFLED]})


def test_permuted_index_of_fold_ids_is_rejected():
    with pytest.raises(ValueError, match=PERMUTED.format("folds")):
        jaxreg.cross_validate(FRAME, Y, folds=pd.Series(ROWS % 3).iloc[SHUFFLED])


def test_permuted_index_is_rejected_in_predict_and_without_a_frame():
    permuted = pd.Series(WEIGHTS).iloc[SHUFFLED]
    with pytest.raises(ValueError, match=PERMUTED.format("offset")):
        jaxreg.fit(FRAME, Y, 0.1).predict(FRAME, permuted)
    with pytest.raises(ValueError, match="sample_weight's index .* y's index"):
        jaxreg.fit(X, pd.Series(Y), 0.1, sample_weight=permuted)


@pytest.mark.parametrize("estimator", [PenalizedRegressor, PenalizedClassifier])
def test_permuted_index_is_rejected_by_the_estimators(estimator):
    y = (Y > 0).astype(int)
    permuted = pd.Series(y).iloc[SHUFFLED]
    for name in "y", "sample_weight", "groups":
        with pytest.raises(ValueError, match=PERMUTED.format(name)):
            estimator(cv=GroupKFold(2)).fit(FRAME, **{"y": y, name: permuted})
    with pytest.raises(ValueError, match=PERMUTED.format("cv")):
        estimator(cv=permuted).fit(FRAME, y)
    with pytest.raises(ValueError, match=PERMUTED.format("y")):
        estimator(0.1).fit(FRAME, y).score(FRAME, permuted)


INDEXES = {
    "text": pd.Index([f"row {row}" for row in ROWS]),
    "dates": pd.date_range("2020-01-01", periods=120),
    "multi": pd.MultiIndex.from_arrays([ROWS // 10, ROWS % 10]),
    "duplicates": pd.Index(ROWS // 3),
    "missing": pd.Index(np.where(ROWS % 7, ROWS, np.nan)),
    "categories": pd.CategoricalIndex(ROWS % 5),
}


@pytest.mark.parametrize("index", INDEXES.values(), ids=INDEXES)
def test_permutation_is_detected_in_any_index(index):
    frame, y = FRAME.set_axis(index), pd.Series(Y, index.copy(deep=True))
    assert_same_fit(jaxreg.fit(frame, y, 0.1), jaxreg.fit(X, Y, 0.1), 1e-12)
    with pytest.raises(ValueError, match=PERMUTED.format("y")):
        jaxreg.fit(frame, y.iloc[SHUFFLED].to_frame(), 0.1)


UNAMBIGUOUS = {
    "filtered X": (2 * SHUFFLED, ROWS),
    "filtered y": (ROWS, 2 * ROWS),
    "disjoint": (INDEXES["text"], INDEXES["dates"]),
    "other levels": (INDEXES["multi"], ROWS),
    "lagged": (INDEXES["dates"], INDEXES["dates"].shift(1)),
    "other dtype": (pd.CategoricalIndex(SHUFFLED), SHUFFLED.astype(float)),
}


@pytest.mark.parametrize(("x_index", "y_index"), UNAMBIGUOUS.values(), ids=UNAMBIGUOUS)
def test_other_indexes_are_matched_by_position(x_index, y_index):
    fit = jaxreg.fit(FRAME.set_axis(x_index), pd.Series(Y, y_index), 0.1)
    assert_same_fit(fit, jaxreg.fit(X, Y, 0.1), 1e-12)


COLUMNS = {
    "integers": pd.Index(range(10, 90, 10)),
    "default": pd.RangeIndex(8),
    "reversed default": pd.Index(range(7, -1, -1)),
    "multi": pd.MultiIndex.from_product([["a", "b"], range(4)]),
}


@pytest.mark.parametrize("columns", COLUMNS.values(), ids=COLUMNS)
@pytest.mark.parametrize(
    ("name", "values"),
    [("penalty_factor", FACTORS), ("upper", np.arange(8) / 9), ("groups", list("aaabbcdd"))],
    ids=["penalty_factor", "upper", "groups"],
)
def test_column_options_are_matched_by_label(columns, name, values):
    frame, option = pd.DataFrame(X, columns=columns), {name: pd.Series(values, columns).iloc[::-1]}
    expected = jaxreg.fit(X, Y, 0.1, **{name: values})
    assert_same_fit(jaxreg.fit(frame, Y, 0.1, **option), expected, 1e-12)
    estimator = PenalizedRegressor(0.1, **option).fit(frame, Y)
    assert_allclose(estimator.coef_, expected.coef, atol=1e-12)
    assert_allclose(estimator.predict(frame.iloc[:, ::-1]), expected.predict(X))


def test_default_index_is_positional_unless_it_holds_the_labels():
    fit = jaxreg.fit(FRAME.add_prefix("x"), Y, 0.1, penalty_factor=pd.Series(FACTORS))
    assert_same_fit(fit, jaxreg.fit(X, Y, 0.1, penalty_factor=FACTORS), 1e-12)
    groups = pd.Categorical([0] * 4 + [1] * 4, categories=[1, 0], ordered=True)
    fit = jaxreg.fit(X, Y, 0.01, groups=groups, penalty_factor=pd.Series([np.inf, 1]))
    assert_array_equal(fit.coef != 0, np.arange(8) >= 4)


def test_estimators_reject_an_integer_categorical_column():
    integers = FRAME.round().astype(int)
    categorical = integers.astype({3: "category"})
    with pytest.raises(ValueError, match="column 3 is categorical"):
        PenalizedRegressor(0.1).fit(categorical, Y)
    with pytest.raises(ValueError, match="column 3 is categorical"):
        PenalizedRegressor(0.1).fit(integers, Y).predict(categorical)


def test_labels_with_equal_text_stay_distinct():
    frame = pd.DataFrame(X, columns=[1, "1", *"cdefgh"])
    factors = pd.Series(FACTORS, frame.columns).iloc[::-1]
    fit = jaxreg.fit(frame, Y, 0.1, penalty_factor=factors)
    assert_same_fit(fit, jaxreg.fit(X, Y, 0.1, penalty_factor=FACTORS), 1e-12)
    for columns in frame, frame.iloc[:, ::-1], frame.assign(extra=1.0):
        assert_allclose(fit.predict(columns), X @ fit.coef + fit.intercept)
    with pytest.raises(ValueError, match=r"lacks columns .*1 \(int\).*1 \(str\)"):
        fit.predict(frame.iloc[:, 1:])


def make_sparse_frame():
    """Dummies, a sparse column of floats, one whose fill value is not 0, and a dense one."""
    frame = pd.get_dummies(pd.Series(ROWS % 5), prefix="level", sparse=True)
    frame["floats"] = pd.arrays.SparseArray(np.where(ROWS % 4, 0, X[:, 1]), fill_value=0)
    frame["filled"] = pd.arrays.SparseArray(np.where(ROWS % 3, 2, X[:, 2]), fill_value=2)
    frame.insert(2, "dense", X[:, 0])
    return frame, np.column_stack([np.asarray(frame[name], float) for name in frame])


def test_sparse_frame_gives_the_dense_result():
    frame, dense = make_sparse_frame()
    assert isinstance(read_table(frame).values, jaxreg.SparseMatrix)
    options = {"l1_ratio": 0.5, "tol": TIGHT}
    fit, expected = (jaxreg.fit(matrix, Y, 0.02, **options) for matrix in (frame, dense))
    assert_same_fit(fit, expected)
    assert fit.feature_names == tuple(frame.columns)
    assert_allclose(fit.predict(frame.iloc[:, ::-1]), expected.predict(dense), atol=1e-6)
    estimator = PenalizedRegressor(0.02, **options).fit(frame, Y)
    assert_allclose(estimator.predict(frame), expected.predict(dense), atol=1e-6)
    assert_same_fit(*(jaxreg.normal_equation(matrix, Y, 0.1) for matrix in (frame, dense)))
    assert_array_equal(jaxreg.shard(frame), dense)


@pytest.mark.parametrize("fill_value", [0, np.nan])
def test_missing_value_in_a_sparse_frame_is_located(fill_value):
    frame, _ = make_sparse_frame()
    frame["floats"] = pd.arrays.SparseArray(np.where(ROWS == 7, np.nan, 0), fill_value=fill_value)
    with pytest.raises(ValueError, match=r"NaN\) in row 7, column 'floats'"):
        jaxreg.fit(frame, Y, 0.02, l1_ratio=0.5)


@pytest.mark.parametrize("has_dense_column", [False, True])
def test_large_sparse_frame_is_never_dense(has_dense_column):
    levels = np.arange(20_000) % 1000
    frame, y = pd.get_dummies(levels, prefix="level", sparse=True), 1.0 * (levels == 3)
    if has_dense_column:
        frame["dense"] = np.cos(np.arange(20_000))

    def fit_and_predict():
        models = jaxreg.fit(frame, y, 1e-4), PenalizedRegressor(1e-4).fit(frame, y)
        return [model.predict(frame) for model in models]

    fit_and_predict()  # so that compilation is not measured
    tracemalloc.start()
    try:
        predictions, peak = fit_and_predict(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < frame.size  # one byte per entry
    slope = 1 - 1e-4 / y.var()
    assert_allclose(predictions, [y.mean() + slope * (y - y.mean())] * 2, atol=1e-6)


def test_integer_labels_match_equal_float_labels():
    X, y = sample()
    factors = pd.Series([np.inf, *np.ones(7)])
    fit = jaxreg.fit(
        pd.DataFrame(X, columns=np.arange(7.0, -1, -1)), y, 0.0, penalty_factor=factors
    )
    assert np.flatnonzero(fit.coef == 0).tolist() == [7]
