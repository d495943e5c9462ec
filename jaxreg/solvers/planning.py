"""Choose the next round: which λ, where they start, on which columns and on which rung."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxreg.core.hardware import tuning
from jaxreg.core.model import Params
from jaxreg.core.problem import Problem
from jaxreg.core.status import PENDING
from jaxreg.core.sums import count_each, max_and_sums
from jaxreg.solvers.ladder import MAX_EXACT_VIEW, PER_ROW, Rung, choose_rung
from jaxreg.solvers.records import Goal, Path, Window, per_row

# Linear prediction along the path is trusted for this many times the span that it is fitted on.
MAX_EXTRAPOLATION = 6
# A working set has room for the support, this share more for surprises, and the columns forecast
# to enter, of which this many always count.
SLACK, MIN_GROWTH = 0.1, 32


class Forecast(NamedTuple):
    """Which columns are expected to enter within a window."""

    #: They are ranked by their pressure this far into it; at its end the forecast is poor.
    horizon: float
    #: The pressure from which they are expected.
    entering: float
    #: Correlated columns all seem to enter, so they count only up to this multiple of the support.
    growth: float


# A Gram matrix makes spare columns dear. On a view they cost less than another round.
THRIFTY, GENEROUS = Forecast(0.6, 1.0, 0.7), Forecast(1.0, 0.9, 8.0)


class Tactics(NamedTuple):
    """What the rounds so far have shown about the methods."""

    #: Whether the shared Hessian has struggled, so that only exact steps will do.
    exact: Array
    #: Rounds for which the largest pending λ has made no progress.
    strikes: Array
    #: Rounds that have been spent on that λ.
    attempts: Array

    @property
    def retrying(self) -> Array:
        return self.attempts > 0


class Outlook(NamedTuple):
    """Two solved points, the nearer one last, that show where the path is heading."""

    lam: Array
    params: Params
    gradient: Array
    #: The columns that keep the last round's first failed λ from converging.
    missed: Array
    tactics: Tactics

    @classmethod
    def from_top(cls, goal: Goal, top: Params, gradient: Array) -> Outlook:
        point = jnp.minimum(goal.lam_max, goal.lams.max()), top, gradient
        lam, params, gradients = jax.tree.map(lambda leaf: jnp.stack([leaf, leaf]), point)
        tactics = Tactics(jnp.bool_(False), jnp.int32(0), jnp.int32(0))
        return cls(lam, params, gradients, jnp.zeros_like(gradient, bool), tactics)


class Plan(NamedTuple):
    unfinished: Array
    #: The window's rows in the path.
    rows: Array
    window: Window
    #: Per column, its claim to a place in the working set.
    priority: Array
    rung: Array
    tactics: Tactics


@partial(jax.jit, static_argnames=("ladder", "width"))
def plan_round(
    problem: Problem, goal: Goal, path: Path, outlook: Outlook, ladder: tuple[Rung, ...], width: int
) -> Plan:
    rows, window = _next_window(problem, goal, path, outlook, width)
    forecast = GENEROUS if problem.design.takes_views or tuning().has_room else THRIFTY
    lam = window.lam[int(forecast.horizon * (width - 1))]
    gradient = _extend(outlook.gradient, _distance(goal, outlook, lam, linear=True))
    pressure = problem.penalty.times(lam).pressure(gradient, problem.noise).astype(jnp.float32)
    claim = jnp.where(outlook.missed, 2 * jnp.fmax(pressure, 1), jnp.fmax(pressure, 0))
    support = problem.penalty.is_active((window.params.coef != 0).any(axis=0).astype(lam.dtype))
    priority = problem.bundled(jnp.where(support | (problem.penalty.l1 == 0), jnp.inf, claim))

    size, expected, penalised = count_each(
        priority == jnp.inf,
        priority > forecast.entering,
        problem.kept & ~problem.penalty.times(window.lam[0]).free,
    )
    p, is_lasso, growth = problem.size, ~problem.has_ridge, _least_growth(problem, priority)
    needed = (1 + SLACK) * size + jnp.minimum(expected - size, forecast.growth * size + growth)
    if problem.penalty.is_plain and problem.copies == 1:
        most = jnp.maximum(PER_ROW * problem.y.size, size + growth)
        needed = jnp.where(is_lasso, jnp.minimum(needed, most), needed)
    elif problem.is_grouped:
        ahead = _distance(goal, outlook, window.lam[-1], linear=False)
        most = size + growth + _trend(problem, outlook, ahead)
        needed = jnp.minimum(needed, jnp.maximum(most, len(problem.weights) * problem.copies))
    needed = jnp.minimum(needed, p)
    # Exact steps suit unpenalised fits, but large sparse least squares is far cheaper by products.
    by_products = problem.design.takes_views and problem.loss.is_squared
    most_exact = MAX_EXACT_VIEW * problem.copies if by_products else p
    exact = outlook.tactics.exact | ((penalised == 0) & (needed <= most_exact))
    rung = choose_rung(ladder, needed, exact, is_lasso)
    return Plan(window.live[0], rows, window, priority, rung, outlook.tactics)


def _least_growth(problem: Problem, priority: Array) -> Array | int:
    """Part of a group may feel no pressure to enter, so there is room for the most pressed one."""
    least = MIN_GROWTH * problem.bundle
    if not problem.is_grouped:
        return least
    highest = jnp.max(priority, where=priority < jnp.inf, initial=1)
    return least + count_each(priority == highest)[0]


def _trend(problem: Problem, outlook: Outlook, ahead: Array) -> Array:
    """How many coefficients enter at the pace so far. Pressure overrates it on large supports."""
    far, near = jax.vmap(problem.penalty.is_active)(outlook.params.coef)
    before, now, missed = count_each(far, near, outlook.missed & ~near)
    return jnp.maximum(now - before, 0) * ahead + missed


def _next_window(
    problem: Problem, goal: Goal, path: Path, outlook: Outlook, width: int
) -> tuple[Array, Window]:
    """The largest pending λ, each starting from its own iterate or from a prediction."""
    size = jnp.maximum(jnp.log(goal.lams), -1e30).astype(jnp.float32)  # finite at λ = 0
    size, rows = lax.top_k(jnp.where(path.status == PENDING, size, -jnp.inf), width)
    live = size > -jnp.inf
    rows = jnp.where(live, rows, rows[live.sum() - 1])
    lam, started = goal.lams[rows], path.started[rows]

    ahead = _distance(goal, outlook, lam, linear=problem.loss.is_squared)

    def predicted(ahead: Array) -> Params:
        coef, intercept = (_extend(pair, ahead) for pair in outlook.params)
        return Params(problem.penalty.confine(coef, outlook.params.coef[1]), intercept)

    own = jax.tree.map(lambda leaf: leaf[rows], path.params)
    params = per_row(started, own, jax.vmap(predicted)(ahead))
    # A λ that has already failed gets its own Hessian.
    focus = jnp.where(outlook.tactics.retrying, 0, width // 2)
    most_iter, guessed = max_and_sums(path.n_iter[rows], [(~started).astype(jnp.int32)])
    trusted = (most_iter == 0) & (guessed == 0) & ~outlook.tactics.retrying
    allowance = goal.max_iter - most_iter
    return rows, Window(lam, params, live, allowance, focus, trusted, outlook.tactics.retrying)


def _distance(goal: Goal, outlook: Outlook, lam: Array, linear: bool) -> Array:
    """How far `lam` lies past the outlook's nearer point, in units of the span between the two."""

    def position(lam: Array) -> Array:
        lam = jnp.minimum(lam, goal.lam_max)
        return lam if linear else jnp.log(lam)

    far, near = position(outlook.lam)
    ahead = (position(lam) - near) / (near - far)
    return jnp.where(jnp.isfinite(ahead), jnp.clip(ahead, 0, MAX_EXTRAPOLATION), 0)


def _extend(pair: Array, ahead: Array) -> Array:
    return pair[1] + ahead * (pair[1] - pair[0])
