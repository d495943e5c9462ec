"""The constrained form in two dimensions."""

import warnings
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, Unpack

import jax
import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from jaxreg import ConvergenceWarning, Fit, fit_constrained
from jaxreg.core.model import Model
from jaxreg.edge.blocks import reading
from jaxreg.edge.containers import read_table
from jaxreg.edge.options import MODEL_DEFAULTS, Data, FitOptions
from jaxreg.edge.placement import read_columns
from jaxreg.plot.canvas import PLAIN, add_legend, axes_or_new, read_names, shortened
from jaxreg.plot.surface import Surface, loss_surface

# An optimum more radii away than this is left out of view, or the region would shrink to a dot.
MAX_DISTANCE = 8
N_CONTOURS = 10


def constraint(
    X: Data,
    y: Data,
    radius: Data,
    ax: Axes | None = None,
    *,
    norm: str = "l1",
    names: Iterable[object] | None = None,
    **options: Unpack[FitOptions],
) -> Axes:
    """For two columns, draw the loss's contours, the region ‖coef‖ ≤ `radius` and the solution.

    The arguments are those of `fit_constrained`, and `names` replaces the column names.
    """
    table = read_table(X)
    if (p := table.values.shape[1]) != 2:
        raise ValueError(f"X must have exactly two columns to be drawn in a plane, but has {p}.")
    names = read_names(table.names if names is None else names, 2)
    fit = fit_constrained(X, y, radius, norm=norm, **options)
    if fit.output_names or any(
        options.get(key) is not None for key in ("lower", "upper", "groups")
    ):
        raise ValueError(
            "This plot does not support groups, bounds, or several responses or classes."
        )
    solution, optimum = np.asarray(fit.coef, float), _unconstrained(X, y, norm, options)
    model = _read_model(table._replace(values=read_columns(table.values, np.arange(2))), y, options)
    extent, unit = _measure_region(model, float(radius), norm)
    shown = [solution]
    if optimum is not None and (not radius or _is_near(optimum, solution, extent, unit)):
        shown.append(optimum)
    middle, half = _frame(np.array(shown), extent, unit)
    reach = np.hypot(*(1 + np.abs(solution - middle) / half)) * half  # to the farthest corner
    surface = loss_surface(model, solution, float(fit.intercept), reach)

    ax = axes_or_new(ax)
    ax.axhline(0, color="0.5", linewidth=0.6, zorder=1)
    ax.axvline(0, color="0.5", linewidth=0.6, zorder=1)
    kind = "weighted " if model.standardize or model.penalty_factor is not None else ""
    label = f"{kind}{norm.upper()} norm ≤ {float(radius):.4g}"
    outline = _outline(extent, norm, np.abs(middle) + 2 * half)
    keys: list[Any] = ax.fill(*outline.T, facecolor=("C0", 0.25), edgecolor="C0", label=label)
    # λ is also 0 where only an excluded column holds the solution back.
    is_slack = len(shown) == 2 and bool(fit.lam == 0) and not shown[1][extent == 0].any()
    keys += _draw_contours(ax, surface, middle, half, touching=not is_slack)
    if len(shown) == 2 and not is_slack:
        keys += ax.plot(*shown[1], "+", color="0.3", markersize=9, label="unconstrained")
    keys += ax.plot(*solution, "o", color="C3", zorder=4, label=_describe(fit, is_slack))
    xlim, ylim = zip(middle - half, middle + half, strict=True)
    ax.set(xlim=xlim, ylim=ylim, box_aspect=1)
    ax.set_xlabel(f"coefficient of {shortened(names[0])}", **PLAIN)
    ax.set_ylabel(f"coefficient of {shortened(names[1])}", **PLAIN)
    ax.locator_params(nbins=6)
    # The corner opposite the solution is the emptiest.
    side = "right" if solution[0] < 0 else "left"
    add_legend(ax, keys, ("upper " if solution[1] < 0 else "lower ") + side)
    return ax


def _unconstrained(X: Data, y: Data, norm: str, options: FitOptions) -> np.ndarray | None:
    """None if there is no optimum, as for separable classes. It reuses the compiled solver."""
    if options.get("penalty_factor") is not None:  # an excluded column is a constraint too
        options = {**options, "penalty_factor": np.ones(2)}
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        fit = fit_constrained(X, y, np.inf, norm=norm, **options)
    return np.asarray(fit.coef, float) if fit.converged else None


def _read_model(X: Data, y: Data, options: FitOptions) -> Model:
    given: Any = {name: value for name, value in options.items() if name in MODEL_DEFAULTS}
    with reading(X, y, given, {}) as (_, model, _):
        model = jax.tree.map(lambda leaf: np.asarray(leaf, float), model)
    weights = model.weights / model.weights.sum()  # again, in case it was rounded to float32
    rows = weights > 0
    return replace(
        model, X=model.X[rows], y=model.y[rows], offset=model.offset[rows], weights=weights[rows]
    )


def _measure_region(model: Model, radius: float, norm: str) -> tuple[np.ndarray, np.ndarray]:
    """How far the region goes along each axis, and units in which it is a diamond or a disc."""
    X = np.asarray(model.X - model.X[0])  # so that a constant column's deviation is exactly 0
    sd = np.sqrt(np.asarray(model.weights @ (X - model.weights @ X) ** 2))
    factors = np.ones(2) if model.penalty_factor is None else np.asarray(model.penalty_factor)
    with np.errstate(divide="ignore", invalid="ignore"):
        weight = (factors if norm == "l1" else np.sqrt(factors)) * (sd if model.standardize else 1)
        extent = np.where(np.isinf(factors), 0, np.where(weight > 0, radius / weight, np.inf))
    is_regular = ((weight > 0) & np.isfinite(weight)).all()
    return extent, 1 / (weight if is_regular else np.where(sd > 0, sd, 1))


def _is_near(
    optimum: np.ndarray, solution: np.ndarray, extent: np.ndarray, unit: np.ndarray
) -> bool:
    return bool(np.abs((optimum - solution) / unit).max() <= MAX_DISTANCE * (extent / unit).max())


def _frame(points: np.ndarray, extent: np.ndarray, unit: np.ndarray) -> tuple[np.ndarray, ...]:
    """The middle and half-widths of a view of `points` and the region, square in `unit`."""
    corner = np.where(np.isfinite(extent), extent, 0)
    points = np.vstack([points, corner, -corner])
    low, high = points.min(axis=0), points.max(axis=0)
    return (low + high) / 2, 0.75 * (((high - low) / unit).max() or 1) * unit


def _outline(extent: np.ndarray, norm: str, out_of_view: np.ndarray) -> np.ndarray:
    if np.isinf(extent).any():  # an unpenalised column makes it a strip
        return np.minimum(extent, out_of_view) * [[1, 1], [-1, 1], [-1, -1], [1, -1]]
    if norm == "l1":
        return extent * [[1, 0], [0, 1], [-1, 0], [0, -1]]
    angles = np.linspace(0, 2 * np.pi, 360, endpoint=False)
    return extent * np.column_stack([np.cos(angles), np.sin(angles)])


def _draw_contours(
    ax: Axes, surface: Surface, middle: np.ndarray, half: np.ndarray, touching: bool
) -> list[Any]:
    """Levels are even in √(loss − lowest), which spaces a quadratic's contours evenly."""
    visible = surface.loss[(np.abs(surface.coef - middle) <= half).all(axis=-1)]
    lowest, highest = visible.min(), visible.max()
    if highest - lowest <= 1e-12 * abs(highest):  # flat, but for rounding
        return []
    step, through = np.sqrt([(highest - lowest) / N_CONTOURS**2, surface.at_centre - lowest])
    roots = through + step * np.r_[-N_CONTOURS:0, 1:N_CONTOURS]
    mesh = surface.coef[..., 0], surface.coef[..., 1], surface.loss
    levels = lowest + roots[roots > step / 4] ** 2
    ax.contour(*mesh, levels, colors="0.7", linewidths=0.7, linestyles="-", zorder=1)
    if not touching:
        return [Line2D([], [], color="0.7", linewidth=0.7, label="equal loss")]
    ax.contour(*mesh, [surface.at_centre], colors="C3", linewidths=1.4, linestyles="-")
    return [Line2D([], [], color="C3", linewidth=1.4, label="equal loss")]


def _describe(fit: Fit, is_slack: bool) -> str:
    first, second = np.asarray(fit.coef)
    note = ", not converged" if not fit.converged else ", slack constraint" if is_slack else ""
    return f"solution ({first:z.4g}, {second:z.4g}){note}"
