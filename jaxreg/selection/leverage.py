"""How far each row's η would move if it were left out, by one Newton step from the full fit.

Leaving out a row of weight w rescales the others' weights, which is as if λ fell by the share w.
"""

import math
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxreg.core import loops
from jaxreg.core.design import design_of
from jaxreg.core.model import Params
from jaxreg.core.precision import get_eps
from jaxreg.core.problem import Problem
from jaxreg.core.safe import reciprocal
from jaxreg.edge.meshes import to_host
from jaxreg.solvers.hessian import SupportHessian
from jaxreg.solvers.ladder import working_set_sizes
from jaxreg.solvers.quadratic import quadratic_at
from jaxreg.solvers.spectral import Spectrum, decompose


class Influence(NamedTuple):
    """One row per λ, and one column per row of X."""

    #: The left-out η, in the solvers' units; NaN for a row that is fitted exactly.
    eta: Array
    #: The diagonal of the hat matrix. Its sum is the degrees of freedom.
    leverage: Array


def on_support(problem: Problem, lam: Array, params: Params, share: float) -> Influence:
    """For one λ. Exact if the loss is squared, no sign changes, and each weight is `share`."""
    support = _support(problem, lam, params.coef)
    needed = np.count_nonzero(to_host(support))
    size = next(size for size in working_set_sizes(problem) if size >= needed)
    return _on_support(problem, lam, params, support, share, size)


@jax.jit
def _support(problem: Problem, lam: Array, coef: Array) -> Array:
    return (coef != 0) | ((lam * problem.penalty.l1 == 0) & problem.kept)


@partial(jax.jit, static_argnames="size")
def _on_support(
    problem: Problem, lam: Array, params: Params, support: Array, share: Array, size: int
) -> Influence:
    if size < len(support):
        problem, columns = problem.narrowed(support.astype(jnp.float32), size)
        params, support = params._replace(coef=params.coef[columns]), support[columns]
    support &= ~problem.penalty.is_pinned(problem.penalty.clip(params.coef))
    eta, penalty = problem.eta(params), problem.penalty.times(lam)
    model = quadratic_at(problem, eta)
    hessian = SupportHessian(model, (1 - share) * penalty.l2, finely=True)
    factor = hessian.factor(support)
    leverage = hessian.leverages(support, factor) + model.level(model.weights)

    pull = penalty.gradient(params.coef, jnp.sign(params.coef))
    relaxing = model.design.matvec(hessian.solve_roughly(support, factor, pull))
    own = leverage * reciprocal(model.weights) * problem.slope(eta)
    slack = jnp.where(1 - leverage > get_eps(eta.dtype) ** 0.25, 1 - leverage, jnp.nan)
    return Influence(eta + problem.weights * (own + relaxing) / slack, leverage)


def of_ridge(
    problem: Problem, spectrum: Spectrum, lams: np.ndarray, shares: np.ndarray
) -> tuple[Influence, Array]:
    """For squared loss, exactly, and for each λ whether the decomposition resolves it.

    Each row has its own λ, less its entry of `shares`. A power series about their middle keeps the
    work in matrix products, and has one term if they are equal.
    """
    counted = shares[to_host(problem.weights) > 0]
    middle, reach = (counted.max() + counted.min()) / 2, np.ptp(counted) / 2
    digits = 0.75 * math.log(get_eps(lams.dtype))
    terms = math.ceil(digits / math.log(reach / (1 - middle))) if reach else 1
    free = np.flatnonzero(to_host(problem.penalty.free))
    return _of_ridge(
        problem, spectrum, free, lams * (1 - middle), (shares - middle) / (1 - middle), terms
    )


@jax.jit
def _of_ridge(
    problem: Problem, spectrum: Spectrum, free: Array, lams: Array, deviations: Array, terms: Array
) -> tuple[Influence, Array]:
    (n, p), dtype, eps = problem.design.shape, lams.dtype, get_eps(lams.dtype)
    root = jnp.sqrt(problem.weights)
    target, fixed, inner = root * problem.y, problem.weights * problem.has_intercept, problem
    if len(free):  # project the unpenalised columns out of everything
        basis, sizes, _ = jnp.linalg.svd(
            problem.design.take(free).weighted(problem.weights, dtype), False
        )
        basis *= sizes > eps**0.75 * sizes[0]
        rows = problem.design.weighted(problem.weights, dtype)
        rows, target = (values - basis @ (basis.T @ values) for values in (rows, target))
        fixed += jnp.sum(basis**2, axis=1)
        inner = replace(problem, design=design_of(rows), weights=jnp.ones_like(root))
        spectrum = decompose(inner)

    # Some eigenvalues are zero by counting. Any other must stand clear of rounding.
    columns = jnp.sum((problem.design.multiplier != 0) & ~problem.penalty.free)
    rank = jnp.minimum(columns, jnp.sum(root > 0) - jnp.round(fixed.sum()).astype(int))
    values, largest = spectrum.values, spectrum.values[-1]
    is_resolved = values[-jnp.maximum(rank, 1)] + lams >= eps**0.6 * largest
    kept = (jnp.arange(len(values)) >= len(values) - rank) & (values > 2 * eps * largest)
    vectors = spectrum.vectors * kept
    if p <= n:  # each row's coordinates are formed only when it is reached
        design, weights = inner.design.scaled(spectrum.unit), jnp.sqrt(inner.weights)
        directions = vectors * reciprocal(jnp.sqrt(jnp.abs(values)))
        along = design.rmatvec(weights * target) @ directions
    else:
        along, weights, design = target @ vectors, root, design_of(vectors)
    gain = kept[:, None] * reciprocal(values[:, None] + lams)

    def of_row(row: Array, *entries: Array) -> tuple[Array, Array]:
        weight, target, fixed, deviation = entries
        if p <= n:
            row = weight * row @ directions
        squares = row**2

        def add_term(order: Array, sums: tuple[Array, Array]) -> tuple[Array, Array]:
            term, power = gain * (gain * lams) ** order, deviation**order
            return sums[0] + power * (row @ (along[:, None] * term)), sums[1] + power * (
                squares @ term
            )

        first = row @ (along[:, None] * gain), squares @ gain
        residual, slack = loops.fori_loop(1, terms, add_term, first)
        # What no column can fit remains at any λ. Where nothing does, λ cancels, and may be 0.
        unfitted, room = target - row @ along, 1 - fixed - squares.sum()
        has_room, own_lams = jnp.abs(room) + jnp.abs(unfitted) > eps**0.75, (1 - deviation) * lams
        complement = own_lams * slack + has_room * room
        left_out = jnp.where(
            has_room, (own_lams * residual + unfitted) / complement, residual / slack
        )
        return jnp.where(fixed > 1 - eps**0.5, jnp.nan, left_out), complement

    left_out, complement = design.map_rows(
        of_row, weights, target, fixed, deviations, width=len(lams)
    )
    eta = problem.y[:, None] - left_out * reciprocal(root)[:, None]
    return Influence(eta.T, (root > 0) * (1 - complement.T)), is_resolved
