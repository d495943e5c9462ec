import jax
from scipy import sparse

import jaxreg
from bench.workers import fold_ids, serve


def prepare(X, y, lams, model, variant):
    loss, options = model.loss, model.options()
    if loss == "multinomial":  # as users hold them
        y = y.argmax(axis=1)
    if variant == "cv":
        return lambda tol: cross_validate(X, y, lams, loss, tol)
    if variant == "vmap":
        return prepare_batch(X, y, lams, loss)
    if sparse.issparse(X):
        X = X.tocsr()  # as text vectorisers give it, so that jaxreg pays for any other layout
    if variant != "mapped":
        X = X.astype(variant, copy=False)
    jax.devices()  # starting the backend is part of importing, not of the first call

    def solve(tol):
        path = jaxreg.fit_path(X, y, lams, tol=tol or None, **options)
        return path.intercept, path.coef

    return solve


def cross_validate(X, y, lams, loss, tol):
    path = jaxreg.cross_validate(X, y, lams, folds=fold_ids(y), loss=loss, tol=tol or None).path
    return path.intercept, path.coef


def prepare_batch(X, y, lams, loss):
    jax.config.update("jax_enable_x64", True)

    def fit(X, y, lams, tol):
        path = jaxreg.fit_path(X, y, lams, loss=loss, tol=tol)
        return path.intercept, path.coef

    fit_all = jax.jit(jax.vmap(fit, (0, 0, 0, None)))

    def solve(tol):
        intercept, coef = jax.device_get(fit_all(X, y, lams, tol or 1e-6))
        return intercept.ravel(), coef.reshape(intercept.size, -1)

    return solve


serve(prepare)
