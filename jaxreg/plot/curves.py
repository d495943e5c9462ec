"""The plots against λ."""

from collections.abc import Iterable
from typing import Any, cast

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.collections import LineCollection
from matplotlib.legend import Legend
from matplotlib.lines import Line2D
from matplotlib.text import Text
from matplotlib.ticker import NullLocator

from jaxreg import CrossValidation, Fit
from jaxreg.edge.alignment import align_columns
from jaxreg.edge.options import Data
from jaxreg.plot.canvas import PLAIN, add_legend, axes_or_new, read_names, shortened

# More grey lines than this merge into a blot, and make vector files huge.
MAX_LINES = 300
# Up to this many λ values, dots show which points were fitted.
MAX_DOTTED = 12
# Scores that vary by more than this factor would hide their minimum on a linear axis.
MAX_LINEAR_RANGE = 10
GREY = "0.65"


def path(
    fit: Fit,
    ax: Axes | None = None,
    *,
    n_labels: int = 7,
    names: Iterable[object] | None = None,
    scale: Data = None,
    output: object = None,
) -> Axes:
    """Draw each coefficient against λ, and name the `n_labels` that are largest on average.

    `names` replaces the column names. `scale` multiplies each column's coefficient: pass the
    standard deviations to compare columns that have different units. With several responses or
    classes, `output` picks one: a class's label, or a response's position.
    """
    coef = _read_coef(fit, scale)
    names = read_names(fit.feature_names if names is None else names, fit.n_features)
    if output is not None:
        coef = coef[..., _find_output(fit, output)]
    elif fit.output_names:
        names = [f"{name} ({each})" for name in names for each in fit.output_names]
        coef = coef.reshape(len(coef), -1)
    if not isinstance(n_labels, int | np.integer) or n_labels < 0:
        raise ValueError(f"n_labels must be an integer, at least 0, not {n_labels!r}.")
    lams, coef, converged = _by_falling_lam(fit.lam, coef, fit.converged)
    size = np.nansum(np.abs(coef), axis=0)
    ranked = np.argsort(-size, kind="stable")[: np.count_nonzero(size)]
    leading, others = ranked[:n_labels], ranked[n_labels:]

    ax = axes_or_new(ax)
    _set_lam_axis(ax, lams)
    ax.set_ylabel("coefficient" if scale is None else "scaled coefficient", **PLAIN)
    ax.hlines(0, lams[-1], lams[0], color=GREY, linewidth=0.8, zorder=1)
    keys = _draw_others(ax, lams, coef[:, others]) + _mark_failures(ax, lams[~converged])
    marker = "." if len(lams) <= MAX_DOTTED else ""
    lines = [ax.plot(lams, coef[:, j], marker=marker, zorder=3)[0] for j in leading]
    if lines:
        _label_ends(ax, lines, [shortened(names[j]) for j in leading])
    if not len(ranked) and np.isfinite(coef).any():
        ax.text(0.5, 0.6, "every coefficient is 0", ha="center", transform=ax.transAxes, **PLAIN)
    add_legend(ax, keys, "upper left")
    return ax


def cross_validation(result: CrossValidation, ax: Axes | None = None) -> Axes:
    """Draw the held-out score ± one standard error, the training score and both chosen λ values."""
    if not isinstance(result, CrossValidation):
        raise TypeError(f"result must come from cross_validate, but is a {type(result).__name__}.")
    lams, mean, se, training = _by_falling_lam(result.lams, result.mean, result.se, result.training)
    scored = np.isfinite(mean)
    mean, se = (np.where(scored & np.isfinite(values), values, np.nan) for values in (mean, se))

    ax = axes_or_new(ax)
    _set_lam_axis(ax, lams)
    ax.set_ylabel(result.score_name, **PLAIN)
    marker = "." if len(lams) <= MAX_DOTTED else ""
    keys: list[Any] = [
        ax.errorbar(lams, mean, se, fmt=".-", color="C0", elinewidth=0.6, label="held out ± 1 se"),
        *ax.plot(lams, training, marker=marker, color="C1", zorder=3, label="training"),
    ]
    for name, lam, best, dashes in (
        ("lam_min", float(result.lam_min), result.best, "--"),
        ("lam_1se", float(result.lam_1se), result.best_1se, ":"),
    ):
        if np.isfinite(lam):  # nothing is chosen if every λ failed
            label = f"{name} = {lam:.3g} ({int(best.n_nonzero):,} nonzero)"
            keys.append(ax.axvline(lam, color="0.4", linestyle=dashes, linewidth=1.2, label=label))
    lowest, highest = np.fmin.reduce(mean), np.fmax.reduce(mean)
    if (mean[lams == float(result.lam_min)] == highest).any():  # a higher score is better
        if highest and -lowest > MAX_LINEAR_RANGE * abs(highest):
            ax.set_yscale("symlog", linthresh=abs(highest))
    elif 0 < MAX_LINEAR_RANGE * lowest < highest:
        ax.set_yscale("log")
        # An interpolating fit's training error is rounding, many decades down.
        floor = np.nanmin(training, initial=lowest).clip(lowest / MAX_LINEAR_RANGE)
        ax.set_ylim(floor / 1.5, 1.5 * ax.dataLim.y1, auto=None)
    add_legend(ax, keys + _mark_failures(ax, lams[~scored]), "upper center")
    # The curves can be anywhere, so the legend gets a strip of its own above them.
    height = cast(Legend, ax.get_legend()).get_window_extent().height / ax.bbox.height
    ax.set_ylim(_extended(ax.yaxis, ax.get_ylim(), max(0.98 - height, 0.5)), auto=None)
    return ax


def _read_coef(fit: Fit, scale: Data) -> np.ndarray:
    if not isinstance(fit, Fit):
        raise TypeError(
            f"fit must be a path, from fit_path or cross_validate(...).path, "
            f"not a {type(fit).__name__}."
        )
    coef = np.asarray(fit.coef, float)
    if np.ndim(fit.lam) != 1:
        found = "one fit" if np.ndim(fit.lam) == 0 else "a batch of paths"
        raise ValueError(f"fit must be one path, as fit_path returns, but is {found}.")
    if scale is None:
        return coef
    values = np.asarray(scale, float).ravel()
    if len(values) != coef.shape[1] or not np.isfinite(values).all():
        raise ValueError(f"scale must be {coef.shape[1]} finite numbers, one per column.")
    values = align_columns("scale", values, scale, fit.feature_names)
    return coef * (values[:, None] if fit.output_names else values)


def _find_output(fit: Fit, output: object) -> int:
    known = list(fit.classes or range(fit.coef.shape[-1])) if fit.output_names else []
    if output not in known:
        raise ValueError(f"output must be None or one of {known}, not {output!r}.")
    return known.index(output)


def _by_falling_lam(lams: Data, *columns: Data) -> list[np.ndarray]:
    """Sort the rows, without those whose λ has no place on an axis."""
    lams = np.asarray(lams, float)
    rows = np.argsort(-lams, kind="stable")
    rows = rows[np.isfinite(lams[rows]) & (lams[rows] >= 0)]
    if not len(rows):
        raise ValueError("The path has no valid λ to draw. See its status.")
    return [np.asarray(column)[rows] for column in (lams, *columns)]


def _set_lam_axis(ax: Axes, lams: np.ndarray) -> None:
    """A log axis that falls to the right, as a path is solved, with a place for λ = 0."""
    if lams[0] == lams[-1]:
        ax.set_xticks([lams[0]], [f"{lams[0]:.4g}"])
        ax.set_xlim(lams[0] + (lams[0] or 1), lams[0] - (lams[0] or 1))
    elif lams[-1] > 0:
        ax.set_xscale("log")
        margin = (lams[0] / lams[-1]) ** 0.03
        ax.set_xlim(lams[0] * margin, lams[-1] / margin)
    else:
        top, bottom = np.log10(lams[0]), np.floor(np.log10(lams[lams > 0][-1]))
        stride = np.ceil((top - bottom + 1) / 7)  # decades between ticks
        ax.set_xscale("symlog", linthresh=10**bottom, linscale=stride)
        ax.set_xticks([0, *10 ** np.arange(bottom, top + 0.2 * stride, stride)])
        ax.xaxis.set_minor_locator(NullLocator())
        ax.set_xlim(10 ** (top + 0.2 * stride), -0.2 * 10**bottom)
    ax.set_xlabel("λ", **PLAIN)


def _draw_others(ax: Axes, lams: np.ndarray, coef: np.ndarray) -> list[Any]:
    """Grey lines for the first columns, and one band that holds the rest."""
    drawn, rest = coef[:, :MAX_LINES], coef[:, MAX_LINES:]
    if not coef.size:
        return []
    label = f"{coef.shape[1]:,} more"
    if lams[0] == lams[-1]:  # lines and bands would have no width
        return ax.plot(np.full(coef.size, lams[0]), coef.ravel(), ".", color=GREY, label=label)
    segments = [np.column_stack([lams, column]) for column in drawn.T]
    lines = LineCollection(segments, colors=GREY, linewidths=0.6, label=label, zorder=2)
    ax.add_collection(lines)
    ax.autoscale_view(scalex=False)
    if not rest.size:
        return [lines]
    lines.set_label(f"the next {MAX_LINES}")
    label = f"range of the other {rest.shape[1]:,}"
    low, high = rest.min(axis=1), rest.max(axis=1)
    return [lines, ax.fill_between(lams, low, high, color="0.88", label=label, zorder=0.9)]


def _mark_failures(ax: Axes, lams: np.ndarray) -> list[Any]:
    if not len(lams):
        return []
    height, on_axis = np.full(len(lams), 0.02), ax.get_xaxis_transform()
    return ax.plot(lams, height, "x", color="red", transform=on_axis, label="not converged")


def _label_ends(ax: Axes, lines: list[Line2D], names: list[str]) -> None:
    """Name each line at its end. The names go inside the axes, where no layout can cut them off."""
    points = (np.asarray(line.get_xydata()) for line in lines)
    ends = np.array([xy[np.isfinite(xy[:, 1])][-1] for xy in points])
    labels = [
        ax.annotate(
            name,
            tuple(end),
            (0, 0),
            textcoords="axes fraction",
            color=line.get_color(),
            fontsize="small",
            va="center",
            arrowprops={
                "arrowstyle": "-",
                "color": line.get_color(),
                "ls": ":",
                "relpos": (0, 0.5),
            },
            **PLAIN,
        )
        for name, end, line in zip(names, ends, lines, strict=True)
    ]
    # An annotation's own extent would include its leader.
    sizes = np.array([Text.get_window_extent(label).size for label in labels]) / ax.bbox.size
    width, height = sizes.max(axis=0)
    start = max(0.98 - width, 0.4)
    ax.set_xlim(_extended(ax.xaxis, ax.get_xlim(), start - 0.03))
    ax.get_ylim()  # applies the pending autoscale, which `transData` does not
    wanted = (ax.transData + ax.transAxes.inverted()).transform(ends)[:, 1]
    for label, y in zip(labels, _spread(wanted, 1.25 * height), strict=True):
        label.set_position((start, y))


def _extended(axis: Axis, limits: tuple[float, float], share: float) -> tuple[float, float]:
    """New limits, of which the old ones take up the first `share`."""
    scale = axis.get_transform()
    start, end = scale.transform(np.array(limits))
    return limits[0], scale.inverted().transform(np.array([start + (end - start) / share]))[0]


def _spread(wanted: np.ndarray, gap: float) -> np.ndarray:
    """Heights between 0 and 1, near those `wanted` and in their order, at least `gap` apart."""
    order, gap = np.argsort(wanted), min(gap, 1 / len(wanted))
    steps = gap * np.arange(len(wanted))
    base = wanted[order] - steps
    pushed_up, pushed_down = np.maximum.accumulate(base), np.minimum.accumulate(base[::-1])[::-1]
    heights = ((pushed_up + pushed_down) / 2).clip(gap / 2, 1 - gap / 2 - steps[-1]) + steps
    return heights[np.argsort(order)]
