"""What every model must do. The suites for losses and for penalties both run all of it."""

from typing import NamedTuple

import jax
import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import sparse

import jaxreg
from bench.oracle import Oracle
from examples.huber import Huber
from jaxreg.solvers import path as driver
from jaxreg.solvers.ladder import Method, Rung
from tests.support import (
    TALL,
    TIGHT,
    WIDE,
    assert_gradient_is_right,
    assert_optimal,
    cpu_mesh,
    every_option,
    sample,
    score,
)

# One whole window, so that other tests share its compiled programs.
COUNT = 16
SHORT = {"n_lams": COUNT, "lam_min_ratio": 0.02}


class Case(NamedTuple):
    loss: str
    penalty: str = "plain"

    def __str__(self):
        return f"{self.loss}-{self.penalty}"

    def data(self, shape=TALL):
        """X, y and every model option that applies."""
        (X, y), rng, p = sample(shape, self.loss), np.random.default_rng(2), shape[1]
        model = every_option(shape) | {"standardize": True}
        model["loss"] = {"huber": Huber(), "responses": "squared"}.get(self.loss, self.loss)
        model["offset"] = rng.normal(0, 0.3, y.shape)
        if self.penalty == "bounds":
            model["lower"] = rng.choice([0, -0.2, -np.inf], p)
            model["upper"] = rng.choice([0.3, np.inf], p)
            model["lower"][5], model["upper"][6], model["lower"][6] = 0.1, -0.05, -1
        if self.penalty == "groups":
            model["groups"] = rng.permutation(np.arange(p) ** 0.8 // 1)
            model["penalty_factor"] = model["penalty_factor"][: len(set(model["groups"]))]
        return X, y, model | ({"multi_task": True} if self.penalty == "multi_task" else {})


def assert_same_objective(fit, best, X, y, model, within=1e-11):
    assert fit.converged.all()
    assert_allclose(Oracle(X, y, **model).excess(fit, best), 0, atol=within)


class Battery:
    """A subclass's module supplies the fixture `case`."""

    @pytest.mark.parametrize(
        "shape", [TALL, pytest.param(WIDE, marks=pytest.mark.costly)], ids=["tall", "wide"]
    )
    def test_paths_are_optimal_and_their_gaps_bound_the_error(self, case, shape):
        X, y, model = case.data(shape)
        for model["l1_ratio"] in (1, 0.5):
            best, oracle = jaxreg.fit_path(X, y, tol=TIGHT, **SHORT, **model), Oracle(X, y, **model)
            assert_optimal(best, X, y, **model)
            for tol in (1e-2, 1e-6):
                rough = jaxreg.fit_path(X, y, tol=tol, **SHORT, **model)
                assert (rough.gap <= tol).all()
                assert (oracle.excess(rough, best) <= rough.gap + 1e-14).all()

    def test_the_grid_starts_where_the_first_coefficient_moves(self, case):
        X, y, model = case.data()
        path = jaxreg.fit_path(X, y, tol=TIGHT, n_lams=COUNT, lam_min_ratio=0.9, **model)
        ids = np.unique(model.get("groups", np.arange(TALL[1])), return_inverse=True)[1]
        rest = np.clip(0, model.get("lower", 0), model.get("upper", 0))
        has_moved = (path.coef.reshape(COUNT, TALL[1], -1) != np.reshape(rest, (-1, 1))).any(axis=2)
        assert has_moved[:2, model["penalty_factor"][ids] > 0].any(axis=1).tolist() == [False, True]

    def test_rows_without_weight_do_not_count(self, case):
        X, y, model = case.data()
        best = jaxreg.fit_path(X, y, tol=TIGHT, **SHORT, **model)
        weights = model["sample_weight"]
        junk = np.where(weights[:, None] > 0, X, 1e12), np.where(weights > 0, y.T, 1e12).T
        ours = jaxreg.fit_path(
            *junk, tol=TIGHT, **SHORT, **model | {"sample_weight": 1e9 * weights}
        )
        assert_allclose(ours.lam, best.lam)
        assert_same_objective(ours, best, X, y, model)

    def test_cost_and_prox_step_agree_with_the_solver(self, case):
        X, y, model = case.data()
        fit = jaxreg.fit_path(X, y, tol=TIGHT, **SHORT, **model)[8]
        params, oracle = jaxreg.Params(fit.coef, fit.intercept), Oracle(X, y, **model)
        assert_allclose(jaxreg.cost(params, X, y, fit.lam, **model), oracle.objective(fit, fit.lam))
        assert_allclose(
            jaxreg.prox_step(params, X, y, fit.lam, 0.1, **model).coef, fit.coef, atol=1e-7
        )
        explained = (oracle.null_value - oracle.objective(fit, 0)) / oracle.null_loss
        assert_allclose(fit.deviance_explained, explained)

    @pytest.mark.costly
    def test_float32(self, case):
        X, y, model = case.data()
        X = X.astype(np.float32)
        path = jaxreg.fit_path(X, y, **SHORT, **model)
        best = jaxreg.fit_path(X.astype(float), y, tol=TIGHT, **SHORT, **model)
        assert path.coef.dtype == np.float32
        path = jax.tree.map(np.asarray, path)
        assert_same_objective(path, best, X, y, model, within=1e-4)

    @pytest.mark.parametrize("method", [Method.PRODUCTS, Method.EXACT])
    @pytest.mark.costly
    def test_the_methods_of_last_resort(self, case, method, monkeypatch):
        """Products run on sparse X, where they are needed most."""
        X, y, model = case.data()
        X = X * (np.random.default_rng(0).random(TALL) < 0.6)
        monkeypatch.setattr(driver, "build_ladder", lambda problem: (Rung(method, problem.size),))
        stored = sparse.csr_array(X) if method is Method.PRODUCTS else X
        assert_optimal(jaxreg.fit_path(stored, y, tol=TIGHT, **SHORT, **model), X, y, **model)

    @pytest.mark.costly
    def test_sharded_x(self, case):
        X, y, model = case.data()
        model |= {"penalty_factor": None}
        stored = jaxreg.shard(X, cpu_mesh(), "rows" if case.penalty == "plain" else "columns")
        assert_optimal(jaxreg.fit_path(stored, y, tol=TIGHT, **SHORT, **model), X, y, **model)

    @pytest.mark.filterwarnings("ignore:The score .* was still improving")
    def test_cross_validation_equals_a_loop_of_fits(self, case):
        X, y, model = case.data()
        ids, weights = np.arange(len(y)) % 3, model["sample_weight"]
        result = jaxreg.cross_validate(X, y, folds=ids, tol=TIGHT, **SHORT, **model)
        for fold, scores in enumerate(result.scores):
            train, test = (
                model | {"sample_weight": weights * rows} for rows in (ids != fold, ids == fold)
            )
            path = jaxreg.fit_path(X, y, result.lams, tol=TIGHT, **train)
            oracle = Oracle(X, y, **test)
            saturated = oracle.null_value - oracle.null_loss
            assert_allclose(scores, 2 * (oracle.objective(path, 0) - saturated), rtol=1e-5)
        assert result.path.predict(X, model["offset"]).shape == (COUNT, *y.shape)
        lines = jaxreg.plot.path(result.path, Figure().subplots(), n_labels=99).lines
        assert len(lines) == result.path.coef.any(axis=0).sum()

    @pytest.mark.costly
    def test_derivatives(self, case, x64):
        X, y, model = case.data()
        moving = "sample_weight", "offset", "lower", "upper"
        inputs = {name: model.pop(name) for name in moving if name in model}
        inputs |= {"X": X, "l1_ratio": 0.9, "y": 0.9 * y + 0.1 / y[0].size ** 0.5 / 2}
        factors = model.pop("penalty_factor")  # lam_max would jump if one left 0
        inputs["gains"] = np.ones(len(factors))
        if "lower" in inputs:  # at 0, a bound meets the penalty's own corner
            inputs["lower"] = inputs["lower"] - 0.01

        def of_path(y, gains, **inputs):
            inputs["penalty_factor"] = np.nan_to_num(factors, posinf=0) * gains + np.where(
                np.isinf(factors), np.inf, 0
            )
            y = y / y.sum(axis=1, keepdims=True) if case.loss == "multinomial" else y
            return score(jaxreg.fit_path(y=y, tol=1e-15, **SHORT, **inputs, **model))

        assert_gradient_is_right(of_path, inputs, steps=(2e-4, 2e-5, 2e-6))
