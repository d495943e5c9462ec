"""Invariances that hold for any data. The shapes are fixed, so each compiles once."""

import jax
import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import jaxreg
from bench.oracle import Oracle
from tests.support import LOSSES, TALL, TIGHT, WIDE, assert_optimal, assert_same_fit, sample

seeded = settings(max_examples=25, deadline=None, derandomize=True, database=None)
jitted_path = jax.jit(jaxreg.fit_path, static_argnames=("loss", "standardize"))


@st.composite
def problems(draw, shapes=(TALL, WIDE)):
    shape, loss = draw(st.sampled_from(shapes)), draw(st.sampled_from(LOSSES))
    seed = draw(st.integers(0, 10**6))
    model = {"loss": loss, "l1_ratio": draw(st.sampled_from([1, 0.9, 0.2, 0]))}
    return *sample(shape, loss, seed), model, np.random.default_rng(seed)


def random_lams(rng):
    return 10 ** rng.uniform(-2.5, 0, 100)


@seeded
@given(problems(), st.sampled_from([0.3, 1e-2, 1e-4, 1e-6]))
def test_the_gap_is_a_true_bound(problem, tol):
    X, y, model, rng = problem
    X = X * 10 ** rng.uniform(-2, 2, X.shape[1])
    best = jaxreg.fit_path(X, y, random_lams(rng), tol=TIGHT, **model)
    assert_optimal(best, X, y, **model)
    rough = jaxreg.fit_path(X, y, best.lam, tol=tol, **model)
    assert (Oracle(X, y, **model).excess(rough, best) <= rough.gap + 1e-13).all()


@seeded
@given(problems())
def test_permuting_rows_columns_and_lams_permutes_the_result(problem):
    X, y, model, rng = problem
    lams = random_lams(rng)
    rows, columns, order = (rng.permutation(size) for size in (*X.shape, len(lams)))
    plain = jaxreg.fit_path(X, y, lams, tol=TIGHT, **model)
    shuffled = jaxreg.fit_path(X[rows][:, columns], y[rows], lams[order], tol=TIGHT, **model)
    assert_allclose(shuffled.coef, plain.coef[order][:, columns], atol=1e-5)


@seeded
@given(problems())
def test_weights_equal_repeated_rows(problem):
    X, y, model, rng = problem
    rows, options = rng.integers(len(X), size=len(X)), {"lams": random_lams(rng), "tol": TIGHT}
    counts = np.bincount(rows, minlength=len(X))
    weighted = jaxreg.fit_path(X, y, sample_weight=counts, **options, **model)
    assert_same_fit(weighted, jaxreg.fit_path(X[rows], y[rows], **options, **model), atol=1e-5)


@seeded
@given(problems())
def test_under_standardize_units_change_no_prediction(problem):
    X, y, model, rng = problem
    rescaled = (X + rng.normal(0, 100, X.shape[1])) * 10 ** rng.uniform(-6, 6, X.shape[1])
    plain, other = (
        jaxreg.fit_path(data, y, standardize=True, tol=TIGHT, **model) for data in (X, rescaled)
    )
    assert_allclose(other.predict(rescaled), plain.predict(X), atol=1e-5)


@seeded
@given(problems(shapes=[TALL]))
def test_eager_equals_jitted(problem):
    X, y, model, rng = problem
    lams = random_lams(rng)
    with jax.enable_x64(True):
        jitted = jax.device_get(jitted_path(X, y, lams, tol=TIGHT, **model))
    assert_same_fit(jitted, jaxreg.fit_path(X, y, lams, tol=TIGHT, **model), atol=1e-5)
