"""On four simulated devices, and on two real processes, the answer is that of one device."""

import math
import re
import socket
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding, PartitionSpec
from numpy.testing import assert_allclose
from scipy import sparse

import jaxreg
from tests.support import TALL, TIGHT, WIDE, assert_same_fit, cpu_mesh, every_option, sample

ROOT = Path(__file__).parents[2]
UNEVEN = (121, 9)
X, Y = sample()


@pytest.mark.parametrize(
    ("shape", "loss", "by", "kind"),
    [
        (TALL, "squared", "rows", AxisType.Explicit),
        (WIDE, "squared", "columns", AxisType.Explicit),
        (UNEVEN, "logistic", "rows", AxisType.Auto),
        (UNEVEN, "squared", "columns", AxisType.Auto),
    ],
    ids=str,
)
@pytest.mark.costly
def test_cross_validation_its_path_and_predictions(shape, loss, by, kind):
    X, y = sample(shape, loss)
    stored, options = jaxreg.shard(X, cpu_mesh(kind), by), {"loss": loss, "standardize": True}
    options |= {"sample_weight": every_option(shape)["sample_weight"], "tol": TIGHT}
    ours, expected = (jaxreg.cross_validate(A, y, folds=3, **options) for A in (stored, X))
    assert ours.path.coef.sharding.mesh == cpu_mesh(kind)
    assert ours.path.coef.dtype == np.float64
    assert_same_fit(ours.path, expected.path)
    assert_allclose(ours.scores, expected.scores, rtol=1e-6)
    assert_allclose(ours.path.predict(stored), expected.path.predict(X), atol=1e-6)


@pytest.mark.parametrize(
    ("shape", "loss", "l1_ratio", "spec", "kind"),
    [
        ((1004, 28), "logistic", 1.0, ("devices", None), AxisType.Explicit),
        ((1004, 28), "squared", 1.0, (None, "devices"), AxisType.Auto),
        ((28, 204), "squared", 0.0, ("devices", None), AxisType.Auto),
        ((28, 204), "squared", 1.0, (None, "devices"), AxisType.Explicit),
    ],
    ids=str,
)
@pytest.mark.costly
def test_no_device_holds_all_of_x(x64, shape, loss, l1_ratio, spec, kind):
    X, y = sample(shape, loss)
    mesh = cpu_mesh(kind)
    stored = jax.device_put(X, NamedSharding(mesh, PartitionSpec(*spec)))
    labels = jax.device_put(y, NamedSharding(mesh, PartitionSpec(spec[0])))

    def fit(X, y):
        return jaxreg.fit(X, y, 0.1, loss=loss, l1_ratio=l1_ratio, standardize=True, tol=TIGHT)

    with jax.set_mesh(mesh):
        program = jax.jit(fit).lower(stored, labels).compile()
    # These are one device's arrays. Only the number of rows has its odd factor, so any array that
    # runs along the rows shows it; the others are Gram matrices.
    shapes = re.findall(r"f\d\d\[([\d,]+)\]", program.as_text())
    sizes = {math.prod(map(int, dimensions.split(","))) for dimensions in shapes}
    assert X.size // 4 in sizes
    assert max(size for size in sizes if size % (len(X) // 4) == 0) < X.size
    assert_same_fit(program(stored, labels), fit(X, y))


def test_a_derivative_through_sharded_x(x64):
    def slope(X):
        return jax.grad(lambda X: jaxreg.fit(X, Y, 0.1, tol=TIGHT).coef[0])(X)

    mesh = cpu_mesh(AxisType.Explicit)
    with jax.set_mesh(mesh):
        ours = slope(jaxreg.shard(X, mesh))
    assert_allclose(ours, slope(X), atol=1e-10)


def test_each_device_is_given_only_its_own_part():
    asked = []

    class Lazy:
        shape, dtype = UNEVEN, np.dtype(np.float32)

        def __getitem__(self, index):
            asked.append(np.ones(UNEVEN)[index].shape)
            return np.ones(UNEVEN, np.float32)[index]

    stored = jaxreg.shard(Lazy(), cpu_mesh())
    assert (stored.shape, stored.dtype) == (UNEVEN, np.float32)
    assert sorted(asked) == [(28, 9), (31, 9), (31, 9), (31, 9)]


def test_a_missing_value_is_located():
    X, y = sample(UNEVEN)
    X[77, 8] = np.nan
    with pytest.raises(ValueError, match="in row 77, column 8"):
        jaxreg.lam_max(jaxreg.shard(X, cpu_mesh(), "columns"), y)


@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit])
def test_spread_is_vmap_for_any_number_of_lanes(kind):
    def own_device(lanes, scale):
        return {"scaled": lanes * scale, "device": jax.lax.axis_index("devices")}

    result = jaxreg.spread(own_device, (0, None), cpu_mesh(kind))(np.arange(7.0), 2.0)
    assert result["scaled"].tolist() == [0, 2, 4, 6, 8, 10, 12]
    assert result["device"].tolist() == [0, 0, 1, 1, 2, 2, 3]


def test_responses_are_spread(x64):
    responses = Y * np.arange(1.0, 6.0)[:, None]
    fits = jaxreg.spread(lambda y: jaxreg.fit(X, y, 0.1, tol=TIGHT), mesh=cpu_mesh())(responses)
    for fit, y in zip(fits, responses, strict=True):
        assert_same_fit(fit, jaxreg.fit(X, y, 0.1, tol=TIGHT))


@pytest.mark.parametrize("transform", [lambda f: f, jax.jit], ids=["plain", "jit"])
@pytest.mark.filterwarnings("ignore:The score .* was still improving")
def test_folds_are_spread(x64, transform):
    def mean(X, mesh=None):
        return jaxreg.cross_validate(X, Y, [0.3, 0.1], folds=2, tol=TIGHT, mesh=mesh).mean

    assert_allclose(transform(lambda X: mean(X, cpu_mesh()))(X), mean(X), rtol=1e-9)


def test_a_mesh_that_is_set_is_the_default_and_leaves_host_data_alone():
    mesh, expected = cpu_mesh(AxisType.Explicit), jaxreg.cross_validate(X, Y, folds=3)
    with jax.set_mesh(mesh):
        assert jaxreg.shard(X).sharding.mesh == mesh
        shifted = jaxreg.spread(lambda x: x + 1)(np.array([1e12, 2.0]))
        assert_allclose(jaxreg.cross_validate(X, Y, folds=3, mesh=mesh).mean, expected.mean)
    assert shifted.tolist() == [1e12 + 1, 3]


def test_a_fit_from_one_mesh_predicts_on_another():
    square = jax.make_mesh((2, 2), ("a", "b"), devices=jax.devices("cpu"))
    fit = jaxreg.fit(X, Y, 0.1)
    with jax.enable_x64(True):
        moved = jax.device_put(fit, NamedSharding(square, PartitionSpec()))
    assert_allclose(moved.predict(jaxreg.shard(X, cpu_mesh())), fit.predict(X))


def test_the_normal_equation_on_padded_x():
    X, y = sample(UNEVEN)
    fits = (jaxreg.normal_equation(A, y, 0.1) for A in (jaxreg.shard(X, cpu_mesh()), X))
    assert_same_fit(*fits, atol=1e-12)


def test_wrong_requests_are_named():
    mesh = cpu_mesh()
    with pytest.raises(ValueError, match="by must be 'rows' or 'columns'"):
        jaxreg.shard(X, mesh, "cols")
    with pytest.raises(TypeError, match="Only dense X"):
        jaxreg.shard(sparse.csr_array(X), mesh)
    with pytest.raises(TypeError, match="mesh must be a Mesh"):
        jaxreg.shard(X, jax.devices())
    with pytest.raises(ValueError, match="X must be on the host or on one device"):
        jaxreg.cross_validate(jaxreg.shard(X, mesh), Y, mesh=mesh)
    with pytest.raises(ValueError, match="in_axes"):
        jaxreg.spread(np.add, (0,), mesh)(X, X)


@pytest.fixture
def on_two_hosts(tmp_path, monkeypatch):
    """Runs Python with some arguments, then an address, 2 and a rank. Gives `result.npz`."""
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    monkeypatch.setenv("PYTHONPATH", str(ROOT))

    def run(*arguments):
        with socket.create_server(("127.0.0.1", 0)) as free:
            command = [sys.executable, *arguments, f"127.0.0.1:{free.getsockname()[1]}", "2"]
        hosts = [subprocess.Popen([*command, rank], cwd=tmp_path) for rank in "01"]
        try:
            assert [host.wait(timeout=300) for host in hosts] == [0, 0]
        finally:
            for host in hosts:
                host.kill()
        with np.load(tmp_path / "result.npz") as result:
            return dict(result)

    return run


def test_two_processes_over_loopback(tmp_path, on_two_hosts):
    for rank, rows in enumerate([slice(70), slice(70, None)]):
        np.savez(tmp_path / f"part{rank}.npz", X=X[rows], y=Y[rows])
    result = on_two_hosts(ROOT / "examples/many_hosts.py")
    expected = jaxreg.cross_validate(X, Y, folds=5)
    assert_allclose(result["coef"], expected.path.coef, atol=1e-8)
    assert_allclose(result["mean"], expected.mean, rtol=1e-8)


def test_two_processes_share_the_uneven_columns_of_a_memory_map(tmp_path, on_two_hosts):
    X, y = sample(UNEVEN)
    np.save(tmp_path / "X.npy", X)
    program = f"""
import sys, jax, jaxreg, numpy as np
jax.distributed.initialize(sys.argv[1], 2, int(sys.argv[3]))
X = jaxreg.shard(np.load("X.npy", mmap_mode="r"), by="columns")
result = jaxreg.cross_validate(X, {y.tolist()}, l1_ratio=0, folds="loo")
if jax.process_index() == 0:
    np.savez("result.npz", mean=result.mean)
"""
    expected = jaxreg.cross_validate(X, y, l1_ratio=0, folds="loo")
    assert_allclose(on_two_hosts("-c", program)["mean"], expected.mean, rtol=1e-8)
