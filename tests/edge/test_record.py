"""A `Fit` records its model, and `predict` and `relax` use the record."""

import pickle
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import lsq_linear, minimize

import jaxreg
from tests.support import TALL, TIGHT, WIDE, assert_same_fit, every_option, sample

X, Y = sample()
COUNTS, LABELS = (sample(loss=loss)[1] for loss in ("poisson", "logistic"))
WEIGHTS, OFFSET, FACTORS = every_option(TALL).values()
GROUPS = np.array(list("ccaabbdd"))
BOUNDS = {"lower": np.linspace(-0.3, 0.05, 8), "upper": 0.4}


@pytest.fixture(scope="module")
def bounded_path():
    return jaxreg.fit_path(X, Y, **BOUNDS)


def assert_bounded_least_squares(relaxed, path, lower, upper):
    lower, upper = np.broadcast_to(lower, 8), np.broadcast_to(upper, 8)
    rows = (np.reshape(fit.coef, (-1, 8)) for fit in (relaxed, path))
    for actual, penalised in zip(*rows, strict=True):
        support, expected = penalised != 0, np.zeros(8)
        bounds = lower[support], upper[support]
        centred = (X - X.mean(axis=0))[:, support]
        expected[support] = lsq_linear(centred, Y, bounds, "bvls", tol=1e-14).x
        assert_allclose(actual, expected, atol=1e-6)
        assert ((lower <= actual) & (actual <= upper)).all()


ENTRY_POINTS = {
    "fit": lambda **model: jaxreg.fit(X, COUNTS, 0.3, **model),
    "fit_path": lambda **model: jaxreg.fit_path(X, COUNTS, **model)[30],
    "fit_constrained": lambda **model: jaxreg.fit_constrained(X, COUNTS, 0.5, **model),
    "cross_validate": lambda **model: jaxreg.cross_validate(X, COUNTS, folds=3, **model).best,
    "criteria": lambda **model: jaxreg.information_criteria(X, COUNTS, **model).path[30],
    "relax": lambda **model: jaxreg.relax(jaxreg.fit(X, COUNTS, 0.3, **model), X, COUNTS, **model),
}


@pytest.mark.parametrize("solve", ENTRY_POINTS.values(), ids=ENTRY_POINTS)
def test_predict_requires_the_offset(solve):
    fit = solve(loss="poisson", offset=OFFSET)
    rates = np.exp(X @ fit.coef + fit.intercept)
    assert_allclose(fit.predict(X, offset=0), rates)
    assert_allclose(fit.predict(X, OFFSET), rates * np.exp(OFFSET))
    for predict in jaxreg.Fit.predict, jax.jit(jaxreg.Fit.predict):
        with pytest.raises(ValueError, match="fitted with an offset.*offset=0"):
            predict(pickle.loads(pickle.dumps(fit)), X)


@pytest.mark.parametrize("missing", ["sample_weight", "offset"])
def test_relax_requires_the_per_row_arguments(missing):
    per_row = {"sample_weight": WEIGHTS, "offset": OFFSET}
    path = jaxreg.fit_path(X, Y, **per_row)
    del per_row[missing]
    with pytest.raises(ValueError, match=f"fitted with {missing},"):
        jaxreg.relax(path, X, Y, **per_row)


def test_relax_records_per_row_arguments_that_the_path_lacked():
    relaxed = jaxreg.relax(jaxreg.fit(X, Y, 0.1), X, Y, sample_weight=WEIGHTS, offset=OFFSET)
    with pytest.raises(ValueError, match="fitted with sample_weight and offset"):
        jaxreg.relax(relaxed, X, Y)


@pytest.mark.parametrize(
    "model",
    [
        {"fit_intercept": False},
        {"standardize": True, "l1_ratio": 0.7},
        {"penalty_factor": FACTORS},
        {"groups": GROUPS, "penalty_factor": [1, 0, np.inf, 2]},
        {"groups": GROUPS, "penalty_factor": [1, 3, 1, 2], "l1_ratio": 0},
    ],
    ids=lambda model: "-".join(model),
)
def test_relax_applies_the_recorded_options_and_accepts_them_again(model):
    fit = jaxreg.fit_path(X, Y, **model)[10]
    kept = np.append(model.get("fit_intercept", True), fit.coef != 0)
    expected = np.zeros(9)
    expected[kept] = np.linalg.lstsq(np.column_stack([np.ones(120), X])[:, kept], Y)[0]
    for given in {}, model:
        relaxed = jaxreg.relax(fit, X, Y, **given)
        assert_allclose([relaxed.intercept, *relaxed.coef], expected, atol=1e-9)


def test_relax_reads_penalty_factor_by_the_recorded_groups():
    fit = jaxreg.fit_path(X, Y, groups=GROUPS, penalty_factor=[1, 0, np.inf, 2])[10]
    assert jaxreg.relax(fit, X, Y, penalty_factor=[1, 0, np.inf, 2]).converged
    assert jaxreg.relax(fit, X, Y, groups=list("aabbccdd")).converged
    with pytest.raises(ValueError, match="penalty_factor differs"):
        jaxreg.relax(fit, X, Y, penalty_factor=[1, 0, 2, np.inf])


@pytest.mark.parametrize(
    ("model", "given"),
    [
        ({"fit_intercept": False}, {"fit_intercept": True}),
        ({}, {"standardize": True}),
        ({}, {"l1_ratio": 0.5}),
        ({"penalty_factor": FACTORS}, {"penalty_factor": FACTORS[::-1]}),
        ({"penalty_factor": FACTORS}, {"penalty_factor": None}),
        ({"groups": GROUPS}, {"groups": np.roll(GROUPS, 1)}),
        (BOUNDS, {"upper": 2}),
        (BOUNDS, {"lower": None}),
        ({}, {"lower": 0}),
    ],
)
def test_relax_rejects_a_contradicting_option(model, given):
    with pytest.raises(ValueError, match=f"{next(iter(given))} differs"):
        jaxreg.relax(jaxreg.fit_path(X, Y, **model), X, Y, **given)


def test_relax_applies_the_bounds(bounded_path):
    relaxed = jaxreg.relax(bounded_path, X, Y, tol=TIGHT)
    assert relaxed.converged.all()
    assert_bounded_least_squares(relaxed, bounded_path, **BOUNDS)
    unchanged = jaxreg.relax(bounded_path, X, Y, gamma=1)
    assert_allclose(unchanged.deviance_explained, bounded_path.deviance_explained, atol=1e-9)


def test_relax_applies_bounds_to_separable_classes():
    y = (X[:, 0] > np.median(X[:, 0])).astype(float)
    fit = jaxreg.fit(X, y, 0.2, loss="logistic", upper=3)
    assert_array_equal(np.flatnonzero(fit.coef), [0])
    relaxed = jaxreg.relax(fit, X, y, tol=TIGHT)

    def compute_loss(params):
        eta = params[0] * X[:, 0] + params[1]
        return np.mean(np.logaddexp(0, eta) - y * eta)

    expected = minimize(compute_loss, [0, 0], bounds=[(None, 3), (None, None)], tol=1e-14).x
    assert relaxed.converged
    assert_allclose([relaxed.coef[0], relaxed.intercept], expected, atol=1e-5)


SELECTIONS = {
    "integer": lambda path: path[30],
    "slice": lambda path: path[50:10:-20],
    "list": lambda path: path[[30, 5, 30]],
    "mask": lambda path: path[np.arange(100) % 40 == 9],
    "matrix": lambda path: path[np.array([[9, 30], [40, 20]])],
    "repeated": lambda path: path[10:50][::3][2],
    "pickle": lambda path: pickle.loads(pickle.dumps(path))[30],
    "jit": lambda path: jax.jit(lambda path, row: path[row])(path, 30),
    "vmap": lambda path: jax.vmap(lambda fit: fit)(path)[30],
    "scan": lambda path: jax.lax.scan(lambda _, fit: (None, fit), None, path)[1][30],
    "stack": lambda path: jax.tree.map(lambda *leaves: np.stack(leaves), path[9], path[30]),
    "batch": lambda path: jax.tree.map(lambda leaf: np.stack([leaf, leaf]), path)[1][30],
    "batch column": lambda path: jax.tree.map(lambda leaf: np.stack([leaf, leaf]), path)[:, 30],
    "export": lambda path: jax.export.deserialize(
        jax.export.export(jax.jit(lambda path: path[30]))(path).serialize()
    ).call(path),
}


@pytest.mark.parametrize("select", SELECTIONS.values(), ids=SELECTIONS)
def test_record_survives_row_selection(x64, bounded_path, select):
    selected = select(bounded_path)
    assert_bounded_least_squares(jaxreg.relax(selected, X, Y, tol=TIGHT), selected, **BOUNDS)


@pytest.mark.parametrize("index", [30, slice(10, 20), slice(None, None, -1)], ids=str)
def test_relax_detects_a_record_that_tree_map_has_cut(bounded_path, index):
    selected = jax.tree.map(lambda leaf: leaf[index], bounded_path)
    for fit in [selected] if index == 30 else [selected, selected[:5], selected[0]]:
        with pytest.raises(ValueError, match=r"bounds.*path\[index\]"):
            jaxreg.relax(fit, X, Y)
    relaxed = jaxreg.relax(selected, X, Y, tol=TIGHT, **BOUNDS)
    assert_bounded_least_squares(relaxed, selected, **BOUNDS)


def test_options_do_not_change_the_structure_or_shapes():
    models = [{}, BOUNDS, {"groups": GROUPS}, {"l1_ratio": 0}, {"fit_intercept": False}]
    models += [{"standardize": True, "penalty_factor": FACTORS, "sample_weight": WEIGHTS}]
    paths = [jaxreg.fit_path(X, Y, **model) for model in models]
    stacked = jax.tree.map(lambda *leaves: np.stack(leaves), *paths)
    assert_same_fit(jaxreg.relax(stacked[1][30], X, Y), jaxreg.relax(paths[1][30], X, Y), 0)
    with pytest.raises(ValueError, match="differ in fit_intercept"):
        jaxreg.relax(stacked, X, Y, sample_weight=WEIGHTS)


def test_record_of_a_path_holds_one_copy_of_the_column_options():
    path = jaxreg.fit_path(*sample(WIDE), penalty_factor=np.ones(300))
    assert sum(leaf.size for leaf in jax.tree.leaves(path.record)) <= 4 * 300 + 8 * 100
    assert len(path[:0]) == 0


def test_batched_options_are_recorded_and_have_no_derivative(x64):
    def solve(upper, l1_ratio):
        return jaxreg.fit(X, Y, 0.05, upper=upper, l1_ratio=l1_ratio)

    fits = jax.vmap(solve)(np.array([0.2, 0.4]), np.array([1.0, 0.5]))
    for fit, upper, l1_ratio in zip(fits, [0.2, 0.4], [1.0, 0.5], strict=True):
        relaxed = jaxreg.relax(fit, X, Y, l1_ratio=l1_ratio, tol=TIGHT)
        assert_bounded_least_squares(relaxed, fit, -np.inf, upper)
    _, tangent = jax.jvp(solve, (0.2, 0.5), (1.0, 1.0))
    assert_allclose(tangent.coef[0], 1)
    assert not any(leaf.any() for leaf in jax.tree.leaves(tangent.record))


def test_float32_record_matches_the_float64_options(bounded_path):
    rounded = jax.jit(lambda path: path)(bounded_path)[30]
    assert rounded.record.columns.dtype == jnp.float32
    assert jaxreg.relax(rounded, X, Y, **BOUNDS).converged


def test_cross_validation_records_the_chosen_l1_ratio():
    search = jaxreg.cross_validate(X, Y, folds=3, l1_ratio=[0.5, 0.9], **BOUNDS)
    for candidate in search, *search.candidates:
        relaxed = jaxreg.relax(candidate.best, X, Y, l1_ratio=candidate.l1_ratio, tol=TIGHT)
        assert_bounded_least_squares(relaxed, candidate.best, **BOUNDS)


def test_fit_without_a_record_uses_the_callers_options():
    fit = jaxreg.fit(X, Y, 0.1, fit_intercept=False, offset=OFFSET)
    unrecorded = replace(fit, record=None)
    assert_allclose(unrecorded.predict(X), X @ fit.coef)
    relaxed = jaxreg.relax(unrecorded, X, Y, fit_intercept=False, offset=OFFSET)
    assert_same_fit(relaxed, jaxreg.relax(fit, X, Y, offset=OFFSET), 0)


def test_repr_and_summary_name_the_positive_class():
    path = jaxreg.fit_path(X, np.where(LABELS, "control", "case"), loss="logistic")
    for fit in path, path[5]:
        assert repr(fit).endswith(", positive_class='control')")
        assert fit.summary().endswith("\npositive class: 'control'")


@pytest.mark.parametrize("dtype", ["datetime64[ns]", "datetime64[D]", "timedelta64[ns]"])
@pytest.mark.parametrize("loss", ["logistic", "multinomial"])
def test_datetime_labels_are_kept(dtype, loss):
    codes = LABELS.astype(int) if loss == "logistic" else np.digitize(Y, [-1, 1])
    classes = np.array([5, 70, 900]).astype(dtype)[: codes.max() + 1]
    fit = jaxreg.fit(X, classes[codes], 0.02, loss=loss)
    assert_same_fit(fit, jaxreg.fit(X, codes, 0.02, loss=loss), 0)
    assert_array_equal(np.array(fit.classes), classes, strict=True)
    stored = jax.export.export(jax.jit(lambda fit: fit))(fit).serialize()
    assert_array_equal(
        np.array(jax.export.deserialize(stored).call(fit).classes), classes, strict=True
    )


def test_labels_keep_their_time_zone():
    dates = pd.to_datetime(["2020-01-01", "2021-01-01"]).tz_localize("Europe/Berlin")
    fit = jaxreg.fit(X, pd.Series(dates[LABELS.astype(int)]), 0.02, loss="logistic")
    assert fit.classes == tuple(dates)


@pytest.mark.parametrize("per_row", [{"sample_weight": WEIGHTS}, {"offset": OFFSET}])
def test_relax_does_not_blend_fits_with_different_row_arguments(per_row):
    with pytest.raises(ValueError, match=f"not fitted with this {next(iter(per_row))}"):
        jaxreg.relax(jaxreg.fit(X, Y, 0.1), X, Y, 0.5, **per_row)


def test_relax_refuses_indicators_in_place_of_the_labels():
    labels = np.where(Y.mean() < Y, "case", "control")
    with pytest.raises(ValueError, match=r"classes \(0, 1\), but path has"):
        jaxreg.relax(jaxreg.fit(X, labels, 0.05, loss="logistic"), X, labels == "case")
