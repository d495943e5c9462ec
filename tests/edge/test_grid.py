import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxreg
from tests.support import LOSSES, TALL, TIGHT, WIDE, assert_optimal, every_option, sample

losses = pytest.mark.parametrize("loss", LOSSES)
GRIDS = {
    "unsorted": [0.1, 1, 0.1, 0.5],
    "one": [0.05],
    "far apart": [1e-5, 1e4, 0.1, 1e300],
    "with zero": [0.2, 0, 0.01, 0],
    "long": np.random.default_rng(0).permutation(np.geomspace(2, 1e-3, 1000)),
}


@losses
@pytest.mark.parametrize("lams", GRIDS.values(), ids=GRIDS)
def test_row_i_answers_lams_i(loss, lams):
    X, y = sample(loss=loss)
    path = jaxreg.fit_path(X, y, lams, loss=loss, tol=TIGHT)
    assert_array_equal(path.lam, lams)
    assert_optimal(path, X, y, loss=loss)


@pytest.mark.parametrize(("shape", "ratio"), [(TALL, 1e-4), (WIDE, 1e-2)])
def test_the_default_grid(shape, ratio):
    X, y = sample(shape)
    top = np.abs((y - y.mean()) @ X).max() / len(y)
    assert_allclose(jaxreg.lam_max(X, y), top, rtol=1e-12)
    assert_allclose(jaxreg.fit_path(X, y).lam, top * np.geomspace(1, ratio, 100), rtol=1e-12)


@losses
@pytest.mark.parametrize("shape", [TALL, WIDE])
def test_the_ridge_grid_spans_nearly_null_to_nearly_unpenalised(loss, shape):
    X, y = sample(shape, loss)
    assert jaxreg.lam_max(X, y, loss=loss, l1_ratio=0) == np.inf
    explained = jaxreg.fit_path(X, y, loss=loss, l1_ratio=0).deviance_explained
    limit = jaxreg.fit(X, y, 0, loss=loss).deviance_explained if shape == TALL else 1
    assert explained[0] < 0.01
    assert explained[-1] > 0.99 * limit


@losses
@pytest.mark.parametrize("shape", [TALL, WIDE])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.costly
def test_lam_max_is_where_the_first_column_enters(loss, shape, dtype):
    X, y = sample(shape, loss)
    X, model = X.astype(dtype), {"loss": loss, "l1_ratio": 0.7, **every_option(shape)}
    top = jaxreg.lam_max(X, y, **model)
    path = jaxreg.fit_path(X, y, top * np.linspace(1, 0.5, 100), **model)
    penalised = path.coef[:, model["penalty_factor"] > 0]
    assert not penalised[0].any()
    assert penalised[1].any()


@pytest.mark.parametrize("l1_ratio", [1, 0])
@pytest.mark.parametrize(("loss", "level"), [("squared", 1234.567), ("logistic", 0.3)])
def test_constant_y(loss, level, l1_ratio):
    X, y = sample()
    path = jaxreg.fit_path(X, np.full_like(y, level), loss=loss, l1_ratio=l1_ratio)
    assert np.all(np.isfinite(path.lam) & (path.lam > 0))
    assert not path.coef.any()
    assert_allclose(path.predict(X), level, rtol=1e-14)
