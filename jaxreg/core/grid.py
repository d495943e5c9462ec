"""Where a path starts, and its default λ values."""

import jax.numpy as jnp
from jax import Array

from jaxreg.core.penalties import Grouped
from jaxreg.core.problem import Problem
from jaxreg.core.safe import reciprocal

# A ridge grid starts at this multiple of the Hessian's trace, where under 1% of any
# least-squares coefficient is left.
RIDGE_HEADROOM = 100
# The default `lam_min_ratio` with at least as many rows as columns, and with fewer.
TALL_RATIO, WIDE_RATIO = 1e-4, 1e-2
# The default grid suits every column if it starts within this factor of `compute_scale_lam`.
MAX_SCALE_RATIO = 5


def smallest_null_lam(problem: Problem, null_gradient: Array) -> Array:
    """The smallest λ at which every penalised coefficient is at rest; infinite for ridge."""
    pull, l1 = problem.penalty.pull(null_gradient), problem.penalty.hold
    pulls = ~problem.penalty.free & (pull > problem.noise)
    needed = jnp.where(l1 > 0, pull / jnp.where(l1 > 0, l1, 1), jnp.inf)  # finite derivatives
    return jnp.max(jnp.where(pulls, needed, 0))


def compute_scale_lam(problem: Problem, lam_max: Array, curvature: Array) -> Array:
    """Where the grid would start if every column were penalised like the most penalised one.

    For a lasso on columns of one scale that is `lam_max`. A ridge term lowers it to the λ that
    halves a coefficient.
    """
    penalty = problem.penalty
    l1 = penalty.l1 * penalty.scale if isinstance(penalty, Grouped) else penalty.l1
    # The columns have unit size, so this changes no ratio, but it carries their sizes' derivatives.
    l1 = l1 / jnp.sqrt(jnp.where(curvature > 0, curvature, 1))
    penalised = (l1 > 0) & problem.kept
    largest = jnp.max(l1, where=penalised, initial=0)
    smallest = jnp.min(jnp.where(penalised, l1, largest))
    has_l1 = (largest > 0) & (lam_max > 0) & jnp.isfinite(lam_max)
    l1_scale = jnp.where(has_l1, lam_max, 1) * smallest * reciprocal(largest)
    l2_scale = _compute_ridge_range(problem, curvature)[1]
    return jnp.minimum(jnp.where(has_l1, l1_scale, jnp.inf), l2_scale)


def _compute_ridge_range(problem: Problem, curvature: Array) -> tuple[Array, Array]:
    """The λ at which ridge is nearly null, and the smallest λ that halves a coefficient."""
    penalised = (problem.penalty.l2 > 0) & problem.kept
    half_shrunk = curvature * reciprocal(problem.penalty.l2)
    top = RIDGE_HEADROOM * jnp.sum(half_shrunk, where=penalised) / problem.layout.outputs
    return top, jnp.min(half_shrunk, where=penalised, initial=jnp.inf)


def default_grid(
    problem: Problem,
    lam_max: Array,
    curvature: Array,
    size: int,
    ratio: Array | None,
    is_wide: Array,
    follows_scales: Array | None = None,
) -> Array:
    """`size` values that fall geometrically from `lam_max` by `ratio`.

    Ridge starts where it is nearly null instead. By default it ends where even the smallest
    column's penalty is the default ratio times its `curvature`. With `follows_scales`, any
    grid is stretched like that if its columns' scales differ by more than `MAX_SCALE_RATIO`.
    """
    widen = ratio is None
    if ratio is None:
        ratio = jnp.where(is_wide, WIDE_RATIO, TALL_RATIO)
    ridge_top, ridge_bottom = _compute_ridge_range(problem, curvature)

    is_ridge = jnp.isinf(lam_max)
    top = jnp.where(is_ridge, ridge_top, jnp.where(lam_max > 0, lam_max, 1))
    bottom = ratio * jnp.where(is_ridge & widen, ridge_bottom, top)
    if follows_scales is not None:
        scale_lam = compute_scale_lam(problem, lam_max, curvature)
        limit = jnp.minimum(MAX_SCALE_RATIO * scale_lam, top)
        bottom = jnp.where(follows_scales & ~is_ridge, ratio * limit, bottom)
    progress = jnp.arange(size, dtype=top.dtype) / max(size - 1, 1)
    return top ** (1 - progress) * bottom**progress
