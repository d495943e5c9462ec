import jax

from bench.device import fista
from bench.workers import serve
from jaxreg.edge.options import DEFAULT_TOL

MAX_ITER = 10**6


def prepare(X, y, lams, model, variant):
    jax.config.update("jax_enable_x64", X.dtype == "float64")
    y, lams = jax.device_put((y.astype(X.dtype), lams.astype(X.dtype)))

    def solve(tol):
        path = fista.lasso_path(X, y, lams, tol or DEFAULT_TOL[X.dtype.name], MAX_ITER)
        coef, intercept, _ = jax.device_get(path)
        return intercept, coef

    return solve


serve(prepare)
