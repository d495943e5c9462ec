"""Ties, duplicates, failures and other places where a derivative is delicate or missing."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxreg
from tests.support import TALL, TIGHT, WIDE, difference, sample


def lasso_slope(X, coef):
    """d coef / d lam in closed form."""
    on, slope = coef != 0, np.zeros_like(coef)
    Z = (X - X.mean(axis=0))[:, on]
    slope[on] = -np.linalg.solve(Z.T @ Z / len(X), np.sign(coef[on]))
    return slope


def slope_in_lam(X, y, lam, **options):
    return jax.jvp(lambda lam: jaxreg.fit(X, y, lam, **options).coef, (lam,), (1.0,))[1]


def test_four_of_a_thousand_columns_move_and_the_rest_are_exactly_still(x64):
    X = np.random.default_rng(0).standard_normal((100, 1000))
    y = X[:, :4] @ [3.0, -3.0, 3.0, -3.0]
    coef, slope = jaxreg.fit(X, y, 1.5).coef, slope_in_lam(X, y, 1.5)
    assert_array_equal(np.flatnonzero(slope), range(4))
    assert_allclose(slope, lasso_slope(X, coef), rtol=1e-9)


def test_a_gradient_reuses_the_plain_fits_solver(x64, compilations):
    X, y = sample((333, 5))
    jaxreg.fit(X, y, 0.1)
    assert "jit(_solve)" in compilations
    compilations.clear()
    jax.grad(lambda lam: jaxreg.fit(X, y, lam).intercept)(0.1)
    assert "jit(_solve)" not in compilations


def test_a_loose_fit_with_the_wrong_support_has_the_optimums_derivative(x64):
    X, y = sample(WIDE)
    exact = jaxreg.fit(X, y, 0.1, tol=TIGHT).coef
    nearby = (jaxreg.fit(X, y, lam, tol=TIGHT) for lam in np.geomspace(0.1, 0.2, 40))
    init = next(fit for fit in nearby if not np.array_equal(fit.coef != 0, exact != 0))
    options = {"init": init, "tol": 0.1}
    assert not np.array_equal(jaxreg.fit(X, y, 0.1, **options).coef != 0, exact != 0)
    assert_allclose(slope_in_lam(X, y, 0.1, **options), lasso_slope(X, exact), rtol=1e-7)


@pytest.mark.parametrize("share", [0, 0.5], ids=["one copy active", "both active"])
def test_duplicate_columns_give_the_derivative_of_the_predictions(x64, share):
    X, y = sample()
    X[:, -1] = X[:, 0]
    single = jaxreg.fit(X[:, :-1], y, 0.05, tol=TIGHT)
    coef = np.append(single.coef, share * single.coef[0])
    coef[0] -= coef[-1]
    init = jaxreg.Params(coef, single.intercept)
    expected = (X - X.mean(axis=0))[:5, :-1] @ lasso_slope(X[:, :-1], single.coef)
    for jacobian in (jax.jacfwd, jax.jacrev):
        slope = jacobian(lambda lam: jaxreg.fit(X, y, lam, init=init).predict(X[:5]))(0.05)
        assert_allclose(slope, expected, rtol=1e-6)


@pytest.mark.parametrize("l1_ratio", [1, 0])
def test_a_constant_column_and_orthogonal_columns(x64, l1_ratio):
    X, y = sample()
    X = np.linalg.qr(X - X.mean(axis=0))[0] * len(X) ** 0.5  # every eigenvalue is the same
    X[:, 5] = 1234.567
    change = np.random.default_rng(1).standard_normal(TALL)

    def coef(X):
        return jaxreg.fit(X, y, 0.05, l1_ratio=l1_ratio, tol=TIGHT).coef

    slope = jax.jvp(coef, (X,), (change,))[1]
    assert_allclose(slope, difference(coef, X, change), atol=1e-6)
    assert (slope[5] != 0) == (l1_ratio == 0)


@pytest.mark.parametrize("l1_ratio", [1, 0])
def test_columns_of_very_different_sizes(x64, l1_ratio):
    X, y = sample()
    X = X * np.geomspace(1e8, 1e-8, TALL[1])

    def predictions(lam):
        return jaxreg.fit(X, y, lam, l1_ratio=l1_ratio, tol=TIGHT).predict(X)

    slope = jax.jvp(predictions, (0.05,), (1.0,))[1]
    assert_allclose(slope, difference(predictions, 0.05, 1.0), atol=1e-5)


def test_float32_columns_with_a_large_mean():
    X, y = sample()
    X = (X + 1e4).astype(np.float32)
    expected = lasso_slope(X.astype(float), jaxreg.fit(X.astype(float), y, 0.05).coef)
    slope = slope_in_lam(jnp.asarray(X), y, 0.05)
    assert slope.dtype == jnp.float32
    assert_allclose(slope, expected, rtol=1e-3)


@pytest.mark.parametrize("precise", [True, False])
def test_a_kink_has_no_derivative_but_both_sides_do(precise):
    with jax.enable_x64(precise):
        X, y = map(jnp.asarray, sample())
        top = float(jaxreg.lam_max(X, y))
        below, at, above = (slope_in_lam(X, y, top * share) for share in (0.999, 1, 1.001))
    assert np.isnan(at).any()
    assert (np.count_nonzero(below), np.count_nonzero(above)) == (1, 0)
    assert np.isfinite(below).all()


def test_a_row_without_a_derivative_spoils_no_other(x64):
    X, y = sample()
    lams = np.array([jaxreg.lam_max(X, y), 0.05])
    gradient = jax.grad(lambda lams: jaxreg.fit_path(X, y, lams)[1].coef.sum())(lams)
    assert_allclose(gradient, [0, lasso_slope(X, jaxreg.fit(X, y, 0.05).coef).sum()])


@pytest.mark.parametrize(
    ("lam", "options"), [(0.01, {"max_iter": 1}), (0.0, {})], ids=["max_iter", "separated"]
)
def test_a_fit_that_failed_has_no_derivative(x64, lam, options):
    X, _ = sample()
    with pytest.warns(jaxreg.ConvergenceWarning):
        slope = slope_in_lam(X, X[:, 0] > 0, lam, loss="logistic", **options)
    assert np.isnan(slope).all()


def test_an_interpolating_fit_has_no_derivative(x64):
    X, y = sample(WIDE)
    assert np.isnan(slope_in_lam(X, y, 0.0)).all()


def test_a_slack_constraint_has_the_derivatives_of_least_squares(x64):
    X, y = sample()
    jacobian = jax.jacrev(lambda y, radius: jaxreg.fit_constrained(X, y, radius).coef, (0, 1))
    in_y, in_radius = jacobian(y, 100.0)
    assert_allclose(in_y, np.linalg.pinv(X - X.mean(axis=0)), atol=1e-9)
    assert not in_radius.any()


@pytest.mark.parametrize("tol", [None, 1e-3, 1e-2])
def test_an_elastic_net_on_correlated_columns_in_float32(tol):
    rng = np.random.default_rng(1)
    X = (rng.standard_normal(WIDE) + 2 * rng.standard_normal((WIDE[0], 1))).astype(np.float32)
    y = X[:, :5] @ [2, -2, 1, 1, -1] + rng.standard_normal(len(X))
    for lam in (0.1, 0.02, 0.005):
        coef = jaxreg.fit(X.astype(float), y, lam, l1_ratio=0.5, tol=1e-15).coef
        on, expected = coef != 0, np.zeros_like(coef)
        Z = (X - X.mean(axis=0, dtype=float))[:, on]
        hessian = Z.T @ Z / len(X) + lam / 2 * np.eye(on.sum())
        expected[on] = -np.linalg.solve(hessian, (np.sign(coef) + coef)[on] / 2)
        error = slope_in_lam(X, y, lam, l1_ratio=0.5, tol=tol) - expected
        assert np.linalg.norm(error) < 0.01 * np.linalg.norm(expected)


def test_float32_gives_nan_before_it_gives_a_wrong_number():
    X, y = sample()
    for distance, is_resolved in ((1e-1, True), (1e-2, False)):
        X[:, 7] = X[:, 0] + distance * np.sin(np.arange(len(X)))
        single = X.astype(np.float32)
        slope = jax.jvp(lambda y, X=single: jaxreg.fit(X, y, 0.0).coef, (y,), (y,))[1]
        expected = np.linalg.lstsq(single - single.mean(axis=0, dtype=float), y)[0]
        assert np.allclose(slope, expected, rtol=0.01) if is_resolved else np.isnan(slope).all()


def test_a_radius_of_zero_has_no_derivative(x64):
    X, y = sample()
    assert np.isnan(jax.grad(lambda r: jaxreg.fit_constrained(X, y, r, norm="l2").coef[1])(0.0))


def test_float32_data_with_a_float64_lam(x64):
    X, y = sample()
    expected = lasso_slope(X, jaxreg.fit(X, y, 0.05).coef).sum()
    slope = jax.grad(lambda lam: jaxreg.fit(X.astype(np.float32), y, lam).coef.sum())(0.05)
    assert slope.dtype == np.float64
    assert_allclose(slope, expected, rtol=1e-3)


@pytest.mark.parametrize("columns", [[0, 0, 1, 2, 3, 4, 5, 6], range(8)], ids=["twins", "wide"])
def test_ridge_with_a_null_space_has_its_derivative_at_a_tiny_lam(x64, columns):
    X, y = sample()
    rows = len(X) if columns[1] == 0 else 5
    X, y = X[:rows, columns], y[:rows]
    U, sizes, directions = np.linalg.svd((X - X.mean(axis=0)) / np.sqrt(rows), False)
    gains = (sizes > 1e-9) * sizes / (sizes**2 + 1e-9) ** 2
    expected = -(y @ U * gains / np.sqrt(rows)) @ directions
    assert_allclose(slope_in_lam(X, y, 1e-9, l1_ratio=0), expected, rtol=1e-4)


def test_twins_under_a_weak_elastic_net_move_alike(x64):
    X, y = sample()
    X[:, 1] = X[:, 0]
    Z = (X - X.mean(axis=0))[:, 1:]
    coef = np.linalg.lstsq(Z, y)[0]
    # Twins share their coefficient, which halves its ridge term.
    pull = (np.sign(coef) + coef * [0.5, *[1] * 6]) / 2
    first, *rest = -np.linalg.solve(Z.T @ Z / len(X), pull)
    expected = [first / 2, first / 2, *rest]
    assert_allclose(slope_in_lam(X, y, 1e-8, l1_ratio=0.5), expected, rtol=1e-4)
