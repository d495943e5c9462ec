import signal
import threading
from contextlib import nullcontext

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import metrics
from sklearn.linear_model import LassoCV
from sklearn.model_selection import GroupKFold, KFold, PredefinedSplit, TimeSeriesSplit

import jaxreg
from tests.support import LOSSES, TALL, TIGHT, WIDE, difference, every_option, sample

IDS = np.arange(TALL[0]) * 7 % 5
LAMS = np.geomspace(0.5, 0.005, 100)


def deviance(loss):
    return metrics.mean_squared_error if loss == "squared" else twice_log_loss


def twice_log_loss(y, prediction, sample_weight):
    prediction = np.clip(prediction, 1e-5, 1 - 1e-5)
    return 2 * metrics.log_loss(y, prediction, sample_weight=sample_weight, labels=[0, 1])


def loop(X, y, lams, pairs, score, sample_weight=None, offset=None, **options):
    """Scores from separate fits that give the held-out rows no weight, at every tenth λ."""
    weights = np.ones(len(y)) if sample_weight is None else sample_weight

    def of_fold(train, test):
        kept = weights * np.isin(np.arange(len(y)), train)
        path = jaxreg.fit_path(X, y, lams, sample_weight=kept, offset=offset, **options)
        predictions = path.predict(X, offset)[::10, test]
        return [score(y[test], row, sample_weight=weights[test]) for row in predictions]

    return np.array([of_fold(*pair) for pair in pairs])


def test_it_agrees_with_lasso_cv():
    X, y = sample()
    peer = LassoCV(alphas=LAMS, cv=KFold(5), tol=1e-13).fit(X, y)
    result = jaxreg.cross_validate(X, y, LAMS, folds=KFold(5))
    assert_allclose(result.scores, peer.mse_path_.T, rtol=1e-8)
    assert result.lam_min == peer.alpha_
    assert_allclose(result.best.coef, peer.coef_, atol=1e-8)


@pytest.mark.parametrize("shape", [TALL, WIDE], ids=["tall", "wide"])
@pytest.mark.parametrize("loss", LOSSES)
def test_every_option_and_an_outlier_give_a_loop_of_separate_fits(loss, shape):
    X, y = sample(shape, loss)
    X[0, 2], X[:, 5] = 1e9, np.arange(len(y)) == 0
    ids, options = IDS[: len(y)], every_option(shape)
    options["sample_weight"][0] = 5
    options |= {"loss": loss, "l1_ratio": 0.8, "standardize": True, "tol": TIGHT}
    result = jaxreg.cross_validate(X, y, LAMS, folds=ids, **options)
    expected = loop(X, y, LAMS, PredefinedSplit(ids).split(), deviance(loss), **options)
    assert_allclose(result.scores[:, ::10], expected, rtol=1e-5)

    weights = np.bincount(ids, options["sample_weight"])
    mean = np.average(expected, axis=0, weights=weights)
    assert_allclose(result.mean[::10], mean, rtol=1e-5)
    spread = np.average((expected - mean) ** 2, axis=0, weights=weights)
    assert_allclose(result.se[::10], np.sqrt(spread / 4), rtol=1e-4)
    everything = [[np.arange(len(y))] * 2]
    assert_allclose(
        result.training[::10], loop(X, y, LAMS, everything, deviance(loss), **options)[0], rtol=1e-5
    )


@pytest.mark.parametrize("options", [{"l1_ratio": 0}, {"fit_intercept": False}], ids=str)
def test_shared_moments_serve_ridge_and_no_intercept(options):
    X, y = sample()
    result = jaxreg.cross_validate(X, y, folds=IDS, **options)
    assert_allclose(result.lams, jaxreg.fit_path(X, y, **options).lam)
    expected = loop(X, y, result.lams, PredefinedSplit(IDS).split(), deviance("squared"), **options)
    assert_allclose(result.scores[:, ::10], expected)


def test_the_choices_follow_the_curve_in_any_order_of_lams():
    X, y = sample()
    lams = np.random.default_rng(0).permutation(LAMS)
    result = jaxreg.cross_validate(X, y, lams, folds=IDS)
    best = result.mean.argmin()
    assert result.lam_min == lams[best]
    assert result.lam_1se == lams[result.mean <= result.mean[best] + result.se[best]].max()
    assert result.lam_1se > result.lam_min
    assert_array_equal(result.best.coef, result.path.coef[best])
    assert "lam_1se" in result.summary(3)


def misclassification(y, prediction, sample_weight):
    return np.average(y != (prediction > 0.5), weights=sample_weight)


@pytest.mark.parametrize(
    ("score", "expected"),
    [
        ("absolute", metrics.mean_absolute_error),
        ("misclassification", misclassification),
        ("auc", metrics.roc_auc_score),
        (metrics.brier_score_loss, metrics.brier_score_loss),
    ],
)
@pytest.mark.filterwarnings("ignore:The score .* was still improving")
def test_each_score(score, expected):
    X, y = sample(loss="logistic")
    ids, options = np.arange(len(y)) % 7, {"loss": "logistic", "sample_weight": IDS}
    result = jaxreg.cross_validate(X.round(), y, LAMS, folds=ids, score=score, **options)
    scores = loop(X.round(), y, LAMS, PredefinedSplit(ids).split(), expected, **options)
    assert_allclose(result.scores[:, ::10], scores, rtol=1e-5)
    best = result.mean.max() if score == "auc" else result.mean.min()
    assert result.lam_min == LAMS[result.mean == best].max()


def test_splitters_pairs_and_text_ids():
    X, y = sample()
    pairs = list(TimeSeriesSplit(4).split(X))
    result = jaxreg.cross_validate(X, y, LAMS, folds=TimeSeriesSplit(4))
    assert_allclose(result.scores[:, ::10], loop(X, y, LAMS, pairs, deviance("squared")))

    grouped = jaxreg.cross_validate(X, y, LAMS, folds=GroupKFold(5).split(X, y, IDS))
    named = jaxreg.cross_validate(X, y, LAMS, folds=pd.Series(list("abcde"))[IDS])
    assert_allclose(grouped.mean, named.mean)


def test_folds_are_seeded_shuffled_and_blind_to_weightless_rows():
    X, y = sample()
    X, y = X[y.argsort()], np.sort(y)
    first, again, other = (jaxreg.cross_validate(X, y, folds=5, seed=seed) for seed in (0, 0, 1))
    assert_array_equal(first.scores, again.scores)
    assert not np.allclose(first.scores, other.scores)
    assert first.mean.min() < 1.1  # blocks of sorted rows would score about 2

    X, y = np.insert(X, [3, 50], 1e12, axis=0), np.insert(y, [3, 50], 1e12)
    padded = jaxreg.cross_validate(X, y, folds=5, sample_weight=y < 1e12)
    assert_allclose(padded.scores, first.scores)


@pytest.mark.parametrize("positives", [1, 2, 5])
@pytest.mark.parametrize("score", ["deviance", "auc"])
@pytest.mark.filterwarnings("ignore:The score .* was still improving")
def test_a_rare_class_is_spread_over_the_folds(positives, score):
    X, _ = sample()
    y = np.where(np.arange(len(X)) < positives, "yes", "no")
    expected_warning = pytest.warns(jaxreg.ConvergenceWarning, match="lack a class")
    with expected_warning if (positives, score) == (1, "auc") else nullcontext():
        result = jaxreg.cross_validate(X, y, LAMS, folds=5, loss="logistic", score=score)
    assert np.isfinite(result.mean).all()
    assert result.best.classes == ("no", "yes")
    assert np.isfinite(result.scores[:, 0]).sum() == (positives if score == "auc" else 5)


def test_a_lam_that_fails_in_one_fold_is_reported_and_never_chosen():
    X, _ = sample()
    y = X[:, 0] > np.median(X[:, 0])
    y[X[:, 0].argmax()] = False  # without this row the classes separate
    with pytest.warns(jaxreg.ConvergenceWarning, match="in some fold.* lam = 0:") as caught:
        result = jaxreg.cross_validate(X, y, [*LAMS[1:], 0], folds=IDS, loss="logistic")
    assert caught[0].filename == __file__
    assert result.path.converged.all()
    assert np.isnan(result.scores).sum() == np.isnan(result.mean).sum() == 1
    assert result.lam_min > 0


def test_several_l1_ratios():
    X, y = sample()
    result = jaxreg.cross_validate(X, y, folds=IDS, l1_ratio=[0, 1, 0.5])
    alone = [jaxreg.cross_validate(X, y, folds=IDS, l1_ratio=ratio) for ratio in (0, 1, 0.5)]
    assert_allclose([c.mean for c in result.candidates], [c.mean for c in alone])
    winner = min(alone, key=lambda candidate: candidate.mean.min())
    assert (result.l1_ratio, result.lam_min) == (winner.l1_ratio, winner.lam_min)


def test_float32_on_the_device_with_a_large_mean():
    X, y = sample()
    X = (X + 1e4).astype(np.float32)
    result = jaxreg.cross_validate(jax.numpy.asarray(X), y, LAMS, folds=IDS)
    assert all(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(result))
    assert result.mean.dtype == np.float32
    expected = jaxreg.cross_validate(X.astype(float), y, LAMS, folds=IDS)
    assert_allclose(result.mean, expected.mean, rtol=1e-3)


def test_the_mean_score_is_jitted_and_differentiated(x64):
    X, y = sample()
    point = {"lams": np.array([0.2, 0.05]), "sample_weight": IDS + 1.0, "y": y}

    def mean(inputs):
        return jaxreg.cross_validate(X, folds=IDS, standardize=True, **inputs).mean.sum()

    value, gradient = jax.jit(jax.value_and_grad(mean))(point)
    assert_allclose(value, mean(point))
    for name, start in point.items():
        change = np.cos(np.arange(len(start)))
        expected = difference(lambda v, name=name: mean(point | {name: v}), start, change, 1e-5)
        assert_allclose(gradient[name] @ change, expected, rtol=1e-5)


def test_progress_counts_every_fit(capsys):
    X, y = sample()
    jaxreg.fit_path(X, y, progress=True)
    assert "100/100" in capsys.readouterr().err
    jaxreg.cross_validate(X, y, folds=IDS, progress=True)
    assert "600/600" in capsys.readouterr().err
    jaxreg.cross_validate(X, y, folds=IDS)
    assert not capsys.readouterr().err


def test_ctrl_c_abandons_the_remaining_folds(request):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # background jobs ignore it
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    X, y = sample()
    calls, first = [], threading.Lock()

    def score(*_):
        is_in_fold = threading.current_thread() is not threading.main_thread()
        if is_in_fold and first.acquire(blocking=False):
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        calls.append(None)
        return 0.0

    with pytest.raises(KeyboardInterrupt):
        jaxreg.cross_validate(X, y, LAMS, folds=120, score=score)
    assert len(calls) < 60 * len(LAMS)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"folds": 1}, "folds must be from 2 to the 120 rows"),
        ({"folds": 121}, "folds must be from 2 to the 120 rows"),
        ({"folds": "ten"}, "folds must be a count"),
        ({"folds": IDS[1:]}, "folds must have one value per row"),
        ({"folds": 0 * IDS}, "at least two different ids"),
        ({"folds": np.where(IDS == 2, np.nan, IDS)}, "missing value in row 1"),
        ({"folds": [([], [1, 2])]}, "one to train on"),
        ({"score": "mse"}, "score must be one of"),
        ({"score": "auc"}, "needs loss='logistic'"),
        ({"l1_ratio": [0.5, 2]}, "l1_ratio must be between 0 and 1"),
        ({"X": np.where(IDS[:, None] == 2, np.nan, sample()[0])}, "row 1, column 0"),
    ],
)
def test_a_wrong_argument_is_named(options, message):
    X, y = sample()
    with pytest.raises(ValueError, match=message):
        jaxreg.cross_validate(**{"X": X, "y": y, "folds": IDS} | options)
