"""For one λ. Its logistic regression has no intercept, so it takes only least squares."""

import numpy as np
from celer import Lasso

from bench.workers import serve


def prepare(X, y, lams, model, variant):
    X, (lam,) = np.asfortranarray(X), lams

    def solve(tol):
        fit = Lasso(lam, **({"tol": tol, "max_iter": 10**4} if tol else {})).fit(X, y)
        return [fit.intercept_], [fit.coef_]

    return solve


serve(prepare)
