"""`cross_validate`."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Unpack

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from jaxreg.core.status import Status
from jaxreg.edge.alignment import check_row_labels
from jaxreg.edge.call import FRACTION, calling
from jaxreg.edge.containers import read_array, read_table
from jaxreg.edge.entries import AnyArray, as_writable
from jaxreg.edge.meshes import on_any_mesh, replicated, to_host
from jaxreg.edge.messages import listed, warn, warn_if_unconverged
from jaxreg.edge.options import Data, FitOptions, as_flag
from jaxreg.edge.padding import padded_shape
from jaxreg.edge.progress import Progress, tracking
from jaxreg.edge.solving import upload_data
from jaxreg.edge.streaming import place_or_summarise, pooled
from jaxreg.edge.task import Task, read_grid, read_task
from jaxreg.selection import leave_one_out
from jaxreg.selection.folds import read_folds
from jaxreg.selection.held_out import HeldOut
from jaxreg.selection.k_fold import KFold
from jaxreg.selection.result import (
    CrossValidation,
    Evaluation,
    average_folds,
    best_of,
    select_best_lambda,
)
from jaxreg.selection.scores import Score
from jaxreg.selection.search import Segment, check_solution, search_grid
from jaxreg.selection.trend import Curve
from jaxreg.solvers.control import frozen, is_traced
from jaxreg.solvers.path import Solution
from jaxreg.solvers.setup import Setup, prepare

# Near its limit the approximation is noisy and too high. A minimum is believed if the score then
# rises by this share of its range, and λ falls by this factor.
CLEAR_RISE, CLEAR_RATIO = 0.05, 2
# A score is a step function if, over the last λ values, this fraction of the folds' steps is 0.
STEP_WINDOW, MIN_TIE_FRACTION = 10, 0.1


@on_any_mesh
def cross_validate(
    X: Data,
    y: Data,
    lams: Data = None,
    *,
    folds: Any = 10,
    score: str | Callable[..., Any] = "deviance",
    seed: int = 0,
    n_lams: int = 100,
    lam_min_ratio: Data = None,
    progress: bool = False,
    mesh: Mesh | None = None,
    **options: Unpack[FitOptions],
) -> CrossValidation:
    """Fit a path, score it on held-out rows, and choose λ. `l1_ratio` may be a list to search.

    `folds` is a count (shuffled by `seed`, and stratified for classes), one fold id per row, a
    scikit-learn splitter, (train, test) pairs, or "loo". `score` is "deviance", "absolute",
    "misclassification", "auc", or a function of (y, prediction), whose direction is detected.
    With a `mesh`, the folds are spread over its devices.

    Without `lams` or `lam_min_ratio`, the default grid is extended by `n_lams` values at a time
    while a smaller λ may score better.

    >>> X = np.arange(20.0)[:, None]
    >>> float(cross_validate(X, 3 * X[:, 0], [10.0, 1.0, 0.1]).lam_min)
    0.1
    """
    table = read_table(X)
    check_row_labels(table.row_index, y=y, folds=folds)
    with calling(table.values, y, lams, lam_min_ratio, options) as call:
        ratios = read_array("l1_ratio", options.pop("l1_ratio", 1.0))
        if ratios.ndim > 1 or not ratios.size:
            raise ValueError(f"l1_ratio must be a number or a list, not of shape {ratios.shape}.")
        each = [call.scalar("l1_ratio", r, FRACTION, Status.INVALID_OPTION) for r in ratios.ravel()]
        if not ratios.ndim:
            options["l1_ratio"] = each[0]
        task = read_task(
            call, table, y, read_grid(call, table, lams, n_lams, lam_min_ratio), options
        )
        scoring = Score.read(score, task, options.get("sample_weight") is not None)
        is_loo = isinstance(folds, str) and folds == "loo"
        split = None if is_loo else read_folds(task, folds, seed, scoring)

        fits_per_lam = 1 + len(split.tests) if split else 1
        fits = len(task.request.lams) * len(each) * fits_per_lam
        with tracking(fits, as_flag("progress", progress) and not call.traced) as tracker:
            if split is None:
                evaluate = partial(_by_leave_one_out, scoring, tracker)
            else:
                task = upload_data(task)
                evaluate = partial(_by_folds, KFold(task, split, scoring, tracker, mesh))
            results = []
            for ratio in each:
                candidate = task._replace(model=replace(task.model, l1_ratio=ratio))
                get_curves = partial(_get_curves, scoring)
                segment = search_grid(candidate, evaluate, get_curves, tracker, fits_per_lam)
                results.append(_report_result(candidate, scoring, segment))
        result = best_of(results, scoring.sign) if ratios.ndim else results[0]
        _warn_if_direction_is_unknown(scoring, result.mean)
        return result


def _by_folds(folds: KFold, task: Task) -> Segment[Evaluation]:
    solution = folds.solve_whole(task)
    check_solution(task, solution)
    scores, status = folds.score_folds(task.on_grid(solution.lam))
    xp = jnp if is_traced(scores, status) else np
    scores, worst = xp.where(status == 0, scores, np.nan), frozen(status.max(axis=0))
    converged = (worst == 0) & (solution.converged if xp is jnp else to_host(solution.converged))
    mean, se = average_folds(scores, folds.fold_weights(), converged)
    training = _training(task, folds.score, solution)
    evaluation = Evaluation(scores, mean, se, training, worst, np.ones(len(worst), bool))
    return Segment(solution, converged, evaluation, partial(_prepare_all_rows, folds, task))


def _prepare_all_rows(folds: KFold, task: Task) -> Setup:
    """Set up as `solve_task` does, so that its compiled programs are reused."""
    call, count = task.call, len(task.request.lams)
    if folds.parts is None:
        placed = place_or_summarise(call, task.model, count, padded_shape(task.model))
    else:
        placed = pooled(folds.parts).stand_in(call, task.model)
    return prepare(*placed, task.request.fault, count, is_ridge=False)


def _by_leave_one_out(score: Score, progress: Progress, task: Task) -> Segment[Evaluation]:
    if score.kind == "auc":
        raise ValueError("AUC pooled over single rows is biased against large lam. Use k folds.")
    full = leave_one_out.solve_whole(task, progress, 'folds="loo"')
    eta, trusted = leave_one_out.predict_left_out(task, full)
    y, weights = task.call.cast(np.asarray(task.model.y)), np.asarray(task.model.weights)
    if not (counted := weights > 0).all():
        eta, y, weights = eta[..., counted], y[counted], weights[counted]
    if score.is_per_row:
        scores = np.asarray(score.per_row(eta, y.T)).T
    else:  # one row has no such score, so all count as one fold
        overall = score.overall(np.nan_to_num(eta), y.T, weights, len(y))
        scores, weights = np.asarray(overall)[None], np.ones(1, weights.dtype)
    if not trusted.all():
        scores = np.where(trusted, scores, np.nan)
    converged = to_host(full.solution.converged)
    mean, se = average_folds(scores, weights, converged & trusted)
    training = _training(task, score, full.solution)
    evaluation = Evaluation(scores, mean, se, training, np.zeros(len(mean), np.int32), trusted)
    return Segment(full.solution, converged, evaluation, lambda: full.setup)


def _get_curves(score: Score, evaluation: Evaluation) -> list[Curve]:
    cost = score.sign * evaluation.mean
    best = np.fmin.reduce(cost, initial=np.inf)
    unit = abs(best - score.sign * np.nan_to_num(score.perfect_value, posinf=0, neginf=0))
    tail = evaluation.scores[:, -STEP_WINDOW:]
    ties = tail[:, 1:] == tail[:, :-1]
    return [Curve(score.name, cost, evaluation.se, unit, ties.sum() > MIN_TIE_FRACTION * ties.size)]


def _report_result(task: Task, score: Score, segment: Segment[Evaluation]) -> CrossValidation:
    path, evaluation = task.report(segment.solution), segment.evaluation
    lams, status = frozen((path.lam, evaluation.fold_status))
    if not is_traced(lams, status):
        lams, status = np.asarray(lams), np.asarray(status)
        warn_if_unconverged(lams, status, " in some fold, and cannot be chosen")
    if not evaluation.is_trusted.all():
        _warn_if_cut_short(lams, score.sign * evaluation.mean, evaluation.is_trusted)
    convert: Any = as_writable if task.call.on_host else jnp.asarray
    path, evaluation, ratio = jax.tree.map(convert, (path, evaluation, task.model.l1_ratio))
    return select_best_lambda(path, evaluation, ratio[()], score.name, score.sign)


def _warn_if_cut_short(lams: np.ndarray, cost: np.ndarray, is_trusted: np.ndarray) -> None:
    """The untrusted λ matter unless the score has clearly turned, well before them."""
    known = np.flatnonzero(np.isfinite(cost))
    if known.size:
        best, last = known[cost[known].argmin()], known[lams[known].argmin()]
        has_risen = cost[last] - cost[best] > CLEAR_RISE * np.ptp(cost[known])
        if has_risen and lams[best] > CLEAR_RATIO * lams[last]:
            return
    warn(
        f"Leave-one-out cannot be approximated at lam = {listed(lams[~is_trusted])}, where "
        "the fit nearly interpolates some rows. The best lam may be among them; use k folds."
    )


def _warn_if_direction_is_unknown(score: Score, mean: AnyArray) -> None:
    if is_traced(score.direction, mean := frozen(mean)) or score.direction:
        return
    mean = to_host(mean)
    if np.unique(mean[np.isfinite(mean)]).size > 1:  # otherwise the direction has no effect
        warn(
            f"The direction of the score ({score.name}) could not be detected: it does not rank a "
            "perfect prediction consistently above or below poor ones. It was minimised; negate "
            "it if higher is better."
        )


def _training(task: Task, score: Score, solution: Solution) -> AnyArray:
    model = task.model
    # Least squares knows its loss without a pass over X, unless that is near rounding.
    if score.kind == "deviance" and model.loss.is_squared and not task.call.traced:
        unexplained = 1 - to_host(solution.deviance_explained)
        if unexplained.min() > np.finfo(task.call.dtype).eps ** 0.3:
            y = model.y - model.offset
            y = y - model.fit_intercept * (model.weights @ y)
            return task.call.cast((model.weights @ y**2).sum()) * unexplained
    return replicated(HeldOut(task, np.arange(len(model.y)), len(model.y)).score(score, solution))
