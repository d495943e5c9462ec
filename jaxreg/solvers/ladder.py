"""The rungs a window can be solved on: a method, and a static working-set size."""

import math
from enum import Enum
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxreg.core.hardware import tuning
from jaxreg.core.problem import Problem
from jaxreg.solvers.control import is_traced

# The most columns that a tableau is used for by choice.
MAX_TABLEAU = 128
EXACT_CAPACITIES = (MAX_TABLEAU, 512, 1024, 2048, 4096)
# The largest square matrix that is formed by choice. The top rung may be a quarter larger.
MAX_MATRIX = 4096
# Classes have no Woodbury identity, so past this size a matrix pays only if there are more rows.
MAX_COUPLED_MATRIX = 512
# Groups go on entering long after the lasso would have run out of rows.
MORE_FOR_GROUPS = (2880, 8192)
# A view forms a Gram matrix by products, which are better spent on iterations unless X is this
# narrow or short.
MAX_VIEW_MATRIX = 448
VIEW_CAPACITIES = (512, 2048, 4096, 8192, 16384, 32768, 131072)
# Exact steps on this many columns take about a second, as a whole fit on a sparse X often does.
MAX_EXACT_VIEW = 1024
# The lasso keeps at most one column per row, so it needs room for only a few more than that.
PER_ROW = 1.3
# With a ridge term, pivoting starts afresh at every λ, which pays only for this few columns.
FEW_COLUMNS = 56
# Above this many entries, even a design with few columns is worth gathering from.
MANY_ENTRIES = 2**20
# A tableau of this size stays in the first-level cache, which matters up to this many entries.
TINY_CAPACITY, FEW_ENTRIES = 48, 2**16


class Method(Enum):
    ACTIVE_SET = "a shared Hessian and pivots"
    ADMM = "a shared Hessian and its inverse"
    PRODUCTS = "a shared Hessian that is never formed"
    EXACT = "exact steps, one λ after another"


class Rung(NamedTuple):
    method: Method
    #: In coefficients.
    capacity: int


def working_set_sizes(problem: Problem) -> list[int]:
    """The static sizes for a problem, ascending. The last holds all coefficients."""
    n, p = len(problem.weights), problem.size // problem.copies
    if problem.design.takes_views:
        return _up_to(problem, VIEW_CAPACITIES)
    if n * p > MANY_ENTRIES and 100 < p < 2 * MAX_TABLEAU:
        return _up_to(problem, (p // 3,))
    if problem.is_grouped:
        return _up_to(problem, tuning().capacities + MORE_FOR_GROUPS)
    # Most wide paths end on this rung, so it is cut to fit, and takes the place of any near it.
    full = 16 * math.ceil(PER_ROW * problem.y.size / problem.copies / 16)
    if not MAX_TABLEAU < full <= MAX_MATRIX or tuning().has_room:
        return _up_to(problem, tuning().capacities)
    others = (k for k in tuning().capacities if k == MAX_TABLEAU or not 0.8 < k / full < 1.25)
    return _up_to(problem, (full, *others))


def _up_to(problem: Problem, capacities: tuple[int, ...]) -> list[int]:
    """`capacities` count the rows of the Hessian's block."""
    sizes = {-(-size * problem.copies // problem.bundle) * problem.bundle for size in capacities}
    # Gathering most of the columns would cost more than it saves.
    return [size for size in sorted(sizes) if 1.25 * size <= problem.size] + [problem.size]


def _can_pivot(problem: Problem) -> bool:
    return problem.bundle == 1 and not problem.is_grouped


def build_ladder(problem: Problem) -> tuple[Rung, ...]:
    """Every rung for a problem. Some rung holds all coefficients."""
    sizes, copies = working_set_sizes(problem), problem.copies
    n, p = len(problem.weights), problem.size // copies
    rows = p if problem.is_coupled else n
    largest = 0 if problem.design.takes_views and min(rows, p) > MAX_VIEW_MATRIX else MAX_MATRIX
    if problem.is_coupled:
        largest = min(largest, max(n, MAX_COUPLED_MATRIX))
    # Small problems are traced in order to be solved by the thousand, which repays one more rung.
    tiny = [TINY_CAPACITY] * (is_traced(problem) and 2 * TINY_CAPACITY <= p <= FEW_ENTRIES / n)
    most_pivots = min(MAX_TABLEAU, largest) * _can_pivot(problem)
    exact = _up_to(problem, EXACT_CAPACITIES)
    return (
        *(Rung(Method.ACTIVE_SET, k) for k in tiny + sizes if k <= most_pivots),
        *(
            Rung(Method.ADMM if min(k // copies, rows) <= largest else Method.PRODUCTS, k)
            for k in sizes
        ),
        *(Rung(Method.EXACT, k) for k in exact if k // copies < 1.25 * MAX_MATRIX),
    )


def shortened(ladder: tuple[Rung, ...]) -> tuple[Rung, ...]:
    """The exact rungs, after the one other that holds all coefficients."""
    exact = tuple(rung for rung in ladder if rung.method is Method.EXACT)
    return ladder[-len(exact) - 1], *exact


def window_width(problem: Problem, count: int) -> int:
    """How many of `count` λ values to solve together."""
    (n, p), small = problem.design.shape, MAX_TABLEAU
    # In small least squares a round's overhead outweighs its arithmetic.
    is_small = problem.loss.is_squared and p <= small and n <= 2 * small and _can_pivot(problem)
    usual = tuning().view_width if problem.design.takes_views else tuning().width
    return min(count, small if is_small else usual)


def choose_rung(ladder: tuple[Rung, ...], needed: Array, exact: Array, is_lasso: Array) -> Array:
    """The smallest rung that has the `needed` capacity; of a suitable method, if there is one."""
    capacities = jnp.array([rung.capacity for rung in ladder], jnp.float32)
    is_exact = jnp.array([rung.method is Method.EXACT for rung in ladder])
    pivots = jnp.array([rung.method is Method.ACTIVE_SET for rung in ladder])
    unsuited = (is_exact != exact) | (pivots & ~is_lasso & (capacities > FEW_COLUMNS))
    cost = jnp.where(unsuited, capacities + capacities.max(), capacities)
    return jnp.argmin(jnp.where(capacities >= needed, cost, jnp.inf)).astype(jnp.int32)


def get_max_exact_size(problem: Problem) -> int:
    """Return the most columns on which exact methods cost little more than iterations can."""
    return MAX_EXACT_VIEW if problem.design.takes_views else int(1.25 * MAX_MATRIX)


def has_exact_alternative(problem: Problem, ladder: tuple[Rung, ...], index: Array) -> Array:
    largest = max((rung.capacity for rung in ladder if rung.method is Method.EXACT), default=0)
    largest = min(largest, get_max_exact_size(problem) * problem.copies)
    covered = [rung.method is not Method.EXACT and rung.capacity <= largest for rung in ladder]
    return jnp.array(covered)[index]
