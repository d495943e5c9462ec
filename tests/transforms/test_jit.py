import subprocess
import sys
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxreg
from jaxreg.edge.padding import padded_shape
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


@pytest.mark.parametrize("shape", [TALL, WIDE], ids=["tall", "wide"])
@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.costly
def test_a_jitted_path_equals_the_eager_one(x64, shape, loss):
    X, y = sample(shape, loss)
    options = {"l1_ratio": 0.8, "tol": 1e-15, **every_option(shape)}
    jitted = jax.jit(jaxreg.fit_path, static_argnames="loss")(X, y, loss=loss, **options)
    eager = jaxreg.fit_path(X, y, loss=loss, **options)
    assert jitted.converged.all()
    assert_allclose(jitted.lam, eager.lam, rtol=1e-9)
    assert_same_fit(jitted, eager)


@pytest.mark.parametrize("l1_ratio", [1, 0])
def test_jit_over_constants_follows_jaxs_own_precision(l1_ratio):
    X, y = sample()
    result = jax.jit(lambda: jaxreg.fit(X, y, 0.1, l1_ratio=l1_ratio))()
    assert result.coef.dtype == jnp.float32
    assert_same_fit(result, jaxreg.fit(X, y, 0.1, l1_ratio=l1_ratio), atol=1e-3)


def test_a_wrong_shape_raises_under_a_trace_too():
    X, y = sample()
    with pytest.raises(ValueError, match="y must have one value per row"):
        jax.jit(jaxreg.fit)(X, y[1:], 0.1)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("as_array", [np.asarray, jnp.asarray])
def test_new_values_of_the_same_shapes_compile_nothing(compilations, loss, as_array):
    first, second = (list(map(as_array, sample((77, 9), loss, seed))) for seed in (0, 1))
    jaxreg.fit_path(*first, np.geomspace(1, 0.01, 30), loss=loss)
    assert compilations
    compilations.clear()
    jaxreg.fit_path(
        *second, np.geomspace(2, 0.02, 30), loss=loss, l1_ratio=0.5, tol=1e-3, max_iter=999
    )
    assert not compilations


def test_a_scan_with_warm_starts_is_traced_once(x64):
    X, y = sample()
    traces = []

    def step(previous, lam):
        traces.append(lam)
        fit = jaxreg.fit(X, y, lam, init=previous, tol=TIGHT)
        return jaxreg.Params(fit.coef, fit.intercept), fit

    run = jax.jit(lambda lams: jax.lax.scan(step, jaxreg.Params(0 * X[0], y[0]), lams)[1])
    for lams in (np.array([0.5, 0.1, 0.01]), np.array([0.0, 2.0, 0.2])):
        assert_same_fit(run(lams), jaxreg.fit_path(X, y, lams, tol=TIGHT))
    assert len(traces) == 1


def test_results_follow_the_input():
    X, y = sample()
    on_host, on_device = jaxreg.fit_path(X, y), jaxreg.fit_path(jnp.asarray(X), jnp.asarray(y))
    assert all(isinstance(leaf, np.ndarray) for leaf in jax.tree.leaves(on_host))
    assert all(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(on_device))
    assert (on_host.coef.dtype, on_device.coef.dtype) == (np.float64, np.float32)
    assert_same_fit(on_device, on_host, atol=1e-2)


def test_importing_and_fitting_change_no_global_state():
    program = """
import os, jax
before = dict(jax.config.values), dict(os.environ)
import jaxreg
jaxreg.fit([[0.0], [1.0]], [0.0, 1.0], 0.1)
assert before == (dict(jax.config.values), dict(os.environ))
"""
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize("shapes", [((50, 4), (201, 30)), ((35, 297), (39, 310))], ids=str)
def test_similar_shapes_share_their_programs(compilations, shapes):
    jaxreg.fit_path(*sample(shapes[0]), tol=TIGHT)
    compilations.clear()
    X, y = sample(shapes[1])
    path = jaxreg.fit_path(X, y, tol=TIGHT)
    assert not compilations
    assert path.coef.shape == (100, X.shape[1])
    assert_optimal(path, X, y)


@pytest.mark.parametrize(
    "shape", [(10, 30), (31, 32), (57, 59), (2, 10**5), (10**6, 1), (10**5, 9)]
)
def test_padding_is_small_and_keeps_wide_x_wide(shape):
    (n, p), model = shape, SimpleNamespace(X=np.empty(shape), weights=None)
    rows, columns = padded_shape(model)
    assert rows >= n
    assert columns >= p
    assert (columns > rows) == (p > n)
    assert rows * columns <= 1.13 * n * p + 2**17
