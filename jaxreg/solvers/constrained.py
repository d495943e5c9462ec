"""The constrained form: search for the λ whose penalised fit just fills the constraint."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxreg.core.model import Model, Params
from jaxreg.core.precision import get_eps
from jaxreg.core.safe import reciprocal
from jaxreg.core.status import PENDING, Status
from jaxreg.core.units import Origin
from jaxreg.solvers.control import entry_point, lane_by_lane, repeat
from jaxreg.solvers.path import Request, Solution, Solved, finish, solve_prepared
from jaxreg.solvers.setup import Setup, blank_path, prepare, top_of_path, without_data

# Until a fit is too large, λ is multiplied by each of these in turn. Small steps come first,
# since overshooting into a large support is costly.
DESCENT = (0.25, 0.25, 0.25, 0.25, 0.05, 0.05, 0.05, 0.0)
# If the classes separate there is no fit at 0, and λ goes on falling by this factor.
FURTHER_DESCENT = 0.05
MAX_FITS = 60
# The norm is less certain than the objective, so fits and the search aim this far below `tol`.
EXTRA_ACCURACY = 1e-4


class _End(NamedTuple):
    """One end of the bracket on λ."""

    solution: Solution
    level: Array
    norm: Array
    #: Its pull on the next λ, which halves each time that the other end moves again.
    weight: Array


class _Search(NamedTuple):
    inside: _End
    #: Only a placeholder until some fit has broken the constraint.
    outside: _End
    request: Request
    was_inside: Array
    unfinished: Array
    fits: Array
    #: The last fit, with the iterations of all of them.
    latest: Solution


@entry_point
def solve_constrained(
    model: Model, origin: Origin, request: Request, radius: Array, *, is_ridge: bool
) -> Solved:
    """The norm is the one that `model` penalises: L2 if `is_ridge`, else L1."""
    setup = prepare(model, origin, request.fault, 1, is_ridge, request.tol)
    return Solved(
        *lane_by_lane(partial(_search, is_ridge), setup, request, radius), without_data(setup)
    )


def _search(is_ridge: bool, setup: Setup, asked: Request, radius: Array) -> tuple[Solution, Array]:
    def try_next(search: _Search) -> _Search:
        solution, level = solve_prepared(setup, search.request)
        return _narrow(setup, radius, search, solution, level, is_ridge)

    start = _begin(setup, asked, radius, is_ridge)
    search = repeat(lambda search: search.unfinished, try_next, start)
    return _certify(setup, asked.tol, radius, search, is_ridge)


@partial(jax.jit, static_argnames="is_ridge")
def _begin(setup: Setup, asked: Request, radius: Array, is_ridge: bool) -> _Search:
    """The top of the path is inside every constraint."""
    problem, top = setup.problem, top_of_path(setup)
    bound = top.lam
    if is_ridge:  # by strong convexity, the norm is at most this pull over λ
        pull = (
            jnp.sqrt(top.gradient**2 @ reciprocal(problem.penalty.l2)) * setup.units.loss_size**0.5
        )
        bound = jnp.where(top.lam > 0, 2 * pull / radius, top.lam)
    is_valid = setup.verdict == PENDING
    status = jnp.where(is_valid, Status.CONVERGED, setup.verdict)[None]
    path = blank_path(setup, setup.top, is_valid, status)
    loss = problem.mean_loss(problem.eta(setup.top))
    gap = 0 if setup.top_gap is None else setup.top_gap
    path = path._replace(gap=jnp.where(is_valid, gap, path.gap), loss=loss[None])
    solution, level = finish(setup, bound[None], path, asked.tol)
    end = _End(solution, level, jnp.zeros_like(radius), jnp.ones_like(radius))

    eps = get_eps(radius.dtype)
    request = asked._replace(
        lams=solution.lam * DESCENT[0],
        tol=0.9 * asked.tol,  # the rest is for the part of the radius that is left unused
        solver_tol=jnp.minimum(asked.tol, jnp.maximum(EXTRA_ACCURACY * asked.tol, eps**0.8)),
        init=Params(solution.coef, solution.intercept),
    )
    if asked.init is not None:
        request = request._replace(init=asked.init)
    unfinished = is_valid & (radius > 0) & (top.lam > 0)
    return _Search(end, end, request, is_valid, unfinished, jnp.int32(0), solution)


@partial(jax.jit, static_argnames="is_ridge")
def _narrow(
    setup: Setup, radius: Array, search: _Search, solution: Solution, level: Array, is_ridge: bool
) -> _Search:
    """Take in one more fit, and choose the next by the Illinois variant of regula falsi."""
    units, fits = setup.units, search.fits + 1
    coef = units.to_solver(Params(solution.coef[0], solution.intercept[0])).coef
    used = setup.problem.penalty.value(coef) * units.loss_size
    norm = jnp.sqrt(2 * used) if is_ridge else used
    new, is_inside = _End(solution, level, norm, jnp.ones_like(norm)), norm <= radius

    def updated(end: _End, moves: Array) -> _End:
        stale = end._replace(weight=end.weight * jnp.where(is_inside == search.was_inside, 0.5, 1))
        return jax.tree.map(partial(jnp.where, moves), new, stale)

    # Past the end of the descent, a fit that fails shows only that the classes separate.
    is_deep = (fits >= len(DESCENT)) & (search.outside.norm <= radius) & jnp.isfinite(radius)
    has_failed = jnp.where(
        solution.lam > 0, ~solution.converged, solution.status == Status.SEPARATED
    )
    is_void = is_deep & has_failed[0]
    inside = updated(search.inside, is_inside & ~is_void)
    outside = updated(search.outside, ~is_inside)
    bracketed = outside.norm > radius
    rounding = 8 * get_eps(radius.dtype)
    assert search.request.solver_tol is not None
    room = jnp.maximum(search.request.solver_tol, rounding)
    target = radius * (1 - room / 2)
    under, over = inside.weight * (target - inside.norm), outside.weight * (outside.norm - target)

    def between(name: str) -> Array:
        first, second = getattr(inside.solution, name), getattr(outside.solution, name)
        return jnp.where(bracketed, (over * first + under * second) / (over + under), first)

    descent = jnp.array([*DESCENT, FURTHER_DESCENT], radius.dtype).at[fits].get(mode="clip")
    lams = between("lam") * jnp.where(bracketed, 1, descent)
    request = search.request._replace(lams=lams, init=Params(between("coef"), between("intercept")))
    high, low = inside.solution.lam[0], bracketed * outside.solution.lam[0]
    unfinished = (inside.norm < radius * (1 - room)) & (high - low > rounding * high)
    unfinished &= (fits < MAX_FITS) & (solution.status[0] != Status.MAX_ITER)
    is_futile = is_void | (_gap(setup, radius, inside, is_ridge)[0] <= 2 * room)
    unfinished &= ~((fits > len(DESCENT)) & is_futile & ~bracketed)
    latest = solution._replace(n_iter=solution.n_iter + search.latest.n_iter)
    return _Search(inside, outside, request, is_inside, unfinished, fits, latest)


@partial(jax.jit, static_argnames="is_ridge")
def _certify(
    setup: Setup, tol: Array, radius: Array, search: _Search, is_ridge: bool
) -> tuple[Solution, Array]:
    solution, level = search.inside[:2]
    gap = _gap(setup, radius, search.inside, is_ridge)
    reason = jnp.where(solution.converged, search.latest.status, solution.status)
    status = jnp.where(gap <= tol, 0, jnp.where(reason == 0, Status.STALLED, reason))
    report = {"gap": gap, "converged": gap <= tol, "status": status.astype(jnp.int32)}
    return solution._replace(n_iter=search.latest.n_iter, **report), level


def _gap(setup: Setup, radius: Array, end: _End, is_ridge: bool) -> Array:
    """By weak duality, the loss is within the fit's gap plus λ times the unused penalty."""
    solution, norm = end.solution, end.norm
    unused = (radius - norm) * ((radius + norm) / 2 if is_ridge else 1)
    null_loss = setup.problem.gap_unit * setup.units.loss_size
    is_tight = (solution.lam == 0) | (unused == 0)
    gap = solution.gap + jnp.where(is_tight, 0, solution.lam * unused) / null_loss
    above_saturated = jnp.abs(1 - solution.deviance_explained)  # which no fit can beat
    return jnp.where(solution.status <= Status.STALLED, jnp.minimum(gap, above_saturated), gap)
