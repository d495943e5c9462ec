import os

import adelie
import numpy as np
from scipy import sparse

from bench.workers import serve, stacked


def get_tolerances(tol):
    return {"tol": tol, "irls_tol": tol} if tol else {}


def prepare(X, y, lams, model, variant):
    method, threads = variant.split("-")
    threads = os.cpu_count() if threads == "all" else int(threads)
    y, lams = y.astype(X.dtype), lams.astype(X.dtype)
    X = adelie.matrix.sparse(X, n_threads=threads) if sparse.issparse(X) else np.asfortranarray(X)
    common = {"lmda_path": lams, "early_exit": False, "progress_bar": False, "max_iters": 10**8}
    common |= {"n_threads": threads, "alpha": model.l1_ratio}

    if y.ndim > 1 and model.penalty == "lasso":  # adelie groups a column's outputs, so loop
        solves = [prepare(X, column.copy(), lams, model, variant) for column in y.T]
        return lambda tol: stacked([solve(tol) for solve in solves])
    names = {"squared": "multigaussian" if y.ndim > 1 else "gaussian", "logistic": "binomial"}
    family, p = getattr(adelie.glm, names.get(model.loss, model.loss))(y), X.shape[1]
    if model.penalty == "groups":
        common["groups"] = np.unique(model.groups, return_index=True)[1]
    if model.penalty == "multi_task":  # its loss is the mean over the outputs
        common["penalty"] = np.full(p, 1 / y.shape[1])
    if model.penalty == "nonnegative":
        common["constraints"] = [adelie.constraint.lower(np.zeros(1)) for _ in range(p)]

    def cross_validate(tol):  # it draws its own folds, and does not fit all the rows
        options = {"n_threads": threads, "early_exit": False, **get_tolerances(tol)}
        adelie.cv_grpnet(
            X,
            family,
            n_folds=10,
            min_ratio=lams[-1] / lams[0],
            seed=0,
            progress_bar=False,
            max_iters=10**8,
            **options,
        )
        return naive(tol)

    def naive(tol):
        state = adelie.grpnet(X, family, **common, **get_tolerances(tol))
        return state.intercepts, state.betas

    def covariance(tol):
        accuracy = {"tol": tol} if tol else {}
        gram = np.asfortranarray(X.T @ X / len(y))
        state = adelie.gaussian_cov(gram, (y - y.mean()) @ X / len(y), **common, **accuracy)
        return y.mean() - state.betas @ means, state.betas

    if method == "covariance":
        X -= (means := X.mean(axis=0))
    return {"naive": naive, "covariance": covariance, "cv naive": cross_validate}[method]


serve(prepare)
