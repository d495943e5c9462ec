"""The benchmark's judge, baselines, sizes and files. Nothing here depends on how long it takes."""

import json
import operator

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import enet_path, lasso_path, ridge_regression

from bench import judge, plots
from bench.compare import compare
from bench.device import measuring, points, report
from bench.device.methods import METHODS, Cap
from bench.device.points import Point
from bench.models import Model
from tests.support import TALL, TIGHT

POINT = Point(*TALL, 16, "float64", 1)
CASE, NO_CAP = POINT.case(seed=0), Cap(1e3, 1e9)
COEF = lasso_path(CASE.X, CASE.y - CASE.y.mean(), alphas=CASE.lams, tol=1e-14)[1].T
INTERCEPT = np.full(len(COEF), CASE.y.mean())
CEILINGS = {"flops": {"float64": 1e11, "float32": 2e11}, "bytes": 1e10}
CPU = {"platform": "cpu", "cpu": "$x^", "cores": 2, "devices": 1, "device_bytes": None}
CPU |= {"versions": {"jax": "1"}, "ceilings": CEILINGS}


@pytest.mark.parametrize("method", METHODS)
def test_each_method_finds_scikit_learns_path(x64, method):
    run = METHODS[method](CASE.X, CASE.y, CASE.lams, TIGHT, NO_CAP)
    assert run.finished
    assert_allclose(run.coef, COEF, atol=1e-6)
    assert_allclose(run.intercept, INTERCEPT, atol=1e-6)


@pytest.mark.parametrize("method", list(METHODS)[1:])
def test_a_baseline_says_when_the_cap_stopped_it(x64, method):
    assert not METHODS[method](CASE.X, CASE.y, CASE.lams, TIGHT, Cap(0, 1e9)).finished


def test_the_judges_gap_bounds_the_excess():
    best, null = judge.objective(CASE, COEF, INTERCEPT), CASE.y.var() / 2
    assert abs(judge.gap(CASE, COEF, INTERCEPT)) < 1e-12
    for coef, intercept in (0.99 * COEF, INTERCEPT), (COEF, INTERCEPT + 0.01):
        excess = (judge.objective(CASE, coef, intercept) - best).max() / null
        assert 0 < excess <= judge.gap(CASE, coef, intercept) + 1e-15


@pytest.mark.parametrize("penalty", ["elastic_net", "ridge"])
def test_the_judges_bounds_meet_at_an_optimum_with_a_ridge_term(penalty):
    case = CASE._replace(model=Model("squared", penalty))
    centred, ratio = case.y - case.y.mean(), case.model.l1_ratio
    if ratio:
        coef = enet_path(case.X, centred, l1_ratio=ratio, alphas=case.lams, tol=1e-14)[1].T
    else:
        coef = np.array([ridge_regression(case.X, centred, lam * TALL[0]) for lam in case.lams])
    assert abs(judge.gap(case, coef, INTERCEPT)) < 1e-12
    assert judge.gap(case, 0.99 * coef, INTERCEPT) > 1e-6


@pytest.mark.parametrize(("platform", "gigabytes"), [("gpu", 6), ("gpu", 60), ("tpu", 16)])
def test_a_sweep_fits_the_device(platform, gigabytes):
    machine = {"platform": platform, "device_bytes": gigabytes * 2**30, "devices": 6}
    sweep = points.sweep(machine, quick=False)
    share = max(8 * point.rows * point.columns for point in sweep) / machine["device_bytes"]
    assert 1 / 32 < share <= 1 / 8
    assert {point.devices for point in sweep} == {1, 2, 4}
    assert ("float64" in {point.dtype for point in sweep}) == (platform != "tpu")
    assert {sum(map(operator.ne, point, sweep[0], strict=True)) for point in sweep[1:]} == {1}


def test_results_are_shown_drawn_and_compared(tmp_path):
    figures = measuring.measure(POINT, "plain vmap", NO_CAP, seed=0)
    assert 0 < figures["gap"] <= 1e-6
    assert figures["flops"] / figures["bytes"] == pytest.approx(2 * POINT.lams / 8)

    def results(seconds):
        sweep = [
            point._asdict() | figures | {"method": "jaxreg", "warm": seconds}
            for point in (POINT, POINT._replace(rows=480), POINT._replace(dtype="float32"))
        ]
        times = {"jaxreg": seconds, "jaxreg-float32": 1, "glmnet": 1}
        race = [{"solver": s, "variant": "", "tight": {"seconds": t}} for s, t in times.items()]
        return json.loads(json.dumps({"machine": CPU, "sweep": sweep, "races": {"$a^$": race}}))

    slow, fast = results(0.5), results(0.125)
    assert "| 500.0 | 1.0× |" in report.last_line(slow["sweep"], CPU)
    assert compare(slow, fast).count("| 500.0 | 125.0 | 4.00× |") == 4
    assert compare(slow["races"], fast).count("| 500.0 | 125.0 | 4.00× |") == 1  # the old format

    figure = plots.figure(slow)
    figure.savefig(tmp_path / "plot.png")
    assert_allclose(figure.axes[0].lines[0].get_xydata(), [[120, 0.5], [480, 0.5]])
    assert figure.axes[-1].patches[0].get_corners()[1, 0] == 2
