"""One suite for every penalty. The suite for losses runs the same battery on the elastic net."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize

from jaxreg.core.penalties import Bounded, Grouped, Grouping, Penalty
from tests.conformance.battery import Battery, Case

CASES = [
    Case("squared", "groups"),
    Case("poisson", "bounds"),
    Case("responses", "multi_task"),
    Case("multinomial", "groups"),
]

IDS = np.array([1, 0, 1, 2, 0, 1])
SCALE = np.array([1, 1, 30, 1, 2, 4.0])
L1, L2 = np.array([0.3, 2.0, 0.5])[IDS], 0.2 * SCALE**2
LOWER, UPPER = np.array([0, -np.inf, 0.2, -1, -0.1, 0]), np.array([np.inf, 0.1, 1, -0.5, 0.1, 0])
POINT, STEP = np.array([0.9, -2, 0.1, 0.05, 1.5, -0.4]), np.array([1, 0.5, 0.01, 0.2, 3, 0.1])
PENALTIES = {
    "elastic net": (Penalty(L1, L2), np.arange(6), 1),
    "bounded": (Bounded(L1, L2, LOWER, UPPER), np.arange(6), 1),
    "grouped": (Grouped(L1, L2, SCALE, Grouping(IDS, 1)), IDS, SCALE),
    "rows": (Grouped(0 * L1 + 0.6, L2, SCALE, Grouping(None, 2)), np.arange(6) // 2, SCALE),
}


@pytest.fixture(params=CASES, ids=str, scope="module")
def case(request):
    return request.param


class TestEveryPenalty(Battery):
    pass


@pytest.mark.parametrize("name", PENALTIES)
def test_the_prox_and_the_gap_belong_to_the_value(x64, name):
    penalty, ids, scale = PENALTIES[name]
    weights, penalty = np.bincount(ids, penalty.l1) / np.bincount(ids), jax.device_put(penalty)
    limits = list(zip(LOWER, UPPER, strict=True)) if name == "bounded" else None

    def value(coef):
        return weights @ np.sqrt(np.bincount(ids, (scale * coef) ** 2)) + L2 @ coef**2 / 2

    def objective(coef):
        return value(coef) + (coef - POINT) ** 2 @ (0.5 / STEP)

    best, other = np.asarray(penalty.prox(POINT, STEP)), np.asarray(penalty.clip(POINT / 2))
    assert objective(best) <= minimize(objective, other, method="SLSQP", bounds=limits).fun + 1e-12
    assert_allclose(penalty.value(other), value(other))
    assert_allclose(penalty.change(other, best), value(best) - value(other))
    assert_allclose(
        penalty.subgradient(best, (best - POINT) / STEP), (POINT - best) / STEP, atol=1e-12
    )

    def gap(coef):
        return penalty.dual_gap(jnp.asarray(coef), (coef - POINT) / STEP, np.full(6, 1e-16))[1]

    assert abs(gap(best)) < 1e-13
    assert gap(other) >= objective(other) - objective(best) > 0
    steps = 1 / penalty.metric(1 / STEP, POINT)
    assert_allclose(penalty.shrink(POINT, steps), penalty.prox(POINT, steps), atol=1e-14)
