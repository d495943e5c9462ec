"""Calls work under JAX's checks, and on devices and versions with other limits."""

import re
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from jax.sharding import NamedSharding, PartitionSpec
from numpy.testing import assert_allclose
from scipy import sparse

import jaxreg
from jaxreg.core import hardware, precision
from jaxreg.edge.call import calling
from jaxreg.solvers import working_set
from tests.support import TIGHT, WIDE, assert_optimal, cpu_mesh, every_option, sample

X, y = sample()
LAMS = np.array([0.02, 0.05, 0.1, 0.2])


def map_over_devices(function):
    mesh, spec = cpu_mesh(), PartitionSpec("devices")
    mapped = jax.shard_map(
        lambda lam: function(lam[0])[None], mesh=mesh, in_specs=spec, out_specs=spec
    )
    return jax.jit(mapped), jax.device_put(LAMS, NamedSharding(mesh, spec))


def test_shard_map_with_its_default_checks_matches_plain_calls(x64):
    mapped, lams = map_over_devices(lambda lam: jaxreg.fit(X, y, lam, tol=TIGHT).coef)
    assert_allclose(mapped(lams), jaxreg.fit_path(X, y, LAMS, tol=TIGHT).coef, atol=1e-6)


def fit_wide_groups(lam):
    return jaxreg.fit(*sample(WIDE, "logistic"), lam, loss="logistic", groups=np.arange(300) // 3)


@pytest.mark.parametrize(
    "solve",
    [
        lambda lam: jaxreg.fit(jaxreg.as_sparse(sparse.csr_array(X)), lam * y, 0.1),
        lambda lam: jaxreg.fit_constrained(X, y, lam, **every_option(X.shape)),
        lambda lam: jaxreg.fit(X, y, lam, l1_ratio=0),
        fit_wide_groups,
    ],
    ids=["sparse", "constrained", "ridge", "groups"],
)
def test_derivatives_pass_the_type_checks_of_shard_map(x64, solve):
    mapped, lams = map_over_devices(jax.grad(lambda lam: solve(lam).coef.sum()))
    assert mapped.eval_shape(lams).shape == LAMS.shape


def test_device_arrays_work_under_a_transfer_guard(x64):
    device_X, device_y = jax.device_put((X, y))
    with jax.transfer_guard("disallow"):
        fit = jaxreg.fit(device_X, device_y, 0.1, tol=TIGHT)
        row = jaxreg.fit_path(device_X, device_y, LAMS, tol=TIGHT)[2]
        predictions, nonzero_count = row.predict(device_X), row.n_nonzero
    assert_optimal(fit, X, y)
    assert_allclose(predictions, fit.predict(X), atol=1e-6)
    assert nonzero_count == np.count_nonzero(fit.coef)


def test_tuning_and_matmul_precision_follow_the_device_of_x(monkeypatch):
    """Without a GPU, a CPU array under a simulated default device shows the same mechanism."""
    cpu = jax.devices("cpu")[0]
    cpu_X = jax.device_put(np.float32(X), cpu)
    monkeypatch.setattr(jax, "local_devices", lambda backend: [SimpleNamespace(platform="gpu")])
    for data, expected in (X, hardware.ACCELERATOR), (cpu_X, hardware.CPU):
        with calling(data):
            assert hardware.tuning() is expected
            is_highest = jax.default_matmul_precision.value == "highest"
            assert is_highest == (expected is hardware.ACCELERATOR)


def test_an_unknown_compiler_option_does_not_stop_a_fit(monkeypatch):
    monkeypatch.setitem(hardware.tuning().compiler_options, "xla_removed_option", 1)
    monkeypatch.setattr(working_set, "_jit_with_options", working_set._jit_with_options.__wrapped__)
    assert_optimal(jaxreg.fit(X, y, 0.1, tol=TIGHT), X, y)


@pytest.mark.parametrize("loss", ["logistic", "poisson", "multinomial"])
def test_float64_for_a_tpu_needs_no_constant_below_the_float32_range(x64, monkeypatch, loss):
    monkeypatch.setattr(precision, "has_native_float64", lambda: False)
    assert precision.get_eps(np.float64) > 2.0**-48
    # Traced programs keep their constants, so this shape is in no other test.
    solve = jax.jit(lambda X, y: jaxreg.fit(X, y, 0.0, loss=loss))
    program = jax.export.export(solve, platforms=["tpu"])(*sample((53, 5), loss)).mlir_module()
    constants = np.array(
        re.findall(r"dense<-?(\d[\d.]*[eE][-+]\d+)> : tensor<f64>", program), float
    )
    assert 2.0**-47 * 4 in constants
    assert constants[constants > 0].min() >= np.finfo(np.float32).tiny
