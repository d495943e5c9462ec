"""A memory map is read a chunk at a time, and gives what X in memory does."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxreg
from jaxreg.edge import streaming
from tests.support import (
    assert_optimal,
    assert_same_fit,
    every_option,
    expect_rounded_intercept,
    sample,
)

SHAPE = (1003, 8)


@pytest.fixture
def mapped(tmp_path, monkeypatch):
    """Makes a memory map, which counts as too large to copy and takes seven chunks."""

    def save(X):
        np.save(tmp_path / "X.npy", X)
        for name, value in {
            "STREAMED_ENTRIES": 0,
            "MAX_MAPPED_COPY": 0,
            "CHUNK_ENTRIES": 1200,
        }.items():
            monkeypatch.setattr(streaming, name, value)
        return np.load(tmp_path / "X.npy", mmap_mode="r")

    return save


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("l1_ratio", [1, 0])
def test_paths_with_every_option(mapped, fit_intercept, l1_ratio):
    X, y = sample(SHAPE)
    model = {"l1_ratio": l1_ratio, "fit_intercept": fit_intercept, "standardize": True}
    model |= every_option(SHAPE)
    model["sample_weight"][:300], X[:300] = 0, 1e12  # whole chunks
    X[300:, 5] = 0.1
    path = jaxreg.fit_path(mapped(X), y, tol=1e-12, **model)
    model |= {name: model[name][300:] for name in ("sample_weight", "offset")}
    assert_optimal(path, X[300:], y[300:], **model)
    assert path.coef[:, 5].any() != fit_intercept


@pytest.mark.parametrize("kind", ["squared", "responses"])
def test_the_other_entry_points(mapped, kind):
    X, y = sample(SHAPE, kind)
    X[:, 0] += 1.7e9 + np.arange(len(X)) / 100

    def results(X):
        search = jaxreg.cross_validate(X, y, folds=3, score="absolute", tol=1e-12)
        return search, jaxreg.fit_constrained(X, y, 1.0, tol=1e-10), jaxreg.lam_max(X, y)

    expected, stored = results(X), mapped(X)
    predictions = expected[0].path.predict(stored)
    search, bounded, top = results(stored)
    assert_allclose([search.mean, search.training], [expected[0].mean, expected[0].training], 1e-6)
    assert_allclose(bounded.coef, expected[1].coef, atol=1e-7)
    assert_allclose(top, expected[2])
    path = expected[0].path
    products = np.einsum("np,lp...->ln...", X, path.coef)
    assert_allclose(predictions, products + path.intercept[:, None], atol=1e-5)


@pytest.mark.parametrize("dtype", [np.int64, np.float32])
def test_no_digits_are_lost_between_chunks(mapped, dtype):
    X, y = sample(SHAPE)
    X = (20 * X).round()
    expected = jaxreg.fit(X, y, 0.01, tol=1e-12)
    X = X.astype(dtype)
    X[:, 0] += 1_700_000_000_000_000_000 if dtype == np.int64 else 10_000
    with expect_rounded_intercept():
        assert_allclose(jaxreg.fit(mapped(X), y + 1e8, 0.01).coef, expected.coef, atol=1e-6)


def test_a_missing_value_is_located_even_in_a_weightless_chunk(mapped):
    X, y = sample(SHAPE)
    X[900, 4] = np.nan
    with pytest.raises(ValueError, match="in row 900, column 4"):
        jaxreg.fit_path(mapped(X), y, sample_weight=np.arange(len(X)) < 500)


def test_the_rows_take_over_where_the_gram_matrix_lacks_the_digits(monkeypatch):
    X, y = sample(SHAPE)
    X[:, 1] = X[:, 0] + 1e-6 * X[:, 1]
    expected = jaxreg.fit(X, y, 0.0)
    monkeypatch.setattr(streaming, "STREAMED_ENTRIES", 0)
    assert expected.converged
    assert_same_fit(jaxreg.fit(X, y, 0.0), expected, atol=0)


def test_a_large_map_is_never_copied(tmp_path):
    rng, shape = np.random.default_rng(0), (200_000, 100)
    X = np.lib.format.open_memmap(tmp_path / "X.npy", "w+", np.float32, shape)
    X[:] = rng.standard_normal(shape, np.float32)
    y = X[:, :3] @ [1.0, -2.0, 0.5]
    jaxreg.fit(X, y, 0.1)
    tracemalloc.start()  # X reaches the device in NumPy's buffers, which this sees
    fit = jaxreg.fit(X, y, 0.1)
    fit.predict(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 2
    assert_allclose(fit.coef[:4], [0.9, -1.9, 0.4, 0], atol=0.01)
