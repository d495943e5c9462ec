"""What passes between the parts of the path solver. Fields have one row per λ."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxreg.core.model import Params
from jaxreg.solvers.certificate.bound import Certification


def per_row[T](condition: Array, first: T, second: T) -> T:
    """`jnp.where` on the leading axis of each leaf."""

    def select(first: Array, second: Array) -> Array:
        return jnp.where(condition.reshape(-1, *[1] * (first.ndim - 1)), first, second)

    return jax.tree.map(select, first, second)


class Goal(NamedTuple):
    """What to solve, and how well."""

    lams: Array
    lam_max: Array
    #: For the solvers' own gap.
    tol: Array
    max_iter: Array
    #: None for an auxiliary problem, whose gap is not reported.
    certification: Certification | None = None


class Path(NamedTuple):
    """The best iterate so far for every λ, in the caller's order."""

    params: Params
    #: Whether `params` is worth starting from.
    started: Array
    #: The certificate, and `Problem.gap`, which leaves out what rounding could hide.
    gap: Array
    solver_gap: Array
    loss: Array
    status: Array
    n_iter: Array


class Window(NamedTuple):
    """The few neighbouring λ that are solved together, largest first, and where they start."""

    lam: Array
    params: Params
    #: False in lanes that only repeat the last one to fill the window.
    live: Array
    #: Iterations left before some lane reaches `max_iter`.
    allowance: Array
    #: The lane whose Hessian the others share.
    focus: Array
    #: Whether every lane has a start of its own that may be good enough as it is.
    trusted: Array
    #: Whether the first lane goes on from an earlier round.
    resumed: Array


class Trial(NamedTuple):
    """A window after a solver has worked on it, ready to be certified."""

    params: Params
    eta: Array
    #: The slopes that the solver offers as a dual point; NaN if it has none.
    dual: Array
    n_iter: Array
    #: Whether the solver believes that it reached `tol` on the working set.
    solved: Array
    #: Whether the iterate runs off to infinity.
    diverging: Array
