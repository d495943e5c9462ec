"""One conformance test for every way of storing X."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import jaxreg
from jaxreg.core.design import design_of
from jaxreg.core.design.blocks import Blocked
from jaxreg.solvers.control import arithmetic
from tests.support import cpu_mesh

pytestmark = pytest.mark.usefixtures("x64")

STORAGES = {
    "dense": jnp.asarray,
    "sparse": lambda X: jax.device_put(jaxreg.as_sparse(sparse.csr_array(X))),
    "rows": lambda X: jaxreg.shard(X, cpu_mesh(), "rows"),
    "columns": lambda X: jaxreg.shard(X, cpu_mesh(), "columns"),
}
CASES = [("dense", (7, 3)), ("dense", (1543, 333)), ("dense", (201, 3000)), ("sparse", (701, 45))]
CASES += [(by, shape) for by in ("rows", "columns") for shape in ((36, 20), (37, 21))]


@pytest.mark.parametrize(("storage", "shape"), CASES, ids=str)
def test_every_operation_matches_the_explicit_matrix(storage, shape):
    rng = np.random.default_rng(0)
    X, w = rng.normal(1, 1, shape) * (rng.random(shape) < 0.3), rng.random(shape[0])
    factor, lanes, picked = rng.random(shape[1]), rng.random((3, shape[1])), np.array([2, 0])
    Z = (X - w @ X / w.sum()) * factor
    A = np.sqrt(w)[:, None] * Z

    @jax.jit
    def results(stored, w):
        design = design_of(stored).centred(w).scaled(factor)
        rounded = design.rounded(w)
        return [
            (design.matvec(lanes[0]), jax.vmap(design.matvec)(lanes), design.rmatvec(w**2)),
            (design.squared_norms(w), design.gram(w, float), design.row_gram(w, float)),
            (design.take(picked).matvec(lanes[0, :2]), design.take(picked).squared_norms(w)),
            (design.row(3), design.weighted(w, float), design.map_rows(jnp.multiply, w, width=999)),
        ], rounded.rmatvec(rounded.matvec(jnp.float32(lanes.T)))

    with arithmetic(np.float64, traced=False):  # as in every call, or a GPU would drop digits
        exact, rough = results(STORAGES[storage](X), w)
    expected = [
        (Z @ lanes[0], lanes @ Z.T, w**2 @ Z),
        (w @ Z**2, A.T @ A, A @ A.T),
        (Z[:, picked] @ lanes[0, :2], w @ Z[:, picked] ** 2),
        (X[3], A, Z * w[:, None]),
    ]
    jax.tree.map(lambda ours, theirs: assert_allclose(ours, theirs, atol=1e-10), exact, expected)
    wanted = A.T @ (A @ lanes.T)
    assert_allclose(rough, wanted, atol=1e-5 * abs(wanted).max())


@pytest.mark.parametrize("storage", STORAGES)
def test_a_shift_leaves_constant_columns_exactly_zero(storage):
    X = np.array([[0.1, 7.7, 0], [0.1, 7.7, 2], [0.1, 0, 1e12], [0.1, 7.7, 3], [0.1, 7.7, 0]])
    counted = np.arange(5) != 2
    shifted, level = design_of(STORAGES[storage](X)).shifted(*map(jnp.asarray, (X[1], counted)))
    values = design_of(shifted).weighted(jnp.ones(5), float)
    assert_array_equal(values, (X - np.asarray(level)) * counted[:, None])
    assert not values[:, :2].any()


def test_long_float32_columns_are_summed_to_float32s_precision():
    n = 400_000
    X = sparse.csr_array(np.full((n, 1), 0.1, np.float32) * (np.arange(n) % 10 > 0)[:, None])
    weights = jnp.full(n, 1 / n, jnp.float32)
    design = design_of(jax.device_put(jaxreg.as_sparse(X))).centred(weights)
    assert_allclose(design.centre, 0.09, rtol=1e-6)
    assert_allclose(design.squared_norms(weights), 0.0009, rtol=1e-5)


@pytest.mark.parametrize("shape", [(2100, 2051), (301, 14003)], ids=str)
def test_many_lanes_are_multiplied_without_a_copy_of_x(shape):
    rng = np.random.default_rng(0)
    X, coef, rows = rng.random(shape), rng.random((20, shape[1])), rng.random((20, shape[0]))
    design = design_of(jnp.asarray(X)).for_lanes(20)
    assert isinstance(design.matrix, Blocked) == (jax.default_backend() == "cpu")
    assert_allclose(jax.vmap(design.matvec)(coef), coef @ X.T, rtol=1e-12)
    assert_allclose(jax.vmap(design.rmatvec)(rows), rows @ X, rtol=1e-12)
