"""Hard problems cost a bounded multiple of their easy neighbours' work, in short programs."""

import signal

import numpy as np
import pytest
from scipy import sparse

import jaxreg
from jaxreg.solvers import pivoting, rounds
from jaxreg.solvers.control import is_traced
from tests.support import TIGHT, assert_optimal, sample

pytestmark = pytest.mark.filterwarnings("ignore::jaxreg.ConvergenceWarning")


@pytest.fixture
def round_methods(monkeypatch):
    """The method of each round so far."""
    methods, improve = [], rounds.improve

    def record_round(*arguments):
        methods.append(arguments[-1].method.name)
        return improve(*arguments)

    monkeypatch.setattr(rounds, "improve", record_round)
    return methods


@pytest.mark.parametrize("difference", [1e-7, 1e-8, 1e-9, 1e-11, 1e-14])
def test_nearly_equal_unpenalised_columns_end_within_a_few_rounds(round_methods, difference):
    rng = np.random.default_rng(0)
    Z = rng.normal(size=(200, 30))
    y = rng.random(200) < 1 / (1 + np.exp(-2 * Z[:, 1] - Z[:, 2]))
    X, model = Z.copy(), {"loss": "logistic", "penalty_factor": np.r_[0, 0, np.ones(28)]}
    X[:, 1] = X[:, 0] + difference * Z[:, 1]
    path = jaxreg.fit_path(X, y, n_lams=20, **model)
    assert len(round_methods) <= 10 * len(path)
    # The same model, in well-conditioned columns.
    Z[:, 1] = (X[:, 1] - X[:, 0]) / difference
    best = jaxreg.fit_path(Z, y, path.lam, tol=1e-10, **model)
    assert path.deviance_explained[path.converged] == pytest.approx(
        best.deviance_explained[path.converged], abs=1e-3
    )


def test_tiny_lam_on_large_one_hot_data_takes_a_bounded_number_of_iterations(round_methods):
    rng = np.random.default_rng(0)
    columns = (rng.integers(0, 1000, (15000, 5)) + np.arange(5) * 1000).ravel()
    X = sparse.csr_array((np.ones(75000), (np.repeat(np.arange(15000), 5), columns)))
    y = X @ rng.normal(size=5000) + rng.normal(size=15000)
    easy = jaxreg.fit(X, y, 1e-5)
    with_intercept = sparse.hstack([X, np.ones((len(y), 1))])
    least_squares = sparse.linalg.lsqr(with_intercept, y, atol=1e-12, btol=1e-12)[3] ** 2
    for lam in (1e-9, 1e-12):
        fit = jaxreg.fit(X, y, lam)
        assert fit.n_iter <= 10 * easy.n_iter
        assert ((fit.predict(X) - y) ** 2).sum() == pytest.approx(least_squares, rel=1e-6)
    assert "EXACT" not in round_methods
    assert jaxreg.fit(X, y, 0).converged


def observe_pivot_slices(monkeypatch, callback):
    """Limit a program of pivots to about 50, and show `callback` the count after each."""
    run_pivots = pivoting._run_pivots

    def run_and_report(*arguments):
        state, is_unfinished = run_pivots(*arguments)
        if not is_traced(state):
            callback(int(state.n_iter))
        return state, is_unfinished

    monkeypatch.setattr(pivoting, "MAX_SLICE_ENTRIES", 50 * 200**2)
    monkeypatch.setattr(pivoting, "_run_pivots", run_and_report)


@pytest.mark.parametrize("loss", ["squared", "poisson"])
def test_large_exact_steps_return_to_python_between_slices(monkeypatch, loss):
    (X, y), counts = sample((500, 200), loss), [0]
    observe_pivot_slices(monkeypatch, counts.append)
    assert_optimal(jaxreg.fit(X, y, 0, loss=loss, tol=TIGHT), X, y, loss=loss)
    assert max(counts) >= 200
    assert np.diff(counts).max() <= 51


def test_ctrl_c_stops_exact_steps_between_slices(monkeypatch):
    observe_pivot_slices(monkeypatch, lambda _: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        jaxreg.fit(*sample((500, 200)), 0)
