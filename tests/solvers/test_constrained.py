import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import linprog

import jaxreg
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

NORMS = {"l1": 1, "l2": 2}


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("shape", [TALL, WIDE], ids=["tall", "wide"])
@pytest.mark.parametrize("loss", LOSSES)
def test_a_tight_constraint_is_filled_by_the_optimum_at_its_lam(loss, shape, norm):
    X, y = sample(shape, loss)
    for radius in (1e-4, 0.3):
        fit = jaxreg.fit_constrained(X, y, radius, norm=norm, loss=loss, tol=TIGHT)
        assert radius * (1 - 1e-8) <= np.linalg.norm(fit.coef, NORMS[norm]) <= radius * (1 + 1e-14)
        assert_optimal(fit, X, y, loss=loss, l1_ratio=float(norm == "l1"))


@pytest.mark.parametrize("norm", NORMS)
def test_it_inverts_the_penalised_form_under_every_option(norm):
    (X, y), options = sample(), {"standardize": True, **every_option(TALL)}
    penalised = jaxreg.fit(X, y, 0.1, l1_ratio=float(norm == "l1"), tol=TIGHT, **options)
    sd = np.sqrt(np.diag(np.cov(X.T, aweights=options["sample_weight"], ddof=0)))
    factors, power = np.nan_to_num(options["penalty_factor"], posinf=0), NORMS[norm]
    radius = (factors @ np.abs(penalised.coef * sd) ** power) ** (1 / power)
    fit = jaxreg.fit_constrained(X, y, radius, norm=norm, **options)
    assert_allclose(fit.lam, 0.1, rtol=1e-6)
    assert_same_fit(fit, penalised)


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("radius", [50, np.inf])
def test_a_slack_constraint_gives_least_squares(norm, radius):
    X, y = sample()
    fit = jaxreg.fit_constrained(X, y, radius, norm=norm)
    assert fit.lam == 0
    assert_allclose(fit.coef, np.linalg.lstsq(X - X.mean(axis=0), y)[0], atol=1e-9)


def test_on_wide_data_the_constraint_is_slack_past_the_smallest_interpolant():
    X, y = sample(WIDE)
    Z = X - X.mean(axis=0)
    least = linprog(np.ones(2 * WIDE[1]), A_eq=np.hstack([Z, -Z]), b_eq=y - y.mean()).fun
    tight, slack = (jaxreg.fit_constrained(X, y, share * least) for share in (0.999, 1.001))
    assert tight.lam > 0
    assert slack.lam == 0
    assert np.abs(slack.coef).sum() <= 1.001 * least
    assert_allclose(slack.predict(X), y, atol=1e-6)


@pytest.mark.parametrize("norm", NORMS)
def test_radius_zero_gives_the_null_model(norm):
    X, y = sample()
    fit = jaxreg.fit_constrained(X, y, 0, norm=norm)
    assert not fit.coef.any()
    assert_allclose(fit.intercept, y.mean())
    assert_allclose(fit.lam, jaxreg.lam_max(X, y, l1_ratio=float(norm == "l1")))


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("radius", [5, 100])
def test_separable_classes_fill_the_constraint(norm, radius):
    X, _ = sample()
    fit = jaxreg.fit_constrained(X, X[:, 0] > 0, radius, norm=norm, loss="logistic")
    assert fit.converged
    assert_allclose(np.linalg.norm(fit.coef, NORMS[norm]), radius, rtol=1e-6)


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_separable_classes_converge_in_a_huge_radius(norm, dtype):
    X, _ = sample()
    y = X[:, 0] > 0
    fit = jaxreg.fit_constrained(X.astype(dtype), y, 1e4, norm=norm, loss="logistic")
    assert fit.converged
    assert np.abs(fit.predict(X) - y).mean() < (1e-6 if dtype == np.float64 else 1e-4)


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("loss", LOSSES)
def test_float32_agrees_with_float64(norm, loss):
    X, y = sample(loss=loss)
    double, single = (
        jaxreg.fit_constrained(X.astype(dtype), y, 0.5, norm=norm, loss=loss)
        for dtype in (np.float64, np.float32)
    )
    assert_same_fit(single, double, atol=1e-3)
    assert_allclose(single.lam, double.lam, rtol=1e-2)


def test_running_out_of_iterations_warns_and_stays_inside():
    X, y = sample()
    with pytest.warns(jaxreg.ConvergenceWarning, match="max_iter") as caught:
        fit = jaxreg.fit_constrained(X, y, 2, max_iter=1)
    assert caught[0].filename == __file__
    assert np.abs(fit.coef).sum() <= 2


@pytest.mark.parametrize(
    ("error", "options", "message"),
    [
        (ValueError, {"radius": -1}, "radius must be at least 0"),
        (ValueError, {"radius": np.nan}, "radius must be at least 0"),
        (ValueError, {"radius": [1, 2]}, "radius must be one number"),
        (ValueError, {"radius": 1, "norm": "linf"}, "norm must be 'l1' or 'l2'"),
        (TypeError, {"radius": 1, "l1_ratio": 0.5}, "in place of l1_ratio"),
    ],
)
def test_a_wrong_argument_is_named(error, options, message):
    with pytest.raises(error, match=message):
        jaxreg.fit_constrained(*sample(), **options)
