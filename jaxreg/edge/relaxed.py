"""The relaxed lasso: an unpenalised refit on each support, blended with the penalised fit."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple, Unpack

import jax
import numpy as np
from jax import Array

from jaxreg.core.losses import Logistic, Loss
from jaxreg.core.model import Model
from jaxreg.core.status import Status
from jaxreg.edge.call import FRACTION, Call, calling
from jaxreg.edge.containers import read_table
from jaxreg.edge.entries import AnyArray
from jaxreg.edge.finite import check_finite
from jaxreg.edge.meshes import on_any_mesh
from jaxreg.edge.messages import REMEDIES, listed, warn
from jaxreg.edge.options import Data, FitOptions
from jaxreg.edge.placement import place, read_columns
from jaxreg.edge.record import record_model
from jaxreg.edge.recorded_options import check_options, check_row_arguments, restore_options
from jaxreg.edge.refits import Refits
from jaxreg.edge.result import Fit
from jaxreg.edge.task import Task, read_task
from jaxreg.solvers.control import arithmetic

SEPARATED = "the support separates the classes, so no refit exists; the penalised fit is kept."
SATURATED = (
    "the refit has as many parameters as X has rows, or more, so it fits the noise too; "
    "use a larger lam."
)


@on_any_mesh
def relax(path: Fit, X: Data, y: Data, gamma: Data = 0.0, **model: Unpack[FitOptions]) -> Fit:
    """`gamma` · path + (1 − `gamma`) · an unpenalised refit on each row's nonzero columns.

    The model options are those that `path` records, and one that contradicts them is an error.
    Pass `sample_weight` and `offset` again if `path` had them. A row's `gap` is the larger of its
    two parts', and it has converged if both have. `deviance_explained` is the blend's. Where a
    support separates the classes, the row stays penalised and is `SEPARATED`.

    >>> from jaxreg import fit
    >>> X, y = [[-1.0], [1.0], [0.0]], [0.0, 4.0, 2.0]
    >>> lasso = fit(X, y, lam=1.0)
    >>> lasso.coef.round(3), relax(lasso, X, y).coef.round(3)
    (array([0.5]), array([2.]))
    """
    if not isinstance(path, Fit):
        raise TypeError(f"path must be a Fit, from fit or fit_path, not {type(path).__name__}.")
    if path.output_names:
        raise ValueError("relax does not support several responses or classes.")
    table, p = read_table(X, path.feature_names), path.n_features
    if table.values.shape[1] != p:
        raise ValueError(f"X has {table.values.shape[1]} columns, but path was fitted on {p}.")
    with calling(table.values, y, path, gamma, model) as call:
        if call.traced:
            raise TypeError("relax must see the supports, so it cannot run in jit, vmap or grad.")
        share = float(call.scalar("gamma", gamma, FRACTION, Status.INVALID_OPTION))
        task = read_task(call, table, y, np.zeros(1, call.dtype), restore_options(path, model))
        record = record_model(call, task.model, task.has_offset, ())
        check_options(path, record, model)
        data, classes = task.model, task.classes
        if path.classes is not None and classes != path.classes:
            raise ValueError(
                f"y has the classes {classes or (0, 1)}, but path has {path.classes}. Pass the "
                "labels that path was fitted with."
            )
        if share > 0:
            check_row_arguments(path, record, np.any(data.offset))
        check_finite(call, table)
        arrays = replace(path, record=None)
        relaxed = _relax(task, _as_rows(arrays), share)

        size = relaxed.n_nonzero + data.fit_intercept
        _warn_if_unreliable(
            relaxed, saturated=(size >= np.count_nonzero(data.weights)) & (share < 1)
        )

        def restore(rows: np.ndarray, original: np.ndarray) -> np.ndarray:
            rows = rows.astype(call.dtype) if rows.dtype.kind == "f" else rows
            return rows.reshape(original.shape)

        result = jax.tree.map(restore, relaxed, arrays)
        if path.record is not None:
            updated = path.record.copy_row_flags(record)
            result = replace(result, record=jax.tree.map(call.cast, jax.device_get(updated)))
        return call.deliver(result) if call.on_host else jax.device_put(result)


def _as_rows(path: Fit) -> Fit:
    """On the host, with one leading axis."""
    count, rank = np.size(path.lam), np.ndim(path.lam)
    return jax.tree.map(lambda leaf: np.asarray(leaf).reshape(count, *leaf.shape[rank:]), path)


class _Columns(NamedTuple):
    """The columns that some support has, as (X − centre) / size, and the rest of the model."""

    model: Model
    centre: np.ndarray
    size: np.ndarray
    #: What has been subtracted from y.
    y_centre: float


def _relax(task: Task, path: Fit, gamma: float) -> Fit:
    call, model = task.call, task.model
    supports = np.abs(path.coef) > 0  # which leaves out the NaN of an invalid fit
    used = supports.any(axis=0)
    used[0] |= not used.any()  # a matrix needs a column
    coef, supports = path.coef[:, used].astype(float), supports[:, used]
    X: AnyArray = read_columns(model.X, np.flatnonzero(used))
    bounds = jax.tree.map(lambda bound: bound[used], model.bounds)
    columns = _unit_columns(call, replace(model, X=X, bounds=bounds))
    # From here on, slopes and levels belong to the unit columns.
    slopes = coef * columns.size
    levels = path.intercept + coef @ columns.centre - columns.y_centre

    refits = Refits(task._replace(model=columns.model))
    gap, status, n_iter = path.gap.copy(), path.status.copy(), path.n_iter.copy()
    # From large λ to small, so that each refit starts from a neighbour's.
    for i in np.argsort(-path.lam, kind="stable") if gamma < 1 else ():
        separates = _separates(columns.model, slopes[i], levels[i])
        refit = None if separates else refits.on(supports[i])
        if refit is None or refit.status == Status.SEPARATED:
            gap[i], status[i] = np.inf, Status.SEPARATED
            continue
        slopes[i] = gamma * slopes[i] + (1 - gamma) * refit.coef
        levels[i] = gamma * levels[i] + (1 - gamma) * refit.intercept
        gap[i], status[i] = np.maximum(gap[i], refit.gap), status[i] or refit.status
        n_iter[i] += refit.n_iter

    coef = path.coef.astype(float)
    coef[:, used] = slopes / columns.size
    if bounds is not None:  # the change of units may round a coefficient past its bound
        coef[:, used] = coef[:, used].clip(bounds.lower, bounds.upper)
    null = refits.on(np.zeros_like(supports[0])).intercept.item()
    return replace(
        path,
        coef=coef,
        intercept=levels + columns.y_centre - coef[:, used] @ columns.centre,
        gap=gap,
        converged=status == Status.CONVERGED,
        status=status,
        n_iter=n_iter,
        deviance_explained=_deviance_explained(columns.model, slopes, levels, null),
    )


def _unit_columns(call: Call, model: Model) -> _Columns:
    """With these, dropping a column from a warm start leaves the intercept about right."""
    model, origin = jax.device_get(place(call, model))
    weights = model.weights.astype(float)
    weights /= weights.sum()
    X: AnyArray = np.array(model.X, float, order="F")  # for the supports to gather from
    mean = weights @ X * model.fit_intercept
    X -= mean
    size = np.sqrt(np.einsum("i,ij,ij->j", weights, X, X))
    size[size == 0] = 1
    X /= size
    y_mean = weights @ model.y * (model.fit_intercept and model.loss.is_squared)
    model = replace(
        model,
        X=X,
        y=model.y - y_mean,
        weights=weights,
        # Ridge at λ = 0 is of minimum norm, which settles a support with dependent columns.
        l1_ratio=call.cast(np.zeros(())),
        penalty_factor=None,
        standardize=False,
        groups=None,
        bounds=jax.tree.map(lambda bound: bound * size, model.bounds),
    )
    return _Columns(model, origin.X + mean, size, float(origin.y) + float(y_mean))


def _separates(model: Model, slopes: np.ndarray, level: float) -> bool:
    """Whether a fit shows that its support separates the classes, which spares a slow refit."""
    # Under bounds an optimum may exist even then.
    if not isinstance(model.loss, Logistic) or model.bounds is not None:
        return False
    kept = slopes != 0
    eta = model.X[:, kept] @ slopes[kept] + level * model.fit_intercept
    right = np.where(eta > 0, model.y == 1, (eta < 0) & (model.y == 0))
    return bool(right[model.weights > 0].all())


def _deviance_explained(
    model: Model, slopes: np.ndarray, levels: np.ndarray, null_level: float
) -> np.ndarray:
    eps = np.finfo(model.offset.dtype).eps
    with arithmetic(np.float64, traced=False):

        def mean_loss(eta: np.ndarray) -> np.ndarray:
            return np.asarray(_losses(model.loss, eta + model.offset, model.y)) @ model.weights

        loss = mean_loss(slopes @ model.X.T + levels[:, None])
        null = mean_loss(np.full(len(model.y), null_level, float))
        excess = null + model.weights @ np.asarray(model.loss.conjugate(0 * model.weights, model.y))
    # As in the solvers, where the null model is already perfect the unit is 1.
    return (null - loss) / (excess if excess > 100 * eps * abs(null) else 1)


@partial(jax.jit, static_argnums=0)
def _losses(loss: Loss, eta: Array, y: Array) -> Array:
    return loss.value(eta, y)


def _warn_if_unreliable(fits: Fit, saturated: np.ndarray) -> None:
    remedies = {**REMEDIES, Status.SEPARATED: SEPARATED}
    groups = {remedy: fits.status == code for code, remedy in remedies.items()}
    groups[SATURATED] = saturated & fits.converged
    reasons = [f"At lam = {listed(fits.lam[at])}: {why}" for why, at in groups.items() if at.any()]
    if reasons:
        count = sum(at.sum() for at in groups.values())
        summary = f"{count} of {fits.lam.size} relaxed fits are unreliable."
        warn(" ".join([summary, *reasons]))
