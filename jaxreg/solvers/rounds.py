"""The path loop: solve a window on a working set, certify it on all columns, plan the next.

It alone decides when a λ is finished, and with which status.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxreg.core.precision import get_eps
from jaxreg.core.problem import Problem
from jaxreg.core.status import PENDING, Status
from jaxreg.solvers.certificate.assessment import Assessment, assess_trial, tighten_certificates
from jaxreg.solvers.control import choose, lane_by_lane, repeat, when
from jaxreg.solvers.ladder import Method, Rung, has_exact_alternative
from jaxreg.solvers.planning import Outlook, Plan, Tactics, plan_round
from jaxreg.solvers.records import Goal, Path, Trial
from jaxreg.solvers.working_set import improve

# Rounds without progress before exact steps take over, or give up.
PATIENCE = 2
# A working set grows geometrically, so after this many rounds on one λ only its gap shows progress.
MAX_GROWTH_ROUNDS = 30
# The path's direction is read from this many steps of λ: fewer are noisy, and more are stale.
SPAN = 3

#: Outside a trace, a function that is shown the statuses between rounds.
Watch = Callable[[Array], None] | None


class _State(NamedTuple):
    path: Path
    plan: Plan


def solve_pending(
    problem: Problem,
    goal: Goal,
    path: Path,
    outlook: Outlook,
    ladder: tuple[Rung, ...],
    width: int,
    watch: Watch = None,
) -> Path:
    """Work on `width` λ at a time until none in `path` is pending."""
    return lane_by_lane(partial(_loop, ladder, width, watch), problem, goal, path, outlook)


def _loop(
    ladder: tuple[Rung, ...],
    width: int,
    watch: Watch,
    problem: Problem,
    goal: Goal,
    path: Path,
    outlook: Outlook,
) -> Path:
    def planned(path: Path, outlook: Outlook) -> _State:
        return _State(path, plan_round(problem, goal, path, outlook, ladder, width))

    def one_round(state: _State) -> _State:
        path, plan = state
        if watch is not None:
            watch(path.status)
        arguments = problem, plan.window, plan.priority, goal.tol
        trial = choose(plan.rung, [partial(improve, *arguments, rung) for rung in ladder])
        assessment = assess_trial(problem, goal, plan.rows, trial)
        if goal.certification is not None:
            tighten = partial(tighten_certificates, problem, goal.certification, trial)
            assessment = when(assessment.needs_curvature, tighten, assessment)
        return planned(*_record(problem, goal, path, plan, trial, assessment, ladder))

    return repeat(lambda state: state.plan.unfinished, one_round, planned(path, outlook)).path


@partial(jax.jit, static_argnames="ladder", donate_argnames="path")
def _record(
    problem: Problem,
    goal: Goal,
    path: Path,
    plan: Plan,
    trial: Trial,
    assessment: Assessment,
    ladder: tuple[Rung, ...],
) -> tuple[Path, Outlook]:
    lam, live, rows = plan.window.lam, plan.window.live, plan.rows
    entries, gradient = assessment.entries._replace(params=trial.params), assessment.gradient
    tactics, stalled = _judge(problem, path, plan, trial, entries, ladder)

    n_iter = path.n_iter[rows] + trial.n_iter
    status = jnp.where(stalled, Status.STALLED, entries.status)
    status = jnp.where((status == PENDING) & (n_iter >= goal.max_iter), Status.MAX_ITER, status)
    written = jnp.where(live, rows, len(goal.lams))
    path = jax.tree.map(
        lambda whole, part: whole.at[written].set(part, mode="drop"),
        path,
        entries._replace(status=status, n_iter=n_iter),
    )

    failed = jnp.argmax(status == PENDING)
    missed = problem.penalty.times(lam[failed]).pressure(gradient[failed], problem.noise) > 1
    far = max(len(lam) - 1 - SPAN, 0)

    def pair(lanes: Array) -> Array:
        return jnp.stack([lanes[far], lanes[-1]])

    return path, Outlook(
        pair(lam), jax.tree.map(pair, trial.params), pair(gradient), missed, tactics
    )


def _judge(
    problem: Problem, path: Path, plan: Plan, trial: Trial, entries: Path, ladder: tuple[Rung, ...]
) -> tuple[Tactics, Array]:
    """Judge the method by the window's first λ, and say which λ to give up on."""
    rows, waiting = plan.rows, entries.status == PENDING
    resolution = 100 * get_eps(entries.loss.dtype) * problem.gap_unit
    # While the working set is still growing, the loss moves though the gap may not fall.
    growing = trial.solved & (jnp.abs(entries.loss - path.loss[rows]) > resolution)
    growing &= jnp.isfinite(entries.solver_gap) & (plan.tactics.attempts < MAX_GROWTH_ROUNDS)
    stuck = waiting & ~growing & ~(entries.solver_gap < 0.7 * path.solver_gap[rows])
    strikes = jnp.where(waiting[0], plan.tactics.strikes + stuck[0], 0)

    # For squared loss the Hessian is exact, so only ill-conditioning can leave most lanes unsolved,
    # unless the round was cut short, as rounds of products are.
    slow = problem.loss.is_squared & (2 * trial.solved.sum() <= len(plan.rows))
    slow &= jnp.array([rung.method is not Method.PRODUCTS for rung in ladder])[plan.rung]
    alternative = has_exact_alternative(problem, ladder, plan.rung)
    escalate = alternative & ((strikes >= PATIENCE) | slow)
    give_up = ~alternative & (strikes > PATIENCE)
    attempts = jnp.where(waiting[0] & ~give_up, plan.tactics.attempts + 1, 0)
    strikes = jnp.where(escalate | give_up, 0, strikes)
    tactics = Tactics(plan.tactics.exact | escalate, strikes, attempts)
    # A later λ that was solved on the working set may only be waiting for its columns.
    return tactics, give_up & stuck & (~trial.solved | (jnp.arange(len(rows)) == 0))
