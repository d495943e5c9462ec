"""Every combination of options, and every method, against optimality conditions in NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxreg
from bench.oracle import Oracle
from jaxreg.solvers import path as driver
from jaxreg.solvers.ladder import MAX_MATRIX, Method, Rung
from tests.support import (
    LOSSES,
    TALL,
    TIGHT,
    WIDE,
    assert_optimal,
    assert_same_fit,
    every_option,
    sample,
)

pytestmark = pytest.mark.parametrize("loss", LOSSES)
shapes = pytest.mark.parametrize("shape", [TALL, WIDE], ids=["tall", "wide"])
penalties = pytest.mark.parametrize("l1_ratio", [1, 0.5, 0])


@shapes
@penalties
@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_paths_with_every_option(loss, shape, l1_ratio, standardize, fit_intercept):
    X, y = sample(shape, loss)
    model = {"loss": loss, "l1_ratio": l1_ratio, "standardize": standardize, **every_option(shape)}
    model["fit_intercept"] = fit_intercept
    assert_optimal(jaxreg.fit_path(X, y, tol=TIGHT, **model), X, y, **model)


@shapes
@penalties
@pytest.mark.parametrize("options", [False, True])
@pytest.mark.parametrize("tol", [1e-2, 1e-6])
def test_the_gap_bounds_the_true_error(loss, shape, l1_ratio, options, tol):
    X, y = sample(shape, loss)
    model = {"loss": loss, "l1_ratio": l1_ratio, **(every_option(shape) if options else {})}
    best = jaxreg.fit_path(X, y, tol=TIGHT, **model)
    assert_optimal(best, X, y, **model)
    rough = jaxreg.fit_path(X, y, best.lam, tol=tol, **model)
    assert (rough.gap <= tol).all()
    assert (Oracle(X, y, **model).excess(rough, best) <= rough.gap + 1e-14).all()


@shapes
@penalties
def test_float32_is_solved_in_float32_to_its_default_tolerance(loss, shape, l1_ratio):
    X, y = sample(shape, loss)
    X, model = X.astype(np.float32), {"loss": loss, "l1_ratio": l1_ratio}
    path = jaxreg.fit_path(X, y, **model)
    assert path.coef.dtype == np.float32
    assert path.converged.all()
    best = jaxreg.fit_path(X.astype(float), y, path.lam, tol=TIGHT, **model)
    assert (Oracle(X, y, **model).excess(path, best) <= path.gap + 1e-6).all()


@pytest.mark.parametrize("l1_ratio", [1, 0.5])
@pytest.mark.parametrize("method", Method)
def test_each_method_alone_outgrows_its_working_set(monkeypatch, loss, method, l1_ratio):
    monkeypatch.setattr(driver, "build_ladder", lambda _: (Rung(method, 16), Rung(method, 104)))
    X, y = sample((40, 104), loss)
    path = jaxreg.fit_path(X, y, n_lams=32, loss=loss, l1_ratio=l1_ratio, tol=TIGHT)
    assert path.n_nonzero.max() > 16
    assert_optimal(path, X, y, loss=loss, l1_ratio=l1_ratio)


def test_a_support_too_large_for_a_square_matrix(loss):
    X, y = sample((60, 12_000), loss)
    result = jaxreg.fit(X, y, 0.5, loss=loss, l1_ratio=0.001, tol=1e-12)
    assert result.n_nonzero > MAX_MATRIX
    assert_optimal(result, X, y, loss=loss, l1_ratio=0.001)


@shapes
def test_warm_starts_give_the_same_answer_sooner(loss, shape):
    X, y = sample(shape, loss)
    options = {"loss": loss, "tol": TIGHT}
    cold = jaxreg.fit_path(X, y, **options)
    warm = jaxreg.fit_path(X, y, init=cold, **options)
    assert_same_fit(warm, cold)
    assert warm.n_iter.sum() < cold.n_iter.sum() / 2
    for init in (cold[40], jaxreg.Params(np.full(shape[1], 5.0), -30.0)):
        assert_same_fit(jaxreg.fit(X, y, cold.lam[50], init=init, **options), cold[50])


def test_deviance_explained(loss):
    X, y = sample(loss=loss)
    path, oracle = jaxreg.fit_path(X, y, loss=loss), Oracle(X, y, loss=loss)
    expected = 1 - oracle.objective(path, 0) / oracle.null_loss
    assert_allclose(path.deviance_explained, expected, atol=1e-12)


def test_conjugate_gradients_leave_no_dust_on_the_support(monkeypatch, loss):
    ladder = Rung(Method.PRODUCTS, 16), Rung(Method.PRODUCTS, 104)
    monkeypatch.setattr(driver, "build_ladder", lambda _: ladder)
    for seed in (9, 28, 29, 31):
        path = jaxreg.fit_path(*sample((40, 104), loss, seed), n_lams=32, loss=loss, tol=TIGHT)
        assert np.abs(path.coef[path.coef != 0]).min() > 1e-12
