"""Score functions: their direction, and folds that lack a class."""

import jax
import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import metrics
from sklearn.model_selection import KFold

import jaxreg
import jaxreg.plot
from tests.support import TALL, WIDE, sample

IDS = np.arange(TALL[0]) * 7 % 5


def negated_mse(y, prediction):
    return -((y - prediction) ** 2).mean()


def correlation(y, prediction):
    return np.corrcoef(y, prediction + 1e-9 * np.arange(len(y)))[0, 1]


def accuracy(y, prediction):
    return np.mean(y == (prediction > 0.5))


def absolute_bias(y, prediction):
    return abs(np.mean(y - prediction))


def twice_log_loss(y, prediction):
    return 2 * metrics.log_loss(y, prediction)


def sample_with_one_class_fold():
    """Fold 2 holds out only negatives."""
    X, y = sample(loss="logistic")
    return X, y, np.where((IDS == 2) & (y == 1), 3, IDS)


@pytest.mark.parametrize(
    ("loss", "score", "sign"),
    [
        ("squared", metrics.r2_score, -1),
        ("squared", negated_mse, -1),
        ("squared", correlation, -1),
        ("squared", absolute_bias, 1),
        ("logistic", metrics.roc_auc_score, -1),
        ("logistic", metrics.average_precision_score, -1),
        ("logistic", accuracy, -1),
        ("logistic", metrics.log_loss, 1),
        pytest.param("poisson", metrics.mean_poisson_deviance, 1, marks=pytest.mark.costly),
        pytest.param("multinomial", metrics.roc_auc_score, -1, marks=pytest.mark.costly),
    ],
)
def test_direction_is_detected(loss, score, sign):
    X, y = sample(loss=loss)
    y = y.argmax(axis=1) if loss == "multinomial" else y
    result = jaxreg.cross_validate(X, y, folds=2, loss=loss, score=score)
    cost = sign * result.mean
    assert result.lam_min == result.lams[cost.argmin()]
    assert result.lam_1se == result.lams[cost <= cost.min() + result.se[cost.argmin()]].max()


def test_negated_loss_selects_and_plots_like_the_loss():
    X, y = sample()
    y, options = y + 10 * X[:, 0], {"folds": IDS, "l1_ratio": [0, 1, 0.5]}
    expected = jaxreg.cross_validate(X, y, **options)
    result = jaxreg.cross_validate(X, y, score=negated_mse, **options)
    assert_allclose(result.mean, -expected.mean)
    for name in "lam_min", "lam_1se", "l1_ratio":
        assert getattr(result, name) == getattr(expected, name)
    assert jaxreg.plot.cross_validation(result, Figure().subplots()).get_yscale() == "symlog"

    def inverse_mse(y, prediction):
        return -1 / negated_mse(y, prediction)

    result = jaxreg.cross_validate(X, y, folds=IDS, score=inverse_mse)
    assert jaxreg.plot.cross_validation(result, Figure().subplots()).get_yscale() == "linear"


def test_leave_one_out_warning_follows_the_direction():
    X, y = sample(WIDE, seed=1)
    expected = jaxreg.cross_validate(X, y, folds="loo")
    assert np.isnan(expected.mean).any()
    result = jaxreg.cross_validate(X, y, folds="loo", score=negated_mse)
    assert result.lam_min == expected.lam_min
    with pytest.warns(jaxreg.ConvergenceWarning, match="use k folds"):
        jaxreg.cross_validate(X, X[:, :12].sum(axis=1), folds="loo", score=metrics.r2_score)


@pytest.mark.costly
def test_direction_is_detected_for_traced_y(x64):
    X, y = sample()

    def select_lam(y, score):
        return jaxreg.cross_validate(X, y, [1, 0.01, 0], folds=2, score=score).lam_min

    assert jax.jit(select_lam, static_argnums=1)(y, negated_mse) == select_lam(y, "deviance") < 1


def test_undetectable_direction_is_minimised_with_a_warning():
    X, y = sample()

    def score(y, prediction):
        return np.nan if len(y) == len(X) else -negated_mse(y, prediction)

    with pytest.warns(jaxreg.ConvergenceWarning, match="direction .* could not be detected"):
        result = jaxreg.cross_validate(X, y, folds=IDS, score=score)
    assert result.lam_min == jaxreg.cross_validate(X, y, folds=IDS).lam_min


def test_log_loss_scores_a_fold_with_one_class():
    X, y, ids = sample_with_one_class_fold()
    expected = jaxreg.cross_validate(X, y, folds=ids, loss="logistic")
    result = jaxreg.cross_validate(X, y, folds=ids, loss="logistic", score=metrics.log_loss)
    assert_allclose(2 * result.scores, expected.scores)


@pytest.mark.parametrize(
    ("score", "equivalent"),
    [("auc", "auc"), (metrics.roc_auc_score, "auc"), (twice_log_loss, "deviance")],
)
def test_one_class_folds_are_named_and_left_out(score, equivalent):
    X, y, ids = sample_with_one_class_fold()
    pairs = [(np.flatnonzero(ids != k), np.flatnonzero(ids == k)) for k in (0, 1, 3, 4)]
    expected = jaxreg.cross_validate(X, y, folds=pairs, loss="logistic", score=equivalent)
    with pytest.warns(jaxreg.ConvergenceWarning, match="5 folds, those at index 2 lack a class"):
        result = jaxreg.cross_validate(X, y, folds=ids, loss="logistic", score=score)
    assert np.isnan(result.scores[2]).all()
    assert_allclose([result.mean, result.se], [expected.mean, expected.se])


def test_no_fold_with_both_classes_is_an_error():
    X, y = sample(loss="logistic")
    with pytest.raises(ValueError, match="no fold has them"):
        jaxreg.cross_validate(X, y, folds=y, loss="logistic", score="auc")


@pytest.mark.parametrize("score", ["auc", metrics.average_precision_score])
def test_fold_count_is_lowered_until_each_holds_out_both_classes(score):
    X, y = (values[:55] for values in sample())
    y, options = y >= np.sort(y)[-8], {"loss": "logistic", "score": score}
    result = jaxreg.cross_validate(X, y, folds=10, **options)
    assert len(result.scores) == 8
    assert np.isfinite(result.scores).all()
    assert_array_equal(result.scores, jaxreg.cross_validate(X, y, folds=8, **options).scores)


def test_exhausted_generator_is_named():
    X, y = sample()
    pairs = KFold(5).split(X)
    jaxreg.cross_validate(X, y, folds=pairs)
    with pytest.raises(ValueError, match=r"generator.* exhausted"):
        jaxreg.cross_validate(X, y, folds=pairs)
