"""Sparse X gives the dense result, and is never made dense."""

import math
import re

import jax
import numpy as np
import pytest
from jax.experimental.sparse import BCOO, BCSR
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import jaxreg
from bench.oracle import Oracle
from jaxreg.sklearn import PenalizedRegressor
from tests.support import (
    LOSSES,
    TALL,
    TIGHT,
    WIDE,
    assert_optimal,
    assert_same_fit,
    every_option,
    expect_rounded_intercept,
    sample,
)

# Large enough both ways that no Gram matrix is formed.
LARGE = (600, 640)


def thinned(shape=TALL, loss="squared", density=0.3):
    """With an empty row, an empty column, and a full column."""
    X, y = sample(shape, loss)
    X = X * (np.random.default_rng(2).random(shape) < [1, 0.5, *[density] * (shape[1] - 2)])
    X[5, 1:], X[:, 3] = 0, 0
    return X, y


X, Y = thinned()


@pytest.mark.parametrize(
    ("shape", "loss", "fit_intercept"),
    [(TALL, "squared", True), (WIDE, "squared", False), (LARGE, "logistic", True)],
    ids=str,
)
@pytest.mark.parametrize("l1_ratio", [1, 0.5, 0])
def test_paths_with_every_option(shape, loss, fit_intercept, l1_ratio):
    X, y = thinned(shape, loss, density=0.02 if shape == LARGE else 0.3)
    model = {"loss": loss, "l1_ratio": l1_ratio, "fit_intercept": fit_intercept}
    model |= {"standardize": True, **every_option(shape)}
    path = jaxreg.fit_path(sparse.csr_array(X), y, n_lams=20, tol=TIGHT, **model)
    assert_optimal(path, X, y, **model)


def with_duplicates():
    coo = sparse.coo_array(X)
    order = np.random.default_rng(0).permutation(2 * coo.nnz)
    rows, columns = (np.tile(index, 2)[order].astype(np.int64) for index in coo.coords)
    return sparse.coo_array((np.tile(coo.data / 2, 2)[order], (rows, columns)), shape=X.shape)


def unsorted(kind):
    """Each entry twice, in falling order, with stored zeros and 64-bit indices."""
    dense = X if kind is sparse.csr_array else X.T
    lines, length = dense.shape
    indices = np.tile(np.arange(length, dtype=np.int64)[::-1], 2 * lines)
    data = np.hstack([dense[:, ::-1] / 2] * 2).ravel()
    return kind((data, indices, 2 * length * np.arange(lines + 1, dtype=np.int64)), shape=X.shape)


FORMATS = {
    name: lambda name=name: sparse.coo_array(X).asformat(name)
    for name in ["bsr", "csc", "dok", "lil"]
}
FORMATS |= {
    "matrix": lambda: sparse.csr_matrix(X),
    "duplicates": with_duplicates,
    "unsorted rows": lambda: unsorted(sparse.csr_array),
    "unsorted columns": lambda: unsorted(sparse.csc_array),
    "container": lambda: jaxreg.as_sparse(sparse.csr_array(X)),
    "BCOO": lambda: BCOO.from_scipy_sparse(with_duplicates()),
    "padded BCOO": lambda: BCOO.fromdense(X, nse=X.size),
    "batched BCOO": lambda: BCOO.fromdense(X, n_batch=1),
    "BCSR": lambda: BCSR.fromdense(X),
}


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_gives_the_dense_fit(name):
    with jax.enable_x64(True):
        stored = FORMATS[name]()
    before = getattr(stored, "nnz", None)
    fit, expected = (jaxreg.fit(A, Y, 0.05, standardize=True, tol=TIGHT) for A in (stored, X))
    assert isinstance(fit.coef, jax.Array if "BC" in name else np.ndarray)
    assert_same_fit(fit, expected, atol=1e-9)
    assert_allclose(expected.predict(stored), expected.predict(X), atol=1e-12)
    assert getattr(stored, "nnz", None) == before


@pytest.mark.parametrize("dtype", [np.int8, bool])
def test_whole_numbers_are_solved_in_float64(dtype):
    counts = X.round().astype(dtype)
    fits = (
        jaxreg.fit(A, Y, 0.05, standardize=True, tol=TIGHT)
        for A in (sparse.csr_array(counts), counts)
    )
    assert_same_fit(*fits, atol=1e-9)


def test_hard_columns_and_weightless_rows():
    hard, weights = X.copy(), (np.arange(len(X)) % 7 > 0) * 1.0
    hard[:, 0] += 1.7e9
    hard[:, 5], hard[:, 6], hard[:, 7] = 1234.567, 0.1 * weights, X[:, 7] * 1e-10
    hard[weights == 0, 1] = 1e12
    options = {"sample_weight": weights, "standardize": True, "tol": TIGHT}
    with expect_rounded_intercept():  # to a gap of 1e-13
        fit, expected = (jaxreg.fit(A, Y, 1e-3, **options) for A in (sparse.csr_array(hard), hard))
    assert fit.gap < 1e-11
    assert_array_equal(fit.coef[[3, 5, 6]], 0)
    assert fit.coef[7] != 0
    assert_allclose(fit.coef, expected.coef, rtol=1e-8)


@pytest.mark.parametrize("loss", LOSSES)
def test_float32_with_a_large_mean(loss):
    X, y = thinned(loss=loss)
    X = (X + 1e4 * (np.arange(X.shape[1]) == 0)).astype(np.float32)
    fit = jaxreg.fit(sparse.csr_array(X), y, 0.02, loss=loss)
    best = jaxreg.fit(X.astype(float), y, 0.02, loss=loss, tol=TIGHT)
    assert fit.coef.dtype == np.float32
    assert fit.converged
    assert_allclose(fit.coef, best.coef, atol=1e-3)


def test_more_cells_than_32_bits_count():
    n, p, rng = 60_000, 50_000, np.random.default_rng(0)
    X = sparse.random_array((n, p), density=4e-5, rng=rng, format="csr")
    y = X @ (np.arange(p) % 500 == 0) + 0.01 * rng.standard_normal(n)
    lam = jaxreg.lam_max(X, y, standardize=True) / 5
    fit = jaxreg.fit(X, y, lam, standardize=True, tol=1e-10)
    mean, residual = X.mean(axis=0), y - fit.predict(X)
    pull, bound = residual @ X / n, lam * np.sqrt((X**2).mean(axis=0) - mean**2)
    assert fit.n_nonzero > 20
    assert abs(residual.mean()) < 1e-12
    assert (abs(pull) <= bound * (1 + 1e-6)).all()
    assert_allclose(pull[fit.coef != 0], (bound * np.sign(fit.coef))[fit.coef != 0], rtol=1e-6)


def test_least_squares_on_thousands_of_dependent_dummies():
    n, levels, rng = 9000, 1000, np.random.default_rng(0)
    X = sparse.hstack(
        [sparse.eye_array(levels).tocsr()[rng.integers(levels, size=n)] for _ in "abc"]
    )
    y = X @ rng.standard_normal(3 * levels) + rng.standard_normal(n)
    fit = jaxreg.fit(X, y, 0.0, max_iter=2000)  # fewer than the pivots that exact steps would take
    assert fit.converged
    assert abs((y - fit.predict(X)) @ X).max() < 1e-9


def test_no_array_of_the_dense_size_is_staged(x64):
    n, p = 70_001, 9_001
    stored = jaxreg.as_sparse(sparse.random_array((n, p), density=1e-6, rng=0))

    def loss(stored, y, weights):
        path = jaxreg.fit_path(stored, y, n_lams=3, sample_weight=weights, standardize=True)
        return path.predict(stored).sum()

    text = str(jax.make_jaxpr(jax.grad(loss, 1))(stored, np.ones(n), np.ones(n)))
    sizes = [
        math.prod(map(int, dims.split(","))) for dims in re.findall(r"f\d\d\[([\d,]+)\]", text)
    ]
    assert max(sizes) <= 4096**2


def test_cross_validation_and_the_other_entry_points():
    stored, options = sparse.csr_array(X), {"standardize": True, "tol": TIGHT}
    for folds, l1_ratio in (3, 1.0), ("loo", 0.0), ("loo", 1.0):
        ours, dense = (
            jaxreg.cross_validate(A, Y, n_lams=20, folds=folds, l1_ratio=l1_ratio, **options)
            for A in (stored, X)
        )
        assert_allclose([ours.mean, ours.training], [dense.mean, dense.training], rtol=1e-7)
    assert_same_fit(*(jaxreg.fit_constrained(A, Y, 0.5, **options) for A in (stored, X)))
    assert_same_fit(*(jaxreg.relax(dense.best, A, Y, **options) for A in (stored, X)))
    assert_same_fit(
        *(jaxreg.gradient(dense.best, A, Y, 0.1, standardize=True) for A in (stored, X))
    )
    expected = PenalizedRegressor(0.05, tol=TIGHT).fit(X, Y).predict(X)
    with jax.enable_x64(True):
        others = BCOO.fromdense(X), BCSR.fromdense(X), jaxreg.as_sparse(stored)
    for A in stored, *others:
        assert_allclose(PenalizedRegressor(0.05, tol=TIGHT).fit(A, Y).predict(A), expected, 0, 1e-7)
    assert dense.best.predict(stored[:0]).shape == (0,)
    with pytest.raises(TypeError, match="Use fit with l1_ratio=0"):
        jaxreg.normal_equation(stored, Y, 0.1)


def test_jit_vmap_and_derivatives_match_dense_x(x64):
    """One column is stored in the rows with weight alone, so that only they can be shifted."""
    X, y = thinned(loss="logistic")
    weights = every_option(TALL)["sample_weight"]
    X[:, 2] = (5 + X[:, 0]) * (weights > 0) + X[:, 2] * (weights > 0)
    stored = BCOO.fromdense(X)

    def score(data, weights, lams, dense):
        A = BCOO((data, stored.indices), shape=X.shape)
        A = A.todense() if dense else jaxreg.as_sparse(A)
        options = {"loss": "logistic", "sample_weight": weights, "standardize": True, "tol": TIGHT}
        fits = jax.vmap(lambda lam: jaxreg.fit(A, y, lam, **options))(lams)
        return fits.predict(A).std() + fits.intercept.sum()

    evaluate = jax.jit(jax.value_and_grad(score, (0, 1, 2)), static_argnums=3)
    ours, dense = (evaluate(stored.data, weights, np.array([0.05, 0.01]), d) for d in (False, True))
    jax.tree.map(lambda a, b: assert_allclose(a, b, rtol=1e-6, atol=1e-9), ours, dense)


def test_a_scipy_matrix_can_be_closed_over(x64):
    stored = sparse.csr_array(X[:, 1:])
    fit = jax.jit(lambda y: jaxreg.fit(stored, y, 0.05, tol=TIGHT))(Y)
    assert_optimal(fit, X[:, 1:], Y)


def test_the_gap_bounds_the_true_error_without_a_gram_matrix():
    X, y = thinned(LARGE, density=0.02)
    stored = sparse.csr_array(X)
    best, rough = (jaxreg.fit_path(stored, y, lam_min_ratio=1e-4, tol=t) for t in (TIGHT, 1e-2))
    assert best.n_nonzero.max() > 512
    assert_optimal(best, X, y)
    assert (Oracle(X, y).excess(rough, best) <= rough.gap + 1e-14).all()


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_value_that_is_not_finite_is_located(value):
    spoilt = X.copy()
    spoilt[[9, 40], [6, 2]] = value
    with pytest.raises(ValueError, match="X must be finite.* in row 9, column 6"):
        jaxreg.fit(sparse.csr_array(spoilt), Y, 0.05, standardize=True)


def test_wrong_sparse_input_is_named():
    for wrong, message in (X[:0], "no rows"), (X[0], "shape"), (X * 1j, "complex"):
        with pytest.raises(ValueError, match=message):
            jaxreg.fit(sparse.coo_array(wrong), Y, 0.1)
    with pytest.raises(TypeError, match="ndarray"):
        jaxreg.as_sparse(X)
    assert not jaxreg.fit(sparse.csr_array(X.shape), Y, 0.1, standardize=True).coef.any()
