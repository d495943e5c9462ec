"""Raw units, odd types and weights give the answer that clean input does."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxreg
from bench.oracle import Oracle
from tests.support import (
    LOSSES,
    TIGHT,
    assert_optimal,
    assert_same_fit,
    expect_rounded_intercept,
    sample,
)

losses = pytest.mark.parametrize("loss", LOSSES)


@losses
@pytest.mark.parametrize("as_array", [np.asarray, jnp.asarray])
def test_a_float32_column_far_from_zero(loss, as_array):
    X, y = sample(loss=loss)
    X = (X + 1e4).astype(np.float32)
    expected = jaxreg.fit(X.astype(float), y, 0.01, loss=loss, tol=TIGHT)
    assert_allclose(jaxreg.fit(as_array(X), y, 0.01, loss=loss).coef, expected.coef, atol=1e-3)


@losses
@pytest.mark.parametrize("dtype", [np.int64, np.float64])
def test_timestamps_lose_no_digits(loss, dtype):
    X, y = sample(loss=loss)
    X = np.round(100 * X).astype(dtype)
    stamped = X + np.array([1_700_000_000] + [0] * 7, dtype)
    plain, result = (jaxreg.fit(data, y, 0.1, loss=loss) for data in (X, stamped))
    assert_array_equal(result.coef, plain.coef)
    assert_allclose(result.predict(stamped), plain.predict(X), atol=1e-8)


@losses
@pytest.mark.parametrize("l1_ratio", [1, 0.5, 0])
def test_column_scales_from_tiny_to_huge(loss, l1_ratio):
    X, y = sample(loss=loss)
    X, model = X * np.geomspace(1e-8, 1e8, 8), {"loss": loss, "l1_ratio": l1_ratio}
    assert jaxreg.fit_path(X, y, **model).converged.all()
    lams = np.geomspace(1e7, 1e-10, 100)
    path, best = (jaxreg.fit_path(X, y, lams, tol=tol, **model) for tol in (None, TIGHT))
    assert_optimal(best, X, y, **model)
    assert Oracle(X, y, **model).excess(path, best).max() <= 1e-6


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize(("factor", "shift"), [(1e-6, 0), (1e6, 0), (1, 1e8)])
def test_the_units_of_y(dtype, factor, shift):
    X, y = sample()
    X = X.astype(dtype)
    is_stalled = shift and dtype == np.float32  # and so finished in float64
    plain = jaxreg.fit(X.astype(float) if is_stalled else X, y, 0.1)
    with expect_rounded_intercept(is_stalled):
        result = jaxreg.fit(X, factor * y + shift, factor * 0.1)
    assert_allclose(result.coef / factor, plain.coef, atol=1e-6)
    assert_allclose(result.intercept, factor * plain.intercept + shift, rtol=1e-5)


@losses
@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("l1_ratio", [1, 0])
def test_constant_columns_get_zero_and_tiny_ones_survive(loss, standardize, l1_ratio):
    X, y = sample(loss=loss)
    weights = np.arange(len(X)) % 3
    X[:, 0] *= 1e-10
    X[:, 4:7], X[weights > 0, 7] = [0, 0.1, 1234.567], 0.3
    model = {
        "loss": loss,
        "sample_weight": weights,
        "standardize": standardize,
        "l1_ratio": l1_ratio,
    }
    path = jaxreg.fit_path(X, y, [0.01, 0], **model)
    assert not path.coef[:, 4:].any()
    assert path.coef[1, 0] > 1e9
    assert_optimal(path[1], X, y, **model)


@losses
def test_a_column_of_ones_without_an_intercept_is_a_feature(loss):
    X, y = sample(loss=loss)
    X[:, 0], model = 1, {"loss": loss, "fit_intercept": False}
    result = jaxreg.fit(X, y, 0.001, tol=TIGHT, **model)
    assert result.coef[0] != 0
    assert_optimal(result, X, y, **model)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, bool, np.float16])
def test_narrow_types_and_integer_lam(dtype):
    X, y = sample()
    X = np.clip(40 * X, 0 if dtype in (np.uint8, bool) else -128, 127).astype(dtype)
    result, expected = jaxreg.fit(X, 100 * y, 1), jaxreg.fit(X.astype(float), 100 * y, 1.0)
    assert_array_equal(result.coef, expected.coef)
    assert_array_equal(result.predict(X), expected.predict(X.astype(float)))


@losses
@pytest.mark.parametrize("factor", [1, 10**9])
def test_integer_weights_are_repeated_rows(loss, factor):
    X, y = sample(loss=loss)
    counts, options = np.arange(len(X)) % 3, {"loss": loss, "standardize": True, "tol": TIGHT}
    weighted = jaxreg.fit_path(X, y, sample_weight=factor * counts, **options)
    repeated = jaxreg.fit_path(X.repeat(counts, axis=0), y.repeat(counts), **options)
    assert_allclose(weighted.lam, repeated.lam)
    assert_same_fit(weighted, repeated)


@losses
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_weightless_rows_are_as_if_deleted(loss, dtype):
    X, y = sample(loss=loss)
    X = X.astype(dtype)
    padded = np.vstack([np.full((3, 8), 1e12, dtype), X]), np.append([1e12] * 3, y)
    result = jaxreg.fit_path(*padded, loss=loss, sample_weight=np.arange(123) > 2)
    assert_same_fit(result, jaxreg.fit_path(X, y, loss=loss), atol=1e4 * np.finfo(dtype).eps)


@pytest.mark.parametrize("scale", [1e25, 1e-28])
def test_values_whose_squares_do_not_fit_are_refused(scale):
    X, y = sample()
    with pytest.raises(ValueError, match="X has values too large or too small for float32"):
        jaxreg.fit((X * scale).astype(np.float32), y, 0.1)


@pytest.mark.parametrize("route", ["traced weights", "JAX integers", "nanoseconds", "frame"])
def test_timestamps_are_shifted_before_they_are_rounded(route):
    X, y = sample()
    X = np.round(100 * X).astype(int)
    expected, stamped = jaxreg.fit(X, y, 0.1), X + [1_700_000_000, *[0] * 7]
    if route == "traced weights":
        result = jax.jit(lambda w: jaxreg.fit(stamped, y + 1e8, 0.1, sample_weight=w))(1 + 0 * y)
    elif route == "JAX integers":
        with expect_rounded_intercept():
            result = jaxreg.fit(jnp.asarray(stamped), y, 0.1)
        exact = jaxreg.fit(stamped, y, 0.1)
        assert_allclose(exact.predict(jnp.asarray(stamped)), expected.predict(X), atol=1e-5)
    else:
        stamped[:, 0] += 1_700_000_000 * 10**9
        with expect_rounded_intercept():
            result = jaxreg.fit(pd.DataFrame(stamped) if route == "frame" else stamped, y, 0.1)
    assert_allclose(result.coef, expected.coef, atol=1e-6)
