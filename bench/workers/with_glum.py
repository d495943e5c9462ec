import numpy as np
from glum import GeneralizedLinearRegressor

from bench.workers import serve

FAMILIES = {"squared": "normal", "logistic": "binomial", "poisson": "poisson"}


def prepare(X, y, lams, model, variant):
    X = np.asfortranarray(X)
    options = {"family": FAMILIES[model.loss], "l1_ratio": model.l1_ratio, "alpha_search": True}

    def solve(tol):
        accuracy = {"gradient_tol": tol, "max_iter": 10**4} if tol else {}
        fit = GeneralizedLinearRegressor(alpha=list(lams), **options, **accuracy).fit(X, y)
        return fit.intercept_path_, fit.coef_path_

    return solve


serve(prepare)
