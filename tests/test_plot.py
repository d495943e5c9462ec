"""What the plots draw. Results are built by hand where no solver is needed."""

import subprocess
import sys
from dataclasses import replace
from itertools import combinations

import jax.numpy as jnp
import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.contour import ContourSet
from matplotlib.figure import Figure
from matplotlib.text import Text
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize_scalar

import jaxreg
from jaxreg import plot

AWKWARD_NAMES = ("$a$ or $b$", "$\\frac{", "_hidden", "50% & #1", "C:\\$data")


def new_axes():
    figure = Figure()
    FigureCanvasAgg(figure)
    return figure.subplots()


def drawn(ax):
    ax.figure.canvas.draw()
    return ax


def make_path(coef, lams, names=None, failed=()):
    lams = np.array(lams, float)
    converged, zeros = ~np.isin(np.arange(len(lams)), failed), np.zeros_like(lams)
    fields = np.array(coef, float), zeros, lams, zeros, converged, zeros, zeros, zeros
    return jaxreg.Fit(*fields, jaxreg.Squared(), names, None)


def labelled(ax):
    """Each name, with the points of the line in its colour."""
    lines = {line.get_color(): line.get_xydata() for line in ax.lines}
    return {text.get_text(): lines[text.get_color()] for text in ax.texts}


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def artist(ax, label):
    (found,) = (child for child in ax.get_children() if str(child.get_label()).startswith(label))
    return found


def on_axes(ax, points):
    return ax.transAxes.inverted().transform(ax.transData.transform(points))


def assert_in_view(ax, points):
    assert (np.abs(on_axes(ax, points) - 0.5) < 0.5).all()


def assert_labels_are_readable(ax):
    boxes = [Text.get_window_extent(text) for text in drawn(ax).texts]
    assert all(ax.bbox.contains(*box.p0) and ax.bbox.contains(*box.p1) for box in boxes)
    assert not any(first.overlaps(second) for first, second in combinations(boxes, 2))


def test_a_path_is_sorted_and_its_largest_columns_are_named():
    fit = make_path([[1, -2, 0, 0], [2, -4, 0, 1], [0, 0, 0, 0]], [1, 0.1, 10], tuple("abcd"))
    ax = new_axes()
    assert plot.path(fit, ax, n_labels=2) is ax
    assert list(labelled(ax)) == ["b", "a"]
    assert_array_equal(labelled(ax)["b"], [[10, 0], [1, -2], [0.1, -4]])
    assert_array_equal(artist(ax, "1 more").get_segments(), [[[10, 0], [1, 0], [0.1, 1]]])
    assert [text.xy for text in ax.texts] == [(0.1, -4), (0.1, 2)]
    assert ax.get_xscale() == "log"
    assert ax.xaxis_inverted()


def test_scale_and_names_apply_to_jax_results():
    fit = make_path([[0, 0], [5, 1]], [2, 1])
    fit = replace(fit, coef=jnp.asarray(fit.coef), lam=jnp.asarray(fit.lam))
    ax = plot.path(fit, new_axes(), n_labels=1, names=["m", "km"], scale=pd.Series([1, 1000]))
    assert_array_equal(labelled(ax)["km"], [[2, 0], [1, 1000]])


def test_scale_is_matched_by_label():
    fit = make_path([[0, 0], [5, 1]], [2, 1], ("m", "km"))
    ax = plot.path(fit, new_axes(), n_labels=1, scale=pd.Series({"km": 1000, "m": 1}))
    assert_array_equal(labelled(ax)["km"], [[2, 0], [1, 1000]])


@pytest.mark.parametrize("lams", [[0.5, 0, 2], [1e3, 1e-12, 0], [0.3], [0], [1, 1]])
def test_every_lam_is_in_view(lams):
    ax = plot.path(
        make_path(np.outer(np.ones(len(lams)), [3, 2, -1]), lams), new_axes(), n_labels=2
    )
    assert_labels_are_readable(ax)
    assert list(labelled(ax)) == ["x0", "x1"]
    assert_array_equal(labelled(ax)["x0"][:, 0], sorted(lams, reverse=True))
    assert_in_view(ax, [[lam, value] for lam in lams for value in (3, -1)])
    assert ax.lines[-1].get_marker() == "."
    assert min(lams) > 0 or 0 in ax.get_xticks()


def test_a_dense_path_of_20000_columns_stays_readable():
    lams, sizes = np.geomspace(10, 0.1, 100), np.random.default_rng(0).uniform(-1, 1, 20_000)
    coef = sizes / (1 + lams[:, None])
    ax = plot.path(make_path(coef, lams), new_axes())
    ranked = np.argsort(-np.abs(sizes))
    assert list(labelled(ax)) == [f"x{j}" for j in ranked[:7]]
    assert_labels_are_readable(ax)
    assert len(artist(ax, "the next 300").get_segments()) == 300
    band = artist(ax, "range of the other 19,693").get_paths()[0].vertices[:, 1]
    assert (band.min(), band.max()) == (coef[:, ranked[307:]].min(), coef[:, ranked[307:]].max())


def test_an_empty_path_says_so():
    ax = drawn(plot.path(make_path(np.zeros((2, 3)), [2, 1]), new_axes()))
    assert [text.get_text() for text in ax.texts] == ["every coefficient is 0"]
    assert_in_view(ax, [[2, 0], [1, 0]])


def test_unconverged_rows_are_marked():
    fit = make_path([[1], [2], [np.nan], [np.nan]], [3, 2, 1, np.nan], failed=[1, 2, 3])
    ax = drawn(plot.path(fit, new_axes()))
    assert_array_equal(artist(ax, "not converged").get_xdata(), [2, 1])
    assert ax.texts[0].xy == (2, 2)


def test_long_names_keep_both_ends():
    names = [f"a very long\nquestion {'about this ' * 20}={answer}" for answer in ("yes", "no")]
    ax = plot.path(make_path([[0, 0], [1, 1]], [2, 1], tuple(names)), new_axes())
    assert list(labelled(ax)) == ["a very long q…bout this =yes", "a very long q…about this =no"]
    assert_labels_are_readable(ax)


@pytest.mark.parametrize("usetex", [False, True])
def test_names_are_never_formulas(usetex):
    fit = make_path(np.outer([0, 1], [5, 4, 3, 2, 1]), [2, 1], AWKWARD_NAMES, failed=[0])
    with matplotlib.rc_context({"text.usetex": usetex}):
        axes = (
            plot.path(fit, new_axes()),
            plot.cross_validation(make_scores(score_name=AWKWARD_NAMES[1]), new_axes()),
            plot.constraint(pd.DataFrame(X, columns=AWKWARD_NAMES[:2]), Y, 1, new_axes()),
        )
    assert tuple(labelled(axes[0])) == AWKWARD_NAMES
    assert axes[1].get_ylabel() == AWKWARD_NAMES[1]
    assert axes[2].get_ylabel() == f"coefficient of {AWKWARD_NAMES[1]}"
    for ax in axes:
        texts = *ax.texts, ax.xaxis.label, ax.yaxis.label, *ax.get_legend().get_texts()
        assert not any(text.get_usetex() or text.get_parse_math() for text in texts)
        if not usetex:  # the ticks would need LaTeX
            drawn(ax)


def make_scores(**changes):
    path = make_path([[1, 0], [1, 1], [0, 0], [1, 1]], [1, 0, 10, 0.1])
    result = jaxreg.CrossValidation(
        path=path,
        scores=None,
        mean=np.array([2.1, 3, 4, 2]),
        se=np.array([0.1, 0.4, 0.3, 0.2]),
        training=np.array([1.5, 0.5, 3.9, 1]),
        best=path[3],
        best_1se=path[0],
        l1_ratio=1.0,
        score_name="mean squared error",
    )
    return replace(result, **changes)


def test_cross_validation_shows_scores_error_bars_and_both_choices():
    ax = new_axes()
    assert drawn(plot.cross_validation(make_scores(), ax)) is ax
    curve, _, (bars,) = ax.containers[0]
    assert_array_equal(curve.get_xydata(), [[10, 4], [1, 2.1], [0.1, 2], [0, 3]])
    ends = np.array(bars.get_segments())
    assert_allclose(ends[..., 1], [[3.7, 4.3], [2, 2.2], [1.8, 2.2], [2.6, 3.4]])
    assert_array_equal(artist(ax, "training").get_ydata(), [3.9, 1.5, 1, 0.5])
    assert_array_equal(artist(ax, "lam_min = 0.1 (2 nonzero)").get_xdata(), 0.1)
    assert_array_equal(artist(ax, "lam_1se = 1 (1 nonzero)").get_xdata(), 1)
    assert_in_view(ax, [*ends.reshape(-1, 2), [0, 0.5]])
    assert len(legend(ax)) == 4
    assert ax.get_legend().get_window_extent().y0 > ax.transData.transform([10, 4.3])[1]


def test_two_results_can_share_axes():
    ax = plot.cross_validation(make_scores(), new_axes())
    drawn(plot.cross_validation(make_scores(mean=np.array([21, 30, 40, 20])), ax))
    assert_in_view(ax, [[0, 0.5], [10, 40]])


def test_a_lam_without_a_score_is_marked():
    scores = make_scores(mean=np.array([2.1, np.nan, 4, 2]), se=np.array([0.1, np.nan, 0.3, 0.2]))
    ax = drawn(plot.cross_validation(scores, new_axes()))
    assert_array_equal(artist(ax, "not converged").get_xdata(), [0])


def test_nothing_is_chosen_if_every_lam_failed():
    missing, fit = np.full(4, np.nan), make_path([[np.nan, np.nan]], [np.nan])[0]
    scores = make_scores(mean=missing, se=missing, best=fit, best_1se=fit)
    ax = drawn(plot.cross_validation(scores, new_axes()))
    assert legend(ax) == ["held out ± 1 se", "training", "not converged"]


def test_an_exploding_error_does_not_hide_the_minimum():
    scores = make_scores(mean=np.array([2.1, 1e4, 4, 2]), training=np.array([1.5, 1e-28, 3.9, 1]))
    ax = drawn(plot.cross_validation(scores, new_axes()))
    assert_in_view(ax, [[0, 1e4], [0.1, 1]])
    assert np.diff(on_axes(ax, [[1, 2], [1, 4]])[:, 1]) > 0.03  # 0.0002 on a linear axis


rng = np.random.default_rng(0)
X = rng.standard_normal((40, 2)) @ [[1, 0.5], [0, 1]]
Y = X @ [2, 0.4] + rng.standard_normal(40) + 5
WEIGHTS, OFFSET = rng.random(40) ** 2, rng.standard_normal(40)


def test_constraint_region_matches_penalty_factor_by_label():
    frame, factors = pd.DataFrame(X, columns=["a", "b"]), pd.Series({"b": 0.5, "a": 2.0})
    ax = plot.constraint(frame, Y, 1, new_axes(), penalty_factor=factors)
    assert_allclose(ax.patches[0].get_xy().max(axis=0), [0.5, 2])


def touching_contour(ax):
    (found,) = (c for c in ax.collections if isinstance(c, ContourSet) and len(c.levels) == 1)
    points = np.concatenate(found.allsegs[0])
    return points[(np.abs(on_axes(ax, points) - 0.5) < 0.5).all(axis=1)]


def profiled_loss(coef, X, y, loss="squared", sample_weight=None, offset=0, **_):
    def at(intercept):
        eta = X @ coef + offset + intercept
        rows = (eta - y) ** 2 / 2 if loss == "squared" else np.logaddexp(0, eta) - y * eta
        return np.average(rows, weights=sample_weight)

    return minimize_scalar(at).fun


@pytest.mark.parametrize(
    ("X", "y", "radius", "options"),
    [
        (X, Y, 1, {}),
        (X, Y, 1e-3, {}),
        (X, Y, 1, {"norm": "l2"}),
        (X @ [[1, 1], [0, 1e-3]], Y, 2, {"norm": "l2"}),
        (X * [100, 0.01] + [1e4, 0], Y, 1, {"standardize": True, "sample_weight": WEIGHTS}),
        (X, Y > 6, 1, {"loss": "logistic", "offset": OFFSET, "penalty_factor": [2.0, 0.5]}),
        (X, Y > 6, 1, {"loss": "logistic", "penalty_factor": [1.0, 0.0]}),
        (X, X.sum(axis=1) > 1, 30, {"loss": "logistic", "penalty_factor": [1.0, 1.0]}),
    ],
    ids=["l1", "tiny", "l2", "collinear", "standardized", "logistic", "strip", "separable"],
)
def test_a_contour_touches_the_real_constraint_at_the_solution(X, y, radius, options):
    ax = drawn(plot.constraint(X, y, radius, new_axes(), **options))
    solution = jaxreg.fit_constrained(X, y, radius, **options).coef
    assert_array_equal(artist(ax, "solution").get_xydata(), [solution])
    assert_in_view(ax, [solution])

    def norm(coef):
        if options.get("standardize"):
            coef = coef * np.sqrt(np.diag(np.cov(X.T, aweights=WEIGHTS, ddof=0)))
        order = int(options.get("norm", "l1")[1])
        return (np.abs(coef) ** order @ options.get("penalty_factor", [1, 1])) ** (1 / order)

    assert_allclose(norm(ax.patches[0].get_xy()), radius)
    contour = touching_contour(ax)
    assert_allclose(norm(contour).min(), radius, rtol=1e-4)
    assert np.hypot(*(on_axes(ax, contour) - on_axes(ax, solution)).T).min() < 1e-4
    losses = [profiled_loss(coef, X, y, **options) for coef in contour[:: len(contour) // 10]]
    assert_allclose(losses, profiled_loss(solution, X, y, **options), rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("radius", [5, np.inf])
def test_a_slack_constraint_holds_the_optimum(radius):
    ax = drawn(plot.constraint(X, Y, radius, new_axes(), names=["a", "b"]))
    (solution,) = artist(ax, "solution").get_xydata()
    assert_allclose(solution, np.linalg.lstsq(X - X.mean(axis=0), Y)[0], rtol=1e-4)
    assert ax.patches[0].get_path().contains_point(solution)
    assert legend(ax)[-1].endswith("slack constraint")
    assert ax.get_xlabel() == "coefficient of a"


def test_a_radius_of_zero_shows_the_origin_and_the_optimum():
    ax = drawn(plot.constraint(X, Y, 0, new_axes()))
    assert_array_equal(ax.patches[0].get_xy(), 0)
    assert_in_view(ax, [[0, 0], *artist(ax, "unconstrained").get_xydata()])


PATH = make_path([[0, 0], [1, 2]], [2, 1])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: plot.path(PATH[0]), ValueError, "but is one fit"),
        (lambda: plot.path(make_scores()), TypeError, r"cross_validate\(...\).path"),
        (lambda: plot.path(PATH, names=["a"]), ValueError, "one name per column"),
        (lambda: plot.path(PATH, scale=[1]), ValueError, "scale must be 2"),
        (lambda: plot.path(PATH, n_labels=-1), ValueError, "n_labels"),
        (lambda: plot.path(PATH, Figure()), TypeError, "ax must be"),
        (lambda: plot.path(make_path([[1]], [np.nan])), ValueError, "no valid λ"),
        (lambda: plot.cross_validation(PATH), TypeError, "from cross_validate"),
        (lambda: plot.constraint(np.eye(3), [1, 2, 3], 1), ValueError, "two columns.*has 3"),
        (lambda: plot.constraint(X, Y, -1), ValueError, "radius"),
    ],
)
def test_wrong_input_is_explained_and_opens_no_figure(call, error, message):
    before = pyplot.get_fignums()
    with pytest.raises(error, match=message):
        call()
    assert pyplot.get_fignums() == before


def test_without_axes_a_figure_is_made():
    matplotlib.use("agg")
    first, second = plot.path(PATH), plot.path(PATH)
    assert first.figure is not second.figure
    pyplot.close("all")


def test_matplotlib_is_optional():
    code = "import sys; sys.modules['matplotlib'] = None; import jaxreg; import jaxreg.plot"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "pip install matplotlib" in result.stderr
