"""`jax.export`, and what it shows of the programs that accelerators would get."""

import re
from functools import partial

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxreg
from tests.support import TALL, WIDE, assert_same_fit, every_option, sample

SOLVERS = {
    "squared path": (TALL, partial(jaxreg.fit_path, standardize=True)),
    "logistic path": (WIDE, partial(jaxreg.fit_path, loss="logistic")),
    "ridge path": (WIDE, partial(jaxreg.fit_path, l1_ratio=0, n_lams=3)),
    "constrained": (TALL, partial(jaxreg.fit_constrained, radius=0.5, norm="l2")),
}


@pytest.mark.parametrize(("shape", "solve"), SOLVERS.values(), ids=SOLVERS)
def test_accelerators_get_precise_float32_and_no_callback(x64, shape, solve):
    """With x64 on, any stray Python float or NumPy constant would show as float64."""
    X, y = sample(shape, solve.keywords.get("loss", "squared"))
    inputs = {"X": X, "y": y, **(every_option(shape) if shape == TALL else {})}
    inputs = jax.tree.map(np.float32, inputs)
    # Differentiating the jitted fit runs the derivative's rules outside the call.
    total = jax.jit(lambda inputs: solve(**inputs).predict(inputs["X"], inputs.get("offset")).sum())
    export = jax.export.export(jax.jit(jax.value_and_grad(total)), platforms=["cuda", "tpu"])
    program = export(inputs).mlir_module()

    products = re.findall(r"stablehlo\.dot_general.*", program)
    assert products
    assert all("precision = [HIGHEST, HIGHEST]" in product for product in products)
    assert not re.findall(r".*f64.*", program)
    assert not re.findall(r"custom_call @\w*callback", program)


def test_an_exported_fit_is_stored_and_run(x64):
    X, y = sample()
    exported = jax.export.export(jax.jit(jaxreg.fit))(X, y, 0.1)
    restored = jax.export.deserialize(exported.serialize())
    assert_same_fit(restored.call(X, -y, 0.2), jaxreg.fit(X, -y, 0.2))


def test_an_exported_gradient_equals_the_plain_one(x64):
    X, y = sample()
    slope = jax.grad(lambda lam: jaxreg.fit(X, y, lam).coef.sum())
    assert_allclose(jax.export.export(jax.jit(slope))(0.1).call(0.2), slope(0.2))


def test_a_cross_validation_and_params_are_stored():
    search = jaxreg.cross_validate(*sample(), folds=5)
    given = search, jaxreg.Params(search.best.coef, search.best.intercept)
    stored = jax.export.export(jax.jit(lambda given: given))(given).serialize()
    result, params = jax.export.deserialize(stored).call(given)
    assert result.score_name == search.score_name
    assert_allclose(result.mean, search.mean, rtol=1e-6)
    assert_same_fit(params, search.best)
