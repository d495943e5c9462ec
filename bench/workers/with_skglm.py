"""Only AndersonCD has a `path` method, and it is this loop of warm starts."""

import numpy as np
from scipy import sparse
from skglm import datafits, penalties, solvers

from bench.models import HUBER_DELTA
from bench.workers import serve


def prepare(X, y, lams, model, variant):
    datafit = {
        "squared": datafits.Quadratic(),
        "logistic": datafits.Logistic(),
        "huber": datafits.Huber(HUBER_DELTA),
    }[model.loss]
    y = 2 * y - 1 if model.loss == "logistic" else y
    X = X if sparse.issparse(X) else np.asfortranarray(X)

    def solve(tol):
        accuracy = {"tol": tol, "max_iter": 10**4} if tol else {}
        solver = getattr(solvers, variant)(fit_intercept=True, **accuracy)
        # The solver updates both in place. The intercept comes last.
        coef, eta = np.zeros(X.shape[1] + 1), np.zeros(len(y))
        path = np.empty((len(lams), len(coef)))
        for row, lam in zip(path, lams, strict=True):
            row[:] = solver.solve(X, y, datafit, penalties.L1(lam), coef, eta)[0]
        return path[:, -1], path[:, :-1]

    return solve


serve(prepare)
