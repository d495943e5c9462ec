import pickle
from decimal import Decimal
from functools import partial

import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxreg
from tests.support import TIGHT, assert_optimal, assert_same_fit, expect_rounded_intercept, sample

NAMES = list("abcdefgh")


def read_only(X, _):
    X.flags.writeable = False
    return X


def mapped(X, folder):
    np.save(folder / "X.npy", X)
    return np.load(folder / "X.npy", mmap_mode="r")


HOLDERS = {
    "list": lambda X, _: X.tolist(),
    "read-only": read_only,
    "memory map": mapped,
    "Fortran": lambda X, _: np.asfortranarray(X),
    "strided": lambda X, _: X.repeat(2, axis=1)[:, ::2],
    "big-endian": lambda X, _: X.astype(">f8"),
    "objects": lambda X, _: X.astype(object),
    "nothing masked": lambda X, _: np.ma.array(X),
    "pandas": lambda X, _: pd.DataFrame(X),
    "polars": lambda X, _: pl.DataFrame(X),
}


@pytest.mark.parametrize("hold", HOLDERS.values(), ids=HOLDERS)
def test_any_container_works_and_is_left_alone(hold, tmp_path):
    X, y = sample()
    held, weights = hold(X.copy(), tmp_path), np.arange(len(y)) % 3.0
    result = jaxreg.fit(held, y, 0.1, sample_weight=weights)
    expected = jaxreg.fit(X, y, 0.1, sample_weight=weights)
    assert_same_fit(result, expected, atol=1e-12)
    assert_allclose(result.predict(held), X @ result.coef + result.intercept)
    assert_allclose(jaxreg.cost(result, held, y, 0.1), jaxreg.cost(result, X, y, 0.1))
    assert_array_equal(np.asarray(held), X)
    assert_array_equal(y, sample()[1])
    assert_array_equal(weights, np.arange(len(y)) % 3.0)


def test_columns_for_vectors_where_n_equals_p():
    X, y = sample((8, 8))
    flat = {"y": y, "sample_weight": np.arange(8.0), "offset": X[0]}
    columns = {name: vector[:, None] for name, vector in flat.items()}
    assert_same_fit(jaxreg.fit(X, lam=0.1, **columns), jaxreg.fit(X, lam=0.1, **flat), atol=0)


@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_two_rows_and_one_column_keep_their_ranks(loss):
    X, y = [[1.0], [3.0]], [0, 1]
    path = jaxreg.fit_path(X, y, loss=loss, tol=TIGHT)
    assert (path.coef.shape, path.predict(X).shape) == ((100, 1), (100, 2))
    assert (path[3].coef.shape, path[3].lam.shape, path[3].predict([[2]]).shape) == ((1,), (), (1,))
    assert_optimal(path, X, y, loss=loss)


def mixed(library):
    X, y = sample()
    X = np.column_stack([X[:, 0], X[:, 1] > 0, X[:, 2:5].round(), X[:, 5:] > 0])
    columns = dict(zip(NAMES, X.T, strict=True))
    if library is pd:
        types = ["Float64", "boolean", "Int64", "int8", "float32", bool, object, "uint8"]
        return X, y, pd.DataFrame(columns).astype(dict(zip(NAMES, types, strict=True)))
    types = [
        pl.Float64,
        pl.Boolean,
        pl.Int64,
        pl.Int8,
        pl.Float32,
        pl.Boolean,
        pl.Decimal(5, 1),
        pl.UInt8,
    ]
    return X, y, pl.DataFrame(columns).cast(dict(zip(NAMES, types, strict=True)))


@pytest.mark.parametrize("library", [pd, pl], ids=["pandas", "polars"])
class TestFrames:
    def test_mixed_columns(self, library):
        X, y, frame = mixed(library)
        path = jaxreg.fit_path(frame, library.Series(y))
        assert path.feature_names == path[0].feature_names == tuple(NAMES)
        assert_same_fit(path, jaxreg.fit_path(X, y), atol=1e-12)

    def test_predict_matches_columns_by_name(self, library):
        X, y, frame = mixed(library)
        result = jaxreg.fit(frame, y, 0.01)
        assert_allclose(result.predict(frame[NAMES[::-1]]), result.predict(X))
        with pytest.raises(ValueError, match=r"lacks columns .*'a'"):
            result.predict(frame[NAMES[1:]])

    def test_a_named_fit_passes_through_jit_and_pickle(self, library):
        X, y, frame = mixed(library)
        result = pickle.loads(pickle.dumps(jaxreg.fit(frame, y, 0.01)))
        assert_allclose(jax.jit(jaxreg.Fit.predict)(result, X), result.predict(frame), atol=1e-5)

    @pytest.mark.parametrize(
        ("values", "message"),
        [
            ([1.0, None, 2.0], r"missing value \(NaN\) in row 1, column '\$b'"),
            ([True, False, None], r"missing value \(NaN\) in row 2, column '\$b'"),
            ([1.0, 2.0, np.inf], r"inf in row 2, column '\$b'"),
            (["red", "green", "red"], r"column '\$b' has 'red' in row 0"),
            (["1.5", "n/a", "2"], r"column '\$b' has 'n/a' in row 1"),
            (np.arange(3).astype("datetime64[ms]"), r"column '\$b' has type datetime64"),
        ],
    )
    def test_a_bad_entry_is_located(self, library, values, message):
        with pytest.raises(ValueError, match=message):
            jaxreg.fit(library.DataFrame({"a": [1, 2, 4], "$b": values}), [1, 2, 3], 0.1)


LABELS = [(False, True), (-1, 1), (1, 2), ("ham", "spam"), (Decimal(2), Decimal(10))]
LABELS += [(2**60, 2**60 + 1)]


@pytest.mark.parametrize("labels", LABELS, ids=str)
@pytest.mark.parametrize("hold", [list, np.array, pd.Series, pl.Series, pd.Categorical])
def test_the_label_that_sorts_last_is_positive(labels, hold):
    X, y = sample(loss="logistic")
    result = jaxreg.fit(X, hold([labels[int(i)] for i in y]), 0.02, loss="logistic")
    assert_same_fit(result, jaxreg.fit(X, y, 0.02, loss="logistic"), atol=0)
    assert (result.classes or (0, 1)) == labels


def test_proportions_are_weighted_pairs_of_rows():
    X, _ = sample((60, 8))
    shares, options = np.linspace(0, 1, 60), {"loss": "logistic", "tol": TIGHT}
    pairs = np.vstack([X, X]), np.repeat([1, 0], 60)
    expected = jaxreg.fit(*pairs, 0.01, sample_weight=np.append(shares, 1 - shares), **options)
    assert_same_fit(jaxreg.fit(X, shares, 0.01, **options), expected)


ORDERED = {
    "categorical": lambda words: pd.Categorical(words, ["low", "high"], ordered=True),
    "series": lambda words: pd.Series(pd.Categorical(words, ["low", "high"], ordered=True)),
    "enum": lambda words: pl.Series(words, dtype=pl.Enum(["low", "high"])),
    "intervals": lambda words: pd.cut(10 * (words == "high"), [-1, 2, 11]),
    "dates": lambda words: (words == "high").astype(int).astype("datetime64[D]"),
}


@pytest.mark.parametrize("hold", ORDERED.values(), ids=ORDERED)
def test_labels_keep_their_own_order(hold):
    X, y = sample(loss="logistic")
    result = jaxreg.fit(X, hold(np.where(y, "high", "low")), 0.02, loss="logistic")
    assert_same_fit(result, jaxreg.fit(X, y, 0.02, loss="logistic"), atol=0)


@pytest.mark.parametrize("names", [NAMES, list(range(8)), list(range(10, 90, 10))])
def test_whatever_has_column_names_is_matched_by_them(names):
    X, y = sample()
    frame, factors = pd.DataFrame(X, columns=names), pd.Series(np.arange(8.0), names)
    backwards = frame[names[::-1]]
    result = jaxreg.fit(frame, y, 0.01, penalty_factor=factors[::-1])
    assert_same_fit(result, jaxreg.fit(X, y, 0.01, penalty_factor=np.arange(8)), atol=1e-12)
    assert_allclose(result.predict(backwards), result.predict(X))
    assert_allclose(jaxreg.cost(result, backwards, y, 0.1), jaxreg.cost(result, X, y, 0.1))


@pytest.mark.parametrize("library", [pd, pl])
@pytest.mark.parametrize("kinds", [["int8"], ["bool"], ["int64", "float32", "bool", "uint8"]])
def test_columns_of_each_type_keep_their_places(library, kinds):
    X, y = sample()
    columns = {
        name: (X[:, j] * 9 % 3 // 1).astype(kinds[j % len(kinds)]) for j, name in enumerate(NAMES)
    }
    plain = np.column_stack(list(columns.values())).astype(float)
    assert_optimal(jaxreg.fit_path(library.DataFrame(columns), y, tol=TIGHT), plain, y)


@pytest.mark.parametrize(
    "column",
    [partial(pl.Series, dtype=pl.Int128), partial(pd.Series, dtype=object)],
    ids=["pl", "pd"],
)
def test_huge_integers_keep_their_digits(column):
    X = column([2**60, 2**60 + 1, 2**60 + 3]).to_frame()
    with expect_rounded_intercept():
        assert_allclose(jaxreg.fit(X, [1, 2, 4], 0).coef, [1])
