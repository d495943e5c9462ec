"""ADMM with one inverse for all lanes. Large eigenvalues, which real data has, cost it nothing."""

from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxreg.core.penalties import Grouped
from jaxreg.core.problem import Problem
from jaxreg.core.sums import column_sums
from jaxreg.solvers.probing import in_float32
from jaxreg.solvers.quadratic import Quadratic, by_response
from jaxreg.solvers.subproblem import IterativeSolver, Subproblem

# Over-relaxation; 2 is the limit of stability.
RELAXATION = 1.6
# The coupling ρ, relative to a column's curvature. A weak one lets a column on the support take
# Newton steps, and a strong one holds the others at zero.
SUPPORT_COUPLING, OTHER_COUPLING = 0.12, 0.6
# A group at or near zero is held harder.
MAX_GROUP_COUPLING = 2.0
# Extrapolation goes at most this many times as far as the iterations between two checks did.
MAX_LEAP = 5
# LAPACK inverts blocks up to this size; above it, matrix products are faster.
LEAF_SIZE = 192


class _State(NamedTuple):
    coef: Array
    #: coef plus its subgradient over ρ. This alone determines the next iteration.
    point: Array
    #: The last change in `point`.
    change: Array


class ADMM(IterativeSolver):
    max_run = 96  # by then, float32 rounding may be all that is left

    def __init__(self, problem: Problem, model: Quadratic, lanes: Subproblem) -> None:
        self.problem, copies = problem, problem.copies
        n, k = len(problem.weights), problem.size // copies
        if k <= 1.5 * n or problem.is_coupled:
            hessian = model.matrix(jnp.float32)
            rho = _coupling(problem, lanes, jnp.diag(hessian))
            inverse = _inverse(hessian + jnp.diag(rho.astype(jnp.float32)))
            product, solve = partial(jnp.matmul, hessian), partial(jnp.matmul, inverse)
        else:  # Woodbury's identity needs only an n × n inverse
            rho = _coupling(problem, lanes, model.diagonal())
            kernel = model.design.scaled(rho**-0.5).row_gram(model.weights, jnp.float32)
            inverse = _inverse(kernel + jnp.eye(n, dtype=jnp.float32))
            gain, (down, up) = (
                1 / rho[:, None].astype(jnp.float32),
                model.design.rounded(model.weights),
            )

            def product(v: Array) -> Array:  # type: ignore[misc]
                return up(down(v))

            def solve(v: Array) -> Array:  # type: ignore[misc]
                return gain * (v - up(inverse @ down(gain * v)))

        self.coupling = jnp.repeat(rho, copies)[:, None]
        self._product, self._solve = (in_float32(by_response(f, copies)) for f in (product, solve))

    def hessian_product(self, step: Array) -> Array:
        return self._product(step)

    def start(self, lanes: Subproblem) -> _State:
        subgradient = self.problem.penalty.for_lanes(lanes.lam).subgradient(
            lanes.coef, lanes.gradient
        )
        point = lanes.coef + subgradient / (lanes.stiffness * self.coupling)
        return _State(lanes.coef, point, jnp.zeros_like(point))

    def iterate(self, lanes: Subproblem, state: _State) -> _State:
        coef = state.coef
        step = coef - lanes.coef
        # Only this residual, which vanishes at the optimum, is rounded to float32.
        residual = self.coupling * (step + (coef - state.point)) - lanes.gradient / lanes.stiffness
        change = RELAXATION * (self._solve(residual) - step)
        return _State(self._prox(lanes, state.point + change), state.point + change, change)

    def accelerate(self, lanes: Subproblem, before: _State, after: _State) -> _State:
        """A secant step, which removes the one slow direction that correlated columns leave."""
        slowing = before.change - after.change
        weighted = self.coupling * slowing
        along, size = column_sums(weighted * after.change), column_sums(weighted * slowing)
        leap = jnp.where(along > 0, jnp.minimum(along / size, MAX_LEAP), 0)
        point = after.point + leap * (after.point - before.point)
        return after._replace(coef=self._prox(lanes, point), point=point)

    def _prox(self, lanes: Subproblem, point: Array) -> Array:
        penalty = self.problem.penalty.for_lanes(lanes.lam / lanes.stiffness)
        return penalty.shrink(point, 1 / self.coupling)


def _coupling(problem: Problem, lanes: Subproblem, curvature: Array) -> Array:
    """One ρ per row of the Hessian's block."""
    penalty, copies = problem.penalty, problem.copies
    curvature = jnp.repeat(jnp.maximum(curvature, 1e-3 * curvature.mean()) + 1e-20, copies)
    first, last, middle = lanes.coef[0], lanes.coef[-1], len(lanes.lam) // 2
    if isinstance(penalty, Grouped):
        # A group's norm is curved too, and the geometric mean balances the two curvatures.
        curvature = penalty.metric(curvature, lanes.gradient[-1])
        bend = penalty.times((lanes.lam / lanes.stiffness)[middle]).bend(lanes.coef[middle])
        share = jnp.clip(jnp.sqrt(bend / curvature), SUPPORT_COUPLING, MAX_GROUP_COUPLING)
    else:
        on_support = (penalty.is_active(first) & penalty.is_active(last)) | (penalty.l1 == 0)
        share = jnp.where(on_support & ~penalty.is_pinned(last), SUPPORT_COUPLING, OTHER_COUPLING)
    rho = share * curvature
    rho += lanes.lam[middle] * penalty.l2
    return rho.reshape(-1, copies).mean(axis=1)


def _inverse(matrix: Array) -> Array:
    return _root_and_inverse(matrix)[1]


def _root_and_inverse(matrix: Array) -> tuple[Array, Array]:
    """The inverse of the Cholesky factor, and of the matrix itself, by recursive halving."""
    size = len(matrix)
    if size <= LEAF_SIZE:
        factor = lax.linalg.cholesky(matrix, symmetrize_input=False)
        identity = jnp.eye(size, dtype=matrix.dtype)
        root = lax.linalg.triangular_solve(factor, identity, left_side=True, lower=True)
        return root, root.T @ root
    half = size // 2
    top_root, top_inverse = _root_and_inverse(matrix[:half, :half])
    link = jnp.inner(matrix[half:, :half], top_root)
    bottom_root, bottom_inverse = _root_and_inverse(matrix[half:, half:] - jnp.inner(link, link))
    below = -bottom_root @ (link @ top_root)
    corner = bottom_root.T @ below
    root = jnp.block([[top_root, jnp.zeros_like(corner.T)], [below, bottom_root]])
    return root, jnp.block([[top_inverse + below.T @ below, corner.T], [corner, bottom_inverse]])
