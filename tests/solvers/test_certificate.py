"""`gap` bounds the true excess at any condition number, and ordinary data still converges."""

import warnings
from functools import cache

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, sparse

import jaxreg
from bench import tables
from bench.formulas import formulas_for
from bench.oracle import Oracle
from examples.huber import Huber
from tests.support import TALL, TIGHT, WIDE, sample

DEFAULT_TOL = {np.float32: 1e-4, np.float64: 1e-6}
LAMS = np.append(np.geomspace(0.1, 1e-15, 15), 0)
PRECISIONS = pytest.mark.parametrize("dtype", DEFAULT_TOL)
MODES = pytest.mark.parametrize("is_traced", [False, True], ids=["eager", "traced"])


@cache
def build_solver(is_traced, **model):
    def solve(X, y, lams):
        return jaxreg.fit_path(X, y, lams, **model)

    run = jax.jit(solve) if is_traced else solve

    def solve_quietly(X, y, lams=None):
        with (
            warnings.catch_warnings(action="ignore", category=jaxreg.ConvergenceWarning),
            jax.enable_x64(X.dtype == np.float64),
        ):
            return jax.device_get(run(X, y, lams))

    return solve_quietly


def build_ill_conditioned(kind, condition, loss, dtype, seed):
    """Return X, y and a change of basis, with its inverse, that makes X well conditioned.

    Both are exact in long double, in which the objective then keeps its digits.
    """
    X, y = sample(TALL, loss, seed)
    scale = 2.0 ** np.round(np.log2(condition))
    basis, inverse = np.eye(TALL[1], dtype=np.longdouble), np.eye(TALL[1], dtype=np.longdouble)
    if kind == "similar columns":  # their difference is what predicts y
        X[:, 0] = X[:, 3] + X[:, 0] / condition
        basis[[0, 3], 0], inverse[[0, 3], 0] = (scale, -scale), (1 / scale, 1)
    else:
        X[0] = condition
        basis[0], inverse[0] = -1, scale
        basis[0, 0] = 1 / scale
    return X.astype(dtype), y.astype(dtype), basis, inverse


def compute_excess(path, X, y, basis, inverse, loss):
    """Return a lower bound on each fit's (J − J*) / J_null, from SciPy's fits in the new basis."""
    formulas, y = formulas_for(loss), y.reshape(len(y), -1).astype(float)
    Z = np.column_stack([np.ones(len(y)), (X.astype(np.longdouble) @ basis).astype(float)])

    def evaluate(theta, lam, smoothing=0.0):
        theta = theta.reshape(-1, y.shape[1])
        eta, coef = Z @ theta, basis.astype(float) @ theta[1:]
        size = np.hypot(coef, smoothing)
        gradient = Z.T @ formulas.slope(eta, y) / len(y)
        gradient[1:] += lam * basis.astype(float).T @ (coef / np.maximum(size, 1e-300))
        return formulas.value(eta, y).sum() / len(y) + lam * size.sum(), gradient.ravel()

    excess, best = [], None
    for fit in path:
        lam, coef = float(fit.lam), np.longdouble(fit.coef).reshape(len(basis), -1)
        theta = np.vstack([np.reshape(fit.intercept, (1, -1)), inverse @ coef]).astype(float)
        with np.errstate(all="ignore"):
            start = np.zeros(theta.size) if best is None else best
            best = optimize.minimize(
                evaluate, start, (lam, 1e-4), "L-BFGS-B", jac=True, options={"maxiter": 60}
            ).x
            excess.append(evaluate(theta, lam)[0] - evaluate(best, lam)[0])
    return np.array(excess) / Oracle(Z[:, :1], y, loss=loss).null_loss


@MODES
@PRECISIONS
@pytest.mark.parametrize("name", ["squared", "logistic", "poisson", "multinomial", "huber"])
def test_gap_is_a_bound_at_every_condition_number(name, dtype, is_traced):
    loss = Huber() if name == "huber" else name
    solve = build_solver(is_traced, loss=loss)
    conditions = np.geomspace(1, 100 / np.finfo(dtype).eps, 10, dtype=float)
    for kind in ("similar columns", "outlier row"):
        for seed, condition in enumerate(conditions):
            X, y, *bases = build_ill_conditioned(kind, condition, name, dtype, seed)
            path = solve(X, y, LAMS.astype(dtype))
            excess, case = compute_excess(path, X, y, *bases, loss), (kind, condition)
            assert not (excess > path.gap * (1 + 1e-6) + 1e-12).any(), case
            assert (path.gap[path.converged] <= DEFAULT_TOL[dtype]).all(), case
            assert path.converged.all() or condition > 20, case


def compute_objective(fit, X, y):
    residual = X.astype(float) @ fit.coef + fit.intercept - y
    return np.mean(residual**2) / 2 + fit.lam * np.abs(fit.coef).sum()


@pytest.mark.filterwarnings("ignore::jaxreg.ConvergenceWarning")
def test_float32_row_of_missing_value_codes_is_finished_in_float64():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((200, 30)).astype(np.float32)
    y = X[:, 0] - X[:, 1] + 0.3 * rng.standard_normal(200).astype(np.float32)
    X[0] = 9999999
    fit = jaxreg.fit(X, y, 0.05)
    # The outlier's row is fitted at no cost to the others if the coefficients sum to about 0.
    reference = optimize.minimize(
        lambda parts: (
            np.var(X[1:] @ (parts[:30] - parts[30:]) - y[1:]) * 199 / 400 + 0.05 * parts.sum()
        ),
        np.zeros(60),
        bounds=[(0, None)] * 60,
        constraints={"type": "eq", "fun": lambda parts: parts[:30].sum() - parts[30:].sum()},
        tol=1e-12,
    )
    excess = (compute_objective(fit, X, y) - reference.fun) / (y.var() / 2)
    assert fit.coef.dtype == np.float32
    assert excess <= fit.gap + 1e-6 < 2e-3
    assert fit.converged == (fit.gap <= 1e-4)


@pytest.mark.filterwarnings("ignore::jaxreg.ConvergenceWarning")
def test_float32_start_and_end_times_are_finished_in_float64():
    rng = np.random.default_rng(0)
    start, duration = rng.uniform(0, 3e8, 200), rng.exponential(300, 200)
    X = np.column_stack([start, start + duration]).astype(np.float32)
    y = duration / 300 + 0.3 * rng.standard_normal(200)
    basis = np.array([[1, -1], [0, 1]]) / [1e8, 300]
    path = jaxreg.fit_path(X, y, [0.1])
    excess = compute_excess(path, X, y, basis, np.linalg.inv(basis), "squared")
    assert excess <= path.gap + 1e-9 < 2e-3


@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("difference", [1e-12, 1e-16, 1e-18])
def test_columns_that_differ_in_their_last_digits_are_not_certified(storage, difference):
    X, y = sample()
    X[:, 0] = X[:, 3] + difference * X[:, 0]
    assert (X[:, 0] != X[:, 3]).any()
    with pytest.warns(jaxreg.ConvergenceWarning, match="nearly dependent"):
        assert jaxreg.fit(storage(X), y, 0).status == jaxreg.Status.STALLED


@MODES
@PRECISIONS
@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_exactly_dependent_columns_converge(loss, dtype, is_traced):
    X, y = sample(loss=loss)
    X[:, 3], X[:, 4:] = -X[:, 0], 0.3 * np.eye(4)[np.arange(len(X)) % 4] + 0.7
    X = X.astype(dtype)
    path = build_solver(is_traced, loss=loss)(X, y.astype(dtype), LAMS.astype(dtype))
    assert path.converged.all()
    independent = X.astype(float) * ~np.isin(np.arange(8), [3, 4])
    best = jaxreg.fit(independent, y, 0, loss=loss, tol=TIGHT)
    assert abs(Oracle(X, y, loss=loss).excess(path[-1], best)) <= DEFAULT_TOL[dtype]


def build_embeddings():
    """Unit vectors with a common direction and a decaying spectrum."""
    rng = np.random.default_rng(0)
    rotation = np.linalg.qr(rng.standard_normal((100, 100)))[0]
    X = (rng.standard_normal((215, 100)) / np.arange(1, 101) ** 0.7 + 0.1) @ rotation
    X /= np.linalg.norm(X, axis=1, keepdims=True)
    return X, X @ rng.standard_normal(100) + 0.3 * rng.standard_normal(215)


def build_factors():
    rng = np.random.default_rng(0)
    X = np.hstack([np.eye(count)[rng.integers(0, count, 215)] for count in (2, 8, 30, 60)])
    return X, X @ rng.standard_normal(100) + rng.standard_normal(215)


@MODES
@pytest.mark.parametrize(
    "build_data",
    [
        build_embeddings,
        build_factors,
        lambda: tables.load("modeldata", "meats", "fat", prefix="x_"),
    ],
    ids=["embeddings", "factors", "spectra"],
)
def test_ordinary_float32_data_converges(build_data, is_traced):
    X, y = map(np.float32, build_data())
    path = build_solver(is_traced)(X, y)
    best = jaxreg.fit_path(X.astype(float), y, path.lam, tol=1e-10)
    assert path.converged.all()
    assert (Oracle(X, y).excess(path, best) <= path.gap + 1e-10).all()


@pytest.mark.parametrize("difference", [1e-3, 1e-13])
def test_unpenalised_columns_of_wide_data_need_their_own_curvature(difference):
    X, y = sample(WIDE)
    X[:, 0] = X[:, 3] + difference * X[:, 0]
    factors = np.where(np.isin(np.arange(WIDE[1]), [0, 3]), 0, 1)
    with warnings.catch_warnings(action="ignore", category=jaxreg.ConvergenceWarning):
        fit = jaxreg.fit(X, y, 0.3, penalty_factor=factors)
    assert fit.converged == (difference == 1e-3)


def test_gap_includes_the_rounding_of_a_large_intercept():
    X, y = sample()
    X, y = X.astype(np.float32), y + 1e7 + 0.5
    with pytest.warns(jaxreg.ConvergenceWarning):
        fit = jaxreg.fit(X, y, 0.1)
    best = jaxreg.fit(X.astype(float), y, fit.lam, tol=1e-10)
    assert_allclose(fit.gap, Oracle(X, y).excess(fit, best), atol=1e-4)


def test_a_radius_of_zero_does_not_certify_unresolved_free_columns():
    X, y = sample()
    X[:, 0] = X[:, 3] + 1e-13 * X[:, 0]
    with pytest.warns(jaxreg.ConvergenceWarning):
        assert not jaxreg.fit_constrained(X, y, 0, penalty_factor=np.arange(8) > 3).converged
