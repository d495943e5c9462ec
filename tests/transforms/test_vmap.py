import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxreg
from jaxreg import Status
from tests.support import TALL, TIGHT, assert_same_fit, sample


def test_a_wrong_value_fails_only_its_own_lane(x64):
    X, y = sample(loss="logistic")
    good = {"X": X, "y": 2 * y - 1, "lam": 0.05, "sample_weight": 0 * y + 1, "offset": 0 * y}
    lanes = {name: np.stack([value] * 6) for name, value in good.items()}
    lanes["X"][1, 3, 2], lanes["y"][2, 0], lanes["lam"][3] = np.nan, 7, -1
    lanes["sample_weight"][4, 5], lanes["offset"][5, 0] = -1, np.inf

    fits = jax.vmap(lambda lane: jaxreg.fit(**lane, loss="logistic", tol=TIGHT))(lanes)
    reasons = ["X", "Y", "LAM", "SAMPLE_WEIGHT", "OFFSET"]
    assert_array_equal(fits.status, [0] + [Status[f"INVALID_{name}"] for name in reasons])
    assert_array_equal(fits.converged, [True] + [False] * 5)
    assert np.isnan(fits.coef[1:]).all()
    assert_same_fit(fits[0], jaxreg.fit(X, y, 0.05, loss="logistic", tol=TIGHT))


def test_nested_over_data_and_penalties(x64):
    X, y = map(np.stack, zip(*(sample(seed=seed) for seed in range(2)), strict=True))
    lams, ratios = np.array([0.3, 0.1, 0.0]), np.array([1.0, 0.0, 0.5])

    def fit(X, y, lam, ratio):
        return jaxreg.fit(X, y, lam, l1_ratio=ratio, tol=TIGHT)

    fits = jax.vmap(jax.vmap(fit, (None, None, 0, 0)), (0, 0, None, None))(X, y, lams, ratios)
    for i, j in np.ndindex(2, 3):
        assert_same_fit(fits[i, j], fit(X[i], y[i], lams[j], ratios[j]))


def test_paths_over_weights_keep_the_digits_of_host_data():
    X, y = sample()
    X = X + 1e9
    weights = np.random.default_rng(0).poisson(1.0, (3, TALL[0])).astype(float)
    X[weights.sum(axis=0) == 0] = 1e12
    paths = jax.vmap(lambda w: jaxreg.fit_path(X, y, n_lams=5, sample_weight=w))(weights)
    for path, w in zip(paths, weights, strict=True):
        expected = jaxreg.fit_path(X, y, n_lams=5, sample_weight=w)
        assert_allclose(path.lam, expected.lam, rtol=1e-4)
        assert_allclose(path.coef, expected.coef, atol=1e-3)


def test_constrained_fits_over_radii(x64):
    X, y = sample()
    radii = np.array([0, 0.5, 100, -1])
    fits = jax.vmap(lambda radius: jaxreg.fit_constrained(X, y, radius))(radii)
    for fit, radius in zip(fits[:3], radii[:3], strict=True):
        assert_same_fit(fit, jaxreg.fit_constrained(X, y, radius))
    assert fits.status[3] == Status.INVALID_OPTION
    assert np.isnan(fits.coef[3]).all()


def test_a_bad_lane_does_not_reach_a_shared_gradient(x64):
    X, y = sample()
    responses = np.stack([y, np.where(y > 0, np.nan, y), -2 * y])

    def total(lam, responses):
        fits = jax.vmap(lambda y: jaxreg.fit(X, y, lam))(responses)
        return fits.coef[:, 0].sum(where=fits.converged)

    one = jax.grad(lambda lam, y: jaxreg.fit(X, y, lam).coef[0])
    assert_allclose(jax.grad(total)(0.1, responses), one(0.1, y) + one(0.1, -2 * y))


@pytest.mark.parametrize("transform", [lambda f: f, jax.grad], ids=["value", "gradient"])
def test_a_bare_vmap_compiles_once(compilations, transform):
    def run(seed):
        X, y = sample((31, 3), seed=seed)
        fit = transform(lambda y: jaxreg.fit(X, y, 0.1 + seed).coef.sum())
        return jax.vmap(fit)(np.stack([y, -y]))

    run(0)
    assert compilations
    compilations.clear()
    run(1)
    assert not compilations
