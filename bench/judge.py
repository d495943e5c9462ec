"""One judge for every solver, in NumPy float64. Inside, outputs are on the last axis."""

import numpy as np
from scipy import sparse

import jaxreg
from bench.formulas import formulas_for
from bench.oracle import Oracle

# The bound on J* may be loose by this share of the accuracy that is judged.
SLACK = 0.01
TIGHTEST_REFERENCE = 1e-13
# Work on about this many values at a time, so that a large X is never copied whole.
CHUNK_VALUES = 2**23


def for_case(case, accuracy):
    """A function of (coef, intercept) that gives a path's accuracy, down to `accuracy`."""
    null_loss = null_model(case).null_loss
    for tol in (SLACK * accuracy, TIGHTEST_REFERENCE):
        fit = jaxreg.fit_path(case.X, case.y, case.lams, tol=tol, **case.model.options())
        # The reference only supplies a dual point: the bound holds whatever its quality.
        coef = fit.coef.reshape(len(case.lams), -1)
        best = lower_bound(case, coef, fit.intercept)
        if worst_excess(objective(case, coef, fit.intercept), best, null_loss) <= SLACK * accuracy:
            break
    return lambda coef, intercept: worst_excess(objective(case, coef, intercept), best, null_loss)


def objective(case, coef, intercept):
    """J for each row of a path, whose coefficients are flat. X and coef may each be sparse."""
    coef, (n, count) = sparse.csr_array(coef, dtype=float), responses(case).shape
    used = np.unique(coef.indices // count)
    coef = coef[:, (used[:, None] * count + np.arange(count)).ravel()].toarray()
    coef, total = coef.reshape(len(coef), -1, count), 0
    width = len(coef) * count + (0 if sparse.issparse(case.X) else len(used))
    step = max(CHUNK_VALUES // width, 1)
    for start in range(0, n, step):
        X, y = case.X[start : start + step][:, used], responses(case)[start : start + step]
        total += loss_of(case).value(linear(X, coef, intercept), y).sum(axis=(1, 2))
    norms, weights = group_norms(case, coef, used)
    is_allowed = case.model.penalty != "nonnegative" or (coef >= 0).all(axis=(1, 2))
    ratio = case.model.l1_ratio
    penalty = (ratio * norms + (1 - ratio) * norms**2 / 2) @ weights
    return np.where(is_allowed, total / n + case.lams * penalty, np.inf)


def gap(case, coef, intercept):
    """An upper bound on a path's accuracy, from its own residuals."""
    coef, intercept = (np.asarray(part, float) for part in (coef, intercept))
    bounds = objective(case, coef, intercept), lower_bound(case, coef, intercept)
    return worst_excess(*bounds, null_model(case).null_loss)


def lower_bound(case, coef, intercept):
    """A value that J* cannot be below, for each λ: the dual objective at a fit's residuals."""
    loss, y = loss_of(case), responses(case)
    n, count = y.shape
    etas = linear(case.X, coef.reshape(len(coef), -1, count), intercept)
    duals = np.stack([centred_slopes(case, eta) for eta in etas])
    pulls = linear(case.X.T, duals / n, np.zeros((len(duals), count)))
    pulls = np.minimum(pulls, 0) if case.model.penalty == "nonnegative" else pulls
    norms, weights = group_norms(case, pulls, np.arange(case.X.shape[1]))
    l1, l2, conjugate = case.model.l1_ratio * case.lams, (1 - case.model.l1_ratio) * case.lams, 0
    if l2.any():
        conjugate = (np.maximum(norms - l1[:, None], 0) ** 2).sum(axis=1) / (2 * l2)
    else:
        duals /= np.maximum((norms / weights).max(axis=1) / l1, 1)[:, None, None]
    return np.array([-loss.conjugate(dual, y).sum() / n for dual in duals]) - conjugate


def centred_slopes(case, eta):
    """The slopes after a Newton step in the intercepts, which makes each output's sum zero."""
    loss, y = loss_of(case), responses(case)
    slopes, count = loss.slope(eta, y), y.shape[1]
    is_coupled = case.model.loss == "multinomial"
    units = np.eye(count) if is_coupled else np.ones((1, count))
    bends, total = np.array([loss.bend(eta, y, u).sum(axis=0) for u in units]), slopes.sum(axis=0)
    step = np.linalg.lstsq(bends, total)[0] if is_coupled else total / bends
    return slopes - loss.bend(eta, y, step)


def linear(X, coef, intercept):
    """η, for coef of shape (λ values, columns, outputs)."""
    rows, _, count = coef.shape
    eta = X @ coef.transpose(1, 0, 2).reshape(-1, rows * count)
    return eta.reshape(-1, rows, count).transpose(1, 0, 2) + np.reshape(intercept, (rows, 1, count))


def group_norms(case, values, columns):
    """For values on these columns, each group's norm, and the groups' weights."""
    if case.model.penalty == "multi_task":
        return np.linalg.norm(values, axis=2), np.ones(len(columns))
    if case.model.penalty != "groups":
        return np.abs(values).reshape(len(values), -1), np.ones(values[0].size)
    ids, sizes = case.model.groups[columns], np.bincount(case.model.groups)
    squares = [np.bincount(ids, (row**2).sum(axis=1), len(sizes)) for row in values]
    return np.sqrt(squares), np.sqrt(sizes)


def lam_max(case):
    null = null_model(case)
    pull = case.X.T @ null.loss.slope(null.null_eta, null.y).astype(case.X.dtype) / len(case.y)
    pull = np.minimum(pull, 0) if case.model.penalty == "nonnegative" else pull
    norms, weights = group_norms(case, pull[None], np.arange(len(pull)))
    return float((norms / weights).max())


def responses(case):
    return case.y.reshape(len(case.y), -1)


def loss_of(case):
    return formulas_for(case.model.options()["loss"])


def null_model(case):
    return Oracle(np.zeros((len(case.y), 1)), case.y, loss=case.model.options()["loss"])


def worst_excess(values, best, null_loss):
    """The worst (J − J*) / J_null over the path; infinite for a path with holes."""
    return float(np.nan_to_num((values - best) / null_loss, nan=np.inf).max())
