"""Solve with the Hessian to all the digits that there are, or else give NaN."""

from functools import partial

import jax.numpy as jnp
from jax import Array
from jax.scipy.sparse.linalg import cg

from jaxreg.core.precision import get_eps
from jaxreg.core.problem import Problem
from jaxreg.core.safe import reciprocal
from jaxreg.core.sums import sum_each
from jaxreg.solvers.hessian import MAX_ITER, SupportHessian, woodbury
from jaxreg.solvers.quadratic import Operator, Quadratic
from jaxreg.solvers.spectral import Spectrum

# An answer that rounding could change by this share is not given.
MAX_DOUBT = 0.02


def solve_by_factor(
    hessian: SupportHessian, support: Array, factor: Array | None, b: Array
) -> Array:
    unit, error = (
        jnp.sqrt(support * reciprocal(hessian.diagonal)),
        _hessian_error(hessian.model.problem),
    )
    return _refine(hessian.product, partial(hessian.solve_roughly, support, factor), unit, b, error)


def solve_by_spectrum(problem: Problem, spectrum: Spectrum, lam: Array, b: Array) -> Array:
    """For squared-loss ridge, whose decomposition from the fit serves every λ."""
    model, l2 = Quadratic(problem, jnp.ones_like(problem.y)), lam * problem.penalty.l2
    (n, p), is_varying = problem.design.shape, problem.design.multiplier != 0
    diagonal, unit = is_varying + l2, spectrum.unit * is_varying

    def precondition(v: Array) -> Array:
        if p <= n:
            step = unit * spectrum.invert(lam, unit * v)
        else:
            step = woodbury(model, unit**2 / lam, lambda r: lam * spectrum.invert(lam, r), v)
        return jnp.where(unit == 0, v * reciprocal(diagonal), step)

    scale = jnp.sqrt(reciprocal(diagonal))
    return _refine(
        lambda v: model.hessian_product(v) + l2 * v, precondition, scale, b, _hessian_error(problem)
    )


def _hessian_error(problem: Problem) -> Array:
    """How far rounding may have moved an eigenvalue of a Hessian with unit diagonal."""
    rounding = jnp.asarray(8 * get_eps(problem.y.dtype), problem.y.dtype)
    return rounding if problem.gram_error is None else problem.gram_error


def _refine(
    product: Operator, precondition: Operator, unit: Array, b: Array, error: Array
) -> Array:
    """Conjugate gradients in the `unit` that makes the diagonal 1. NaN if there is no solution."""
    eps, size = get_eps(b.dtype), reciprocal(unit)
    b = unit * b
    length = jnp.max(jnp.abs(b))
    b = b * reciprocal(length)  # so that no square overflows or vanishes

    def scaled(v: Array) -> Array:
        return unit * product(unit * v)

    def roughly(v: Array) -> Array:
        return size * precondition(size * v)

    x, _ = cg(scaled, b, tol=eps ** (2 / 3), maxiter=MAX_ITER, M=roughly)
    squares = sum_each(b**2, x**2, (b - scaled(x)) ** 2, (error * roughly(x)) ** 2)
    b_norm, x_norm, missed, doubt = map(jnp.sqrt, squares)
    solved = (missed <= eps**0.25 * b_norm) & (doubt <= MAX_DOUBT * x_norm)
    solved &= error * x_norm <= MAX_DOUBT * b_norm
    return jnp.where(solved, length * unit * x, jnp.where(unit == 0, 0, jnp.nan))
