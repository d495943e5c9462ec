"""Hard inputs that are particular to counts, classes, responses, groups and a user's loss."""

import warnings

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxreg
from bench import tables
from bench.oracle import Oracle
from examples.huber import Huber
from jaxreg import ConvergenceWarning, Status
from jaxreg.solvers import path as driver
from jaxreg.solvers.ladder import Method, Rung
from tests.support import TIGHT, WIDE, assert_optimal, difference, sample

LAMS = np.append(np.geomspace(1, 1e-4, 15), 0)


@pytest.mark.parametrize("size", [1e-6, 1e6])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_counts_of_any_size_only_move_the_intercept(size, dtype):
    X, y = sample(loss="poisson")
    best = jaxreg.fit_path(X, size * y, size * LAMS, loss="poisson", tol=TIGHT)
    assert_allclose(best.coef, jaxreg.fit_path(X, y, LAMS, loss="poisson").coef, atol=1e-4)
    path = jaxreg.fit_path(X.astype(dtype), size * y, size * LAMS, loss="poisson")
    assert Oracle(X, size * y, loss="poisson").excess(path, best).max() <= 1e-5


@pytest.mark.parametrize("loss", ["poisson", "multinomial"])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_dummy_that_rules_out_a_count_or_a_class_is_a_separation(loss, dtype):
    X, y = sample(loss=loss)
    X[:, 0] = y.reshape(len(y), -1)[:, 0] == 0
    with pytest.warns(ConvergenceWarning, match="lam = 0: .*separat"):
        path = jaxreg.fit_path(X.astype(dtype), y, LAMS, loss=loss)
    assert path.status.tolist() == [Status.CONVERGED] * 15 + [Status.SEPARATED]


def test_a_rare_class_a_wild_row_and_redundant_columns():
    X, y = sample(loss="multinomial")
    y = np.where(np.arange(len(y)) == 5, 2, y[:, 0])
    X[0], X[:, 3], X[:, 4] = 1000 * X[0], X[:, 2], 1234.567
    lams, model = np.geomspace(10, 1e-3, 16), {"loss": "multinomial"}
    assert jaxreg.fit_path(X, y, lams, **model).converged.all()
    # The wild row makes the scaled coefficients so large that rounding alone adds about 1e-13.
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        path = jaxreg.fit_path(X, y, lams, tol=TIGHT, **model)
    assert path.gap.max() <= 1e-12
    assert Oracle(X, y, **model).violation(path) <= 1e-6
    assert not path.coef[:, 4].any()


@pytest.mark.parametrize("size", [1e-4, 100])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_hubers_loss_where_it_is_nearly_all_flat_or_all_curved(size, dtype):
    X, y = sample(loss="huber")
    model = {"loss": Huber(), "n_lams": 16}
    best = jaxreg.fit_path(X, size * y, tol=1e-11, **model)
    assert_optimal(best, X, size * y, 1e-5, loss=Huber())
    path = jaxreg.fit_path(X.astype(dtype), size * y, **model)
    assert Oracle(X, size * y, loss=Huber()).excess(path, best).max() <= 1e-4


def test_damping_does_not_keep_a_flat_loss_from_a_tight_certificate():
    for seed in range(30):
        X, y = sample(loss="huber", seed=seed)
        assert jaxreg.fit_path(X, 100 * y, loss=Huber(), n_lams=16, tol=1e-11).converged.all()


def test_float32_on_nearly_separable_classes_of_glass():
    X, y = tables.load("MASS", "fgl", "type", binary=False)
    X, model = X.astype(np.float32), {"loss": "multinomial", "standardize": True, "lower": 0}
    path = jaxreg.fit_path(X, y, **model)
    best = jaxreg.fit_path(X.astype(float), y, path.lam, **model)
    assert Oracle(X, y, **model).excess(path, best).max() <= 1e-4


def test_a_thousand_ridge_responses_take_one_decomposition_and_no_iteration(monkeypatch):
    X, lams = sample()[0], np.array([1, 0.1])
    Y, Z = np.random.default_rng(0).standard_normal((len(X), 1000)), X - X.mean(axis=0)
    monkeypatch.delattr(driver, "solve_pending")
    expected = np.linalg.solve(Z.T @ Z + len(X) * lams[:, None, None] * np.eye(8), Z.T @ Y)
    assert_allclose(jaxreg.fit_path(X, Y, lams, l1_ratio=0).coef, expected, atol=1e-10)


def test_an_inactive_group_has_a_derivative_of_exactly_zero(x64):
    (X, y), groups = sample(), np.arange(8) // 2

    def coef(lam):
        return jaxreg.fit(X, y, lam, groups=groups, tol=1e-15).coef

    value, slope = jax.jvp(coef, (0.5,), (1.0,))
    assert 0 < np.count_nonzero(value) < 8
    assert_array_equal(slope == 0, value == 0)
    assert_allclose(slope, difference(coef, 0.5, 1.0), atol=1e-6)


@pytest.mark.parametrize("loss", ["poisson", "multinomial"])
def test_wide_ridge_is_finished_in_the_space_of_the_rows(monkeypatch, loss):
    monkeypatch.setattr(driver, "solve_pending", None)
    X, y = sample(WIDE, loss)
    X[1] = X[2]
    model = {"loss": loss, "l1_ratio": 0, "sample_weight": np.arange(len(X)) % 4}
    assert_optimal(jaxreg.fit_path(X, y, tol=TIGHT, **model), X, y, **model)


def test_a_constant_column_does_not_drive_groups_to_exact_steps(monkeypatch):
    monkeypatch.setattr(driver, "build_ladder", lambda problem: (Rung(Method.ADMM, problem.size),))
    X, y = sample()
    X[:, 7], groups = 5, [0, 0, 0, 1, 1, 2, 2, 3]
    assert_optimal(jaxreg.fit_path(X, y, groups=groups, tol=TIGHT), X, y, groups=groups)


def test_a_small_response_is_fitted_as_well_as_it_is_alone():
    X, Y = sample(WIDE, "responses")
    together = jaxreg.fit(X, Y * [1e4, 1, 1e2], 0.1, l1_ratio=0.5)
    alone = jaxreg.fit(X, Y[:, 1], 0.1, l1_ratio=0.5, tol=TIGHT)
    small = jaxreg.Params(together.coef[:, 1], together.intercept[1])
    assert Oracle(X, Y[:, 1], l1_ratio=0.5).excess(small, alone) <= 1e-6
