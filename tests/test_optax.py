"""The proximal optimisers and `minimize`, against `fit`, NumPy and optax's own optimisers."""

import runpy
import subprocess
import sys
from functools import cache, partial
from pathlib import Path
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxreg
from bench.oracle import Oracle
from jaxreg import Params
from jaxreg.optax import minimize, prox_adam, prox_sgd
from tests.support import TALL, TIGHT, assert_same_fit, every_option, sample

ROOT = Path(__file__).parent.parent
X, Y = sample()
LAM, LR, STEPS = 0.15, 0.04, 4000
COEF_ONLY, ZERO = Params(True, False), Params(np.zeros(8), np.zeros(()))
SGD = prox_sgd(LR)

each_prox = pytest.mark.parametrize("prox", [prox_sgd, prox_adam])


def mean_loss(params):
    return jnp.mean((X @ params.coef + params.intercept - Y) ** 2) / 2


def train(optimizer, params=ZERO, steps=STEPS, gradient=None):
    """A user's own loop."""

    def step(carry, _):
        params, state = carry
        grads = (gradient or jax.grad(mean_loss))(params)
        updates, state = optimizer.update(grads, state, params)
        return (optax.apply_updates(params, updates), state), None

    run = jax.jit(lambda p: jax.lax.scan(step, (p, optimizer.init(p)), length=steps)[0][0])
    return run(params)


@cache
def optimum(lam=LAM, l1_ratio=1.0):
    return jaxreg.fit(X, Y, lam, l1_ratio=l1_ratio, tol=TIGHT)


def assert_reaches(params, expected):
    assert_same_fit(params, expected)
    assert_array_equal(params.coef == 0, expected.coef == 0)


def lane(tree, index):
    return jax.tree.map(lambda leaf: leaf[index], tree)


@pytest.mark.parametrize(
    "prox",
    [prox_sgd, partial(prox_sgd, momentum=None), partial(prox_sgd, nesterov=True), prox_adam],
    ids=["momentum", "plain", "nesterov", "adam"],
)
def test_lasso_elastic_net_and_ridge_reach_the_fit_under_vmap(x64, prox):
    def run(lam, l1_ratio):
        return train(prox(LR, lam, l1_ratio=l1_ratio, mask=COEF_ONLY), steps=20_000)

    cases = [(LAM, 1.0), (0.5, 1.0), (LAM, 0.5), (LAM, 0.0)]
    result = jax.vmap(run)(*np.array([*cases, (-LAM, 1), (LAM, 2)]).T)
    assert 0 < optimum().n_nonzero < 8
    for index, case in enumerate(cases):
        assert_reaches(lane(result, index), optimum(*case))
    assert np.isnan(result.coef[len(cases) :]).all()


@each_prox
@pytest.mark.parametrize("wrapping", ["schedules", "clip", "inject", "accumulate"])
def test_schedules_and_wrappers_keep_the_optimum(x64, prox, wrapping):
    lr = optax.warmup_cosine_decay_schedule(0, 2 * LR, 50, 2000, end_value=LR)
    lam = optax.linear_schedule(0, LAM, 100)
    plain = prox(LR, LAM, mask=COEF_ONLY)
    optimizer = {
        "schedules": prox(lr, lam, mask=COEF_ONLY),
        "clip": optax.chain(optax.clip_by_global_norm(1.0), plain),
        "inject": optax.inject_hyperparams(prox)(lr, lam, l1_ratio=1.0, mask=COEF_ONLY),
        "accumulate": optax.MultiSteps(plain, 2),
    }[wrapping]
    assert_reaches(train(optimizer, steps=20_000), optimum())


def test_schedules_are_read_at_each_step():
    optimizer = prox_sgd(lambda t: 1 / (t + 1), lambda t: t * (t + 1), momentum=0)
    assert_allclose(train(optimizer, 10.0, 4, jnp.zeros_like), 10 - (0 + 1 + 2 + 3), rtol=1e-6)


@pytest.mark.parametrize("prox", [prox_sgd, optax.inject_hyperparams(prox_sgd)])
def test_a_schedule_that_rounds_below_zero_keeps_the_zeros(prox):
    to_zero = optax.linear_schedule(0.1, 0, 7)
    assert train(prox(to_zero, 1.0), 0.0, 10, lambda w: w + 0.5) == 0
    assert np.isfinite(train(prox(0.1, to_zero), 0.0, 10, lambda w: w + 0.5))


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (prox_sgd(LR, 0), optax.sgd(LR, 0.9)),
        (prox_sgd(LR, 0, nesterov=True), optax.sgd(LR, 0.9, nesterov=True)),
        (prox_adam(LR, 9.0, mask=False), optax.amsgrad(LR)),
    ],
)
def test_without_a_penalty_they_are_optaxs_own(x64, ours, theirs):
    assert_same_fit(train(ours, steps=20), train(theirs, steps=20), atol=1e-12)


def test_momentum_does_not_leave_the_optimum_while_its_buffer_fills(x64):
    start = Params(optimum().coef, optimum().intercept)
    assert_reaches(train(prox_sgd(LR, LAM, mask=COEF_ONLY), start, steps=3), start)


def test_adams_threshold_follows_its_step(x64):
    w, grads = np.array([1.0, -1.0, 0.01, 1.0]), np.array([2.0, 50.0, 0.1, 0.0])
    step = 0.1 / (np.maximum(np.abs(grads), 0.5) + 1e-8)
    moved = w - step * grads
    expected = np.sign(moved) * np.maximum(np.abs(moved) - step * 0.5, 0)
    assert_allclose(train(prox_adam(0.1, 0.5), w, 1, lambda _: grads), expected, rtol=1e-12)
    assert expected[2] == 0
    assert expected[3] > 0.89  # a weight with no gradient yet moves by lr, not by lr / eps


@each_prox
@pytest.mark.parametrize("wide", [False, True])
def test_zeros_are_exact_and_dtypes_are_kept(prox, wide):
    dtypes = ["bfloat16", "float16", "float32"] + ["float64"] * wide
    target = np.array([3.0, 0.3, -0.7, -2.0])

    def gradient(params):
        return jax.tree.map(lambda w: w - target.astype(w.dtype), params)

    with jax.enable_x64(wide), jax.numpy_dtype_promotion("strict"):
        params = {dtype: jnp.array([0.1, 1.37, 0.91, -0.3], dtype) for dtype in dtypes}
        optimizer = prox(lambda _: jnp.array(0.2), 1.0)
        updates, _ = jax.eval_shape(optimizer.update, params, optimizer.init(params), params)
        result = train(optimizer, params, 300, gradient)
    for dtype in dtypes:
        assert result[dtype].dtype == updates[dtype].dtype == dtype
        assert_allclose(np.asarray(result[dtype], float), [2, 0, 0, -1], rtol=0.05, atol=0)


@each_prox
@pytest.mark.parametrize(
    "mask",
    [
        {"layer": [True, True], "bias": False, "frozen": None},
        {"layer": np.True_, "bias": jnp.array(False), "frozen": True},
        partial(jax.tree.map, lambda leaf: leaf.ndim > 0),
    ],
    ids=["full", "prefix", "function"],
)
def test_masks_and_none_leaves(prox, mask):
    params = {"layer": [np.ones(2), np.ones(2)], "bias": 1.0, "frozen": None}
    result = train(prox(0.5, 1.0, mask=mask), params, 5, partial(jax.tree.map, jnp.zeros_like))
    assert_array_equal(result["layer"], 0)
    assert result["bias"] == 1
    assert result["frozen"] is None


@each_prox
def test_params_may_hold_leaves_that_have_no_gradient(prox):
    optimizer, grads = prox(0.5, 1.0), {"w": jnp.zeros(()), "activation": None}
    updates, _ = optimizer.update(grads, optimizer.init(grads), {"w": 2.0, "activation": jnp.tanh})
    assert updates == {"w": pytest.approx(-0.5), "activation": None}


def update_once(optimizer, params=ZERO):
    return optimizer.update(ZERO, optimizer.init(ZERO), params)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: update_once(prox_adam(LR, LAM), None), ValueError, "needs params"),
        (lambda: update_once(SGD), ValueError, "Give the optimizer a lam"),
        (lambda: update_once(prox_sgd(LR, LAM, mask=[True])), ValueError, "mask must have"),
        (lambda: update_once(prox_sgd(LR, LAM, mask=0.5)), TypeError, "mask must hold"),
        (lambda: update_once(prox_sgd(LR, lambda _: -1)), ValueError, "lam must be finite"),
        (lambda: prox_sgd(LR, np.nan), ValueError, "lam must be finite"),
        (lambda: prox_sgd(LR, [1, 2]), TypeError, "lam must be one number"),
        (lambda: prox_sgd(-LR, LAM), ValueError, "learning_rate must be"),
        (lambda: prox_sgd(LR, LAM, momentum=1), ValueError, "momentum must be"),
        (lambda: prox_adam(LR, LAM, l1_ratio=1.5), ValueError, "l1_ratio must be"),
        (lambda: prox_adam(LR, LAM, eps=0), ValueError, "eps must be"),
        (lambda: minimize(optax.adam, X, Y, LAM, steps=1), TypeError, "optimizer must be"),
        (lambda: minimize(SGD, X, Y, LAM, steps=0), ValueError, "steps must be"),
        (lambda: minimize(SGD, X, Y, -1, steps=1), ValueError, "lam must be"),
        (lambda: minimize(SGD, X, Y, LAM, steps=1, init=[0]), TypeError, "init must be"),
        (lambda: minimize(optax.flatten(SGD), X, Y, LAM, steps=1), ValueError, "must see coef"),
    ],
)
def test_errors_name_the_cause(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize(
    ("optimizer", "loss", "l1_ratio", "fit_intercept"),
    [
        (SGD, "squared", 0.6, False),
        (prox_adam(0.2), "logistic", 0.6, True),
        (optax.lbfgs(), "logistic", 0.0, True),
    ],
)
def test_minimize_takes_every_model_option(optimizer, loss, l1_ratio, fit_intercept):
    X, y = sample(loss=loss)
    model = {"loss": loss, "l1_ratio": l1_ratio, "fit_intercept": fit_intercept}
    model |= {"standardize": True, **every_option(TALL)}
    init = Params(np.ones(8), 1.0)
    params, costs = minimize(optimizer, X, y, 0.05, steps=STEPS, init=init, **model)
    oracle = Oracle(X, y, **model)
    assert oracle.violation(SimpleNamespace(lam=0.05, **params._asdict())) < 1e-6
    assert params.coef[4] == 0
    assert fit_intercept or params.intercept == 0
    assert_allclose(costs[-1], oracle.objective(params, 0.05), rtol=1e-12)


@pytest.mark.parametrize(
    "optimizer",
    [
        prox_sgd(LR, LAM),
        prox_sgd(LR, optax.linear_schedule(2.0, LAM, 100), l1_ratio=1, mask=COEF_ONLY),
        optax.chain(optax.clip(5.0), optax.inject_hyperparams(prox_sgd)(LR)),
        optax.MultiSteps(SGD, 2).gradient_transformation(),
        optax.partition({"prox": SGD, "plain": optax.sgd(0.3, 0.9)}, Params("prox", "plain")),
    ],
    ids=["own lam", "schedule", "chain", "accumulate", "partition"],
)
def test_minimize_applies_the_penalty_once(optimizer):
    assert_reaches(minimize(optimizer, X, Y, LAM, steps=STEPS).params, optimum())


def test_minimize_refuses_a_second_penalty():
    run = partial(minimize, prox_sgd(LR, LAM, l1_ratio=0.5), X, Y, steps=2)
    with pytest.raises(ValueError, match="ended with lam=0.15, but the cost has lam=0.3"):
        run(0.3, l1_ratio=0.5)
    with pytest.raises(ValueError, match="ended with l1_ratio=0.5"):
        run(LAM)
    costs = jax.vmap(partial(run, l1_ratio=0.5))(jnp.array([LAM, 0.3])).costs
    assert_array_equal(np.isnan(costs[:, -1]), [False, True])


@pytest.mark.parametrize(
    "optimizer",
    [
        optax.chain(optax.sgd(1.0), optax.scale_by_backtracking_linesearch(20)),
        optax.MultiSteps(optax.polyak_sgd(LR), 2),
        optax.lookahead(optax.sgd(LR, 0.9), 5, 0.5),
        optax.sm3(0.5),
        optax.contrib.sophia(LR, weight_decay=0),
        optax.contrib.sam(optax.sgd(LR), optax.sgd(1e-3), opaque_mode=True),
        optax.contrib.schedule_free_sgd(LR),
        optax.partition({"prox": SGD, "plain": optax.sgd(LR)}, Params("plain", "prox")),
    ],
    ids=["search", "polyak", "lookahead", "sm3", "sophia", "sam", "schedule-free", "partition"],
)
def test_minimize_runs_optimizers_with_special_needs(optimizer):
    params, costs = minimize(optimizer, X, Y, LAM, steps=STEPS, l1_ratio=0)
    cost = partial(Oracle(X, Y, l1_ratio=0).objective, lam=LAM)
    assert_allclose(costs[-1], cost(params), rtol=1e-12)
    assert_allclose(costs[-1], cost(optimum(LAM, 0.0)), rtol=1e-4)


@pytest.mark.parametrize(
    ("optimizer", "step"),
    [(optax.sgd(LR), jaxreg.gd_step), (prox_sgd(LR, momentum=0), jaxreg.prox_step)],
)
def test_the_history_is_the_whole_cost_after_each_step(optimizer, step):
    params = ZERO
    for value in minimize(optimizer, X, Y, LAM, steps=3).costs:
        params = step(params, X, Y, LAM, LR)
        assert_allclose(value, Oracle(X, Y).objective(params, LAM), rtol=1e-12)


@pytest.mark.parametrize(
    ("given", "kind", "dtype"),
    [
        (np.ndarray.tolist, np.ndarray, np.float64),
        (np.float32, np.ndarray, np.float32),
        (jnp.asarray, jax.Array, np.float32),
    ],
)
def test_precision_follows_X(given, kind, dtype):
    params, costs = minimize(SGD, given(X), Y, LAM, steps=STEPS)
    assert all(isinstance(a, kind) and a.dtype == dtype for a in (params.coef, costs))
    assert_same_fit(params, optimum(), atol=1e-4)


def test_float64_data_that_a_float32_loop_has_closed_over():
    data = X.copy()
    own_loop = jax.jit(lambda w: data @ w)
    own_loop(jnp.ones(8))
    params, costs = minimize(SGD, data, Y, LAM, steps=STEPS)
    assert_reaches(params, optimum())
    assert_allclose(jaxreg.cost(params, data, Y, LAM), costs[-1], rtol=1e-12)


def test_new_values_do_not_compile(compilations):
    minimize(SGD, X, Y, LAM, steps=STEPS)
    compilations.clear()
    minimize(SGD, X + 1, -Y, 0.3, steps=STEPS, l1_ratio=0.5)
    assert not compilations


@each_prox
def test_minimize_under_jit_vmap_and_grad(x64, prox):
    def best(lam):
        return minimize(prox(LR), X, Y, lam, steps=STEPS).costs[-1]

    slopes = jax.jit(jax.vmap(jax.grad(best)))(np.array([LAM, 0.5]))
    assert_allclose(slopes, [np.abs(optimum(lam).coef).sum() for lam in (LAM, 0.5)], rtol=1e-5)


def test_a_tracer_that_only_the_optimizer_holds():
    def first_cost(lr):
        return minimize(optax.sgd(lr), X, Y, 0.0, steps=1).costs[0]

    squared_gradient = np.sum((X.T @ Y / len(Y)) ** 2) + Y.mean() ** 2
    slopes = jax.vmap(jax.grad(first_cost))(jnp.zeros(2))
    assert_allclose(slopes, -squared_gradient, rtol=1e-5)


def test_optax_loads_on_first_use():
    code = "import sys, jaxreg; assert 'optax' not in sys.modules; jaxreg.optax.minimize"
    subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=True)
    assert not hasattr(jaxreg, "optics")


def test_the_sparse_layer_finds_its_inputs():
    names = runpy.run_path(f"{ROOT}/examples/sparse_layer.py")
    assert names["inputs"] == [0, 1, 2]
    assert names["loss"](names["params"]) < 0.03
