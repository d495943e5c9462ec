"""Labels, responses, groups and bounds as people hold them, and what is refused."""

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxreg
from jaxreg import Status
from tests.support import TIGHT, assert_optimal, assert_same_fit, sample

X, Y = sample()
SHARES, RESPONSES, COUNTS = (
    sample(loss=loss)[1] for loss in ("multinomial", "responses", "poisson")
)
CODES, GROUPS = SHARES.argmax(axis=1), np.array([2, 0, 2, 1, 0, 0, 3, 2])
NAMES = list("abcdefgh")
FRAME = pd.DataFrame(X, columns=NAMES)
MULTINOMIAL = {"loss": "multinomial"}


def changed(values, index, value):
    values = np.array(values, object if isinstance(value, str | None) else float)
    values[index] = value
    return values


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (np.array([-7, 2.5, 2**40])[CODES], (-7.0, 2.5, 2.0**40)),
        (list(np.array(["ant", "bee", "cat"])[CODES]), ("ant", "bee", "cat")),
        (
            pd.Series(pd.Categorical.from_codes(CODES, ["low", "mid", "high"], True)),
            ("low", "mid", "high"),
        ),
        (pd.get_dummies(CODES).set_axis(list("zyx"), axis=1), tuple("zyx")),
        (CODES[:, None], (0, 1, 2)),
    ],
)
def test_any_labels_give_the_same_multinomial_fit(labels, classes):
    fit = jaxreg.fit(X, labels, 0.02, **MULTINOMIAL)
    assert_same_fit(fit, jaxreg.fit(X, CODES, 0.02, **MULTINOMIAL))
    assert fit.classes == classes
    assert_allclose(fit.predict(X).sum(axis=1), 1)
    assert list(fit.to_frame().columns) == list(map(str, classes))


def test_frames_and_fits_are_matched_to_the_classes_by_name():
    names, other = ["ant", "bee", "cat"], ["cat", "ant", "bee"]
    arrays = {"y": SHARES, "offset": np.cos(RESPONSES), "lower": -np.eye(8, 3)}
    frames = {key: pd.DataFrame(value, columns=names)[other] for key, value in arrays.items()}
    expected = jaxreg.fit(X, lam=0.02, **arrays, **MULTINOMIAL)
    fit = jaxreg.fit(X, lam=0.02, classes=names, **frames, **MULTINOMIAL)
    assert_same_fit(fit, expected)
    assert_allclose(fit.predict(X, frames["offset"]), expected.predict(X, arrays["offset"]))
    for classes in (None, other):
        cost = jaxreg.cost(fit, X, frames["y"], 0.1, classes=classes, **MULTINOMIAL)
        assert_allclose(cost, jaxreg.cost(expected, X, SHARES, 0.1, **MULTINOMIAL))
    with pytest.raises(ValueError, match=r"offset lacks columns .* \['bee'\]"):
        fit.predict(X, frames["offset"].rename(columns={"bee": "wasp"}))


def test_a_label_on_weightless_rows_only_is_no_class():
    weights = np.arange(len(X)) > 0
    fit = jaxreg.fit(X, changed(CODES, 0, 99), 0.02, sample_weight=weights, **MULTINOMIAL)
    assert fit.classes == (0, 1, 2)


def test_a_mini_batch_may_lack_a_class():
    params, rows = jaxreg.Params(np.zeros((8, 3)), np.zeros(3)), CODES != 1
    assert_allclose(jaxreg.cost(params, X[rows], CODES[rows], 0.1, **MULTINOMIAL), np.log(3))


def test_traced_labels_need_their_classes_and_fail_alone(x64):
    with pytest.raises(TypeError, match="classes=range"):
        jax.jit(lambda y: jaxreg.fit(X, y, 0.02, **MULTINOMIAL))(CODES)
    with pytest.raises(TypeError, match="classes must be numbers"):
        jax.jit(lambda y: jaxreg.fit(X, y, 0.02, classes=list("abc"), **MULTINOMIAL))(CODES)
    fit = jax.vmap(
        lambda y, groups: jaxreg.fit(X, y, 0.02, classes=range(3), groups=groups, **MULTINOMIAL)
    )
    fits = fit(np.stack([CODES, CODES + 1]), np.stack([GROUPS] * 2))
    assert fits.status.tolist() == [Status.CONVERGED, Status.INVALID_Y]
    assert_optimal(fits[0], X, CODES, 1e-4, groups=GROUPS, **MULTINOMIAL)
    assert np.isnan(fits.coef[1]).all()


def test_a_class_that_a_fold_lacks_keeps_its_place():
    y = changed(CODES > 0, 7, 2)
    result = jaxreg.cross_validate(X, y, [0.02], folds=3, score="misclassification", **MULTINOMIAL)
    assert result.best.coef.shape == (8, 3)
    assert 0 < result.mean[0] < 0.5


def test_groups_and_their_factors_are_matched_by_name():
    factors, words = np.array([1, 0.5, 0, 2]), np.array(["p", "q", "r", "s"])
    expected = jaxreg.fit(X, Y, 0.1, groups=GROUPS, penalty_factor=factors, tol=TIGHT)
    groups, named = pd.Series(words[GROUPS], NAMES)[::-1], pd.Series(factors, words)[::-1]
    by_number = {"groups": 1.0 * GROUPS, "penalty_factor": dict(enumerate(factors))}
    assert_same_fit(jaxreg.fit(X, Y, 0.1, tol=TIGHT, **by_number), expected)
    for given in (factors, named, named.to_dict()):
        assert_same_fit(
            jaxreg.fit(FRAME, Y, 0.1, groups=groups, penalty_factor=given, tol=TIGHT), expected
        )


def test_bounds_are_matched_by_name_and_met_exactly():
    lower = pd.Series(np.linspace(-0.3, 0.4, 8), NAMES)
    fit = jaxreg.fit(FRAME.assign(h=1.0), Y, 0.1, lower=lower[::-1], upper=0.45)
    assert_array_equal(fit.coef[[0, 1, 6, 7]], [0.45, *lower.iloc[[1, 6, 7]]])


def test_a_path_of_many_responses_as_a_frame():
    path = jaxreg.fit_path(
        FRAME, pd.DataFrame(RESPONSES, columns=list("uvw")), [0.5, 0.1], multi_task=True
    )
    assert_array_equal(path.to_frame().loc[NAMES, "1: 0.1, w"], path.coef[1, :, 2])
    assert_array_equal(path.n_nonzero, path.coef.any(axis=2).sum(axis=1))
    assert_allclose(path.predict(X, offset=Y), X @ path.coef + path.intercept[:, None] + Y[:, None])
    assert_same_fit(jaxreg.fit(X, RESPONSES, 0.1, multi_task=True, init=path[0]), path[1], 1e-3)


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        (changed(COUNTS, 3, -2), {"loss": "poisson"}, "poisson.* -2.0 in row 3"),
        (0 * COUNTS, {"loss": "poisson"}, "a count above 0"),
        (RESPONSES, {"loss": "poisson"}, "several responses need"),
        (CODES, {"loss": "logistic"}, "has 3: 0, 1, 2.*multinomial"),
        (changed(RESPONSES, (4, 1), np.nan), {}, "row 4, column 1"),
        (RESPONSES, {"offset": RESPONSES[:, :2]}, r"offset must have shape \(120, 3\)"),
        (changed(CODES, 5, None), MULTINOMIAL, "missing value in row 5"),
        (Y, MULTINOMIAL, "120 labels in 120 rows"),
        (0 * CODES, MULTINOMIAL, "only one class"),
        (2 * SHARES, MULTINOMIAL, "sum to 1"),
        (CODES, MULTINOMIAL | {"classes": [0, 1]}, "not among the classes 0, 1"),
        (CODES, MULTINOMIAL | {"classes": [0, 1, 1]}, "different labels"),
        (Y, {"classes": [0, 1]}, "only to loss='multinomial'"),
        (Y, {"groups": [0, 1]}, "groups must have one value per column"),
        (Y, {"groups": changed(GROUPS, 2, np.nan)}, "missing value in column 'c'"),
        (Y, {"groups": GROUPS, "penalty_factor": np.ones(8)}, "one value per group, 4, not 8"),
        (Y, {"groups": GROUPS, "penalty_factor": {0: 1, 1: 1}}, "lacks the groups 2, 3"),
        (Y, {"groups": GROUPS, "lower": 0}, "not supported together"),
        (Y, {"lower": 1, "upper": changed(np.ones(8), 1, 0)}, "upper is 0 in column 'b'"),
        (Y, {"lower": [0, 0]}, r"lower must be one number or of shape \(8,\)"),
        (Y, {"upper": np.nan}, "upper must be a number or inf"),
        (Y, {"lower": 1, "penalty_factor": changed(np.ones(8), 0, np.inf)}, "holds it at 0"),
    ],
)
def test_a_wrong_input_is_named(y, options, message):
    with pytest.raises(ValueError, match=message):
        jaxreg.fit(FRAME, y, 0.1, **options)


@pytest.mark.parametrize(
    "call",
    [
        lambda: jaxreg.cross_validate(X, Y, groups=GROUPS, folds="loo"),
        lambda: jaxreg.information_criteria(X, CODES, **MULTINOMIAL),
        lambda: jaxreg.normal_equation(X, Y, 0.1, lower=0),
        lambda: jaxreg.fit_constrained(X, Y, 9.0, lower=0.1),
        lambda: jaxreg.relax(jaxreg.fit(X, CODES, 0.02, **MULTINOMIAL), X, CODES),
    ],
)
def test_what_is_unsupported_says_so(call):
    with pytest.raises(ValueError, match="does not support"):
        call()
