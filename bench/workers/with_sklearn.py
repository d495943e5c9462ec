"""scikit-learn's path functions have no intercept, so they are given X already centred."""

import numpy as np
from sklearn.linear_model import (
    LassoCV,
    LassoLarsCV,
    LogisticRegression,
    enet_path,
    lars_path,
    ridge_regression,
)
from sklearn.model_selection import PredefinedSplit

from bench.workers import fold_ids, serve, stacked


def prepare(X, y, lams, model, variant):
    X, y = np.asfortranarray(X), np.asfortranarray(y, X.dtype)
    X -= (means := X.mean(axis=0))
    positive, ratio = model.penalty == "nonnegative", model.l1_ratio
    is_tall = len(X) > X.shape[1] and "without Gram" not in variant

    def each_response(solve, gram):
        if y.ndim == 1:
            return solve(y, gram)
        return stacked([solve(column, gram) for column in y.T])

    def levels(y):
        return np.full((len(lams), *y.shape[1:]), y.mean(axis=0))

    def descent(tol):
        options = {"alphas": lams, "positive": positive, "check_input": False, **settings(tol)}

        def solve(y, gram):
            centred = y - y.mean(axis=0)
            known = (
                {"precompute": False} if gram is None else {"precompute": gram, "Xy": centred @ X}
            )
            return levels(y), enet_path(X, centred, l1_ratio=ratio, **known, **options)[1].T

        if model.penalty == "multi_task":
            return solve(y, None)
        # This is what precompute="auto" would do, after checking the input.
        return each_response(solve, X.T @ X if is_tall else None)

    def lars(_):
        def solve(y, gram):
            options = {"method": "lasso", "alpha_min": lams[-1], "max_iter": 10**5}
            knots, _, coef = lars_path(X, y - y.mean(), Gram=gram, positive=positive, **options)
            place = np.interp(-lams, -knots, np.arange(len(knots)))
            below = np.minimum(place.astype(int), len(knots) - 2)
            share = place - below
            return levels(y), (coef[:, below] * (1 - share) + coef[:, below + 1] * share).T

        return each_response(solve, X.T @ X if len(X) > 4 * X.shape[1] else None)

    def ridge(_):  # one decomposition serves every target, and each has its own λ
        targets = np.tile(y - y.mean(), (len(lams), 1)).T
        return levels(y), ridge_regression(X, targets, lams * len(y), solver="svd")

    def logistic(tol):
        model = LogisticRegression(l1_ratio=ratio, warm_start=True, **settings(tol))
        labels, rows = y if y.ndim == 1 else y.argmax(axis=1), []
        for lam in lams:
            model.set_params(alpha=lam * len(y)).fit(X, labels)
            rows.append(np.vstack([model.intercept_, model.coef_.T]))
        return np.array(rows)[:, 0], np.array(rows)[:, 1:]

    def cross_validate(tol):
        options = {"cv": PredefinedSplit(fold_ids(y)), "n_jobs": 1 if "serial" in variant else -1}
        if "lars_path" in variant:
            model = LassoLarsCV(max_iter=10**5, **options).fit(X, y)
        else:
            model = LassoCV(alphas=lams, **options, **settings(tol)).fit(X, y)
        return [model.intercept_], [model.coef_]

    methods = {"lasso_path": descent, "lars_path": lars, "ridge": ridge, "cv": cross_validate}
    method = methods.get(variant.split()[0], logistic)

    def uncentred(tol):
        intercept, coef = map(np.asarray, method(tol))
        return intercept - np.tensordot(coef, means, (1, 0)), coef

    return uncentred


def settings(tol):
    return {"tol": tol, "max_iter": 10**6} if tol else {}


serve(prepare)
