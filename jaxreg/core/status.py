"""How a fit ended."""

from enum import IntEnum


class Status(IntEnum):
    """The values of `Fit.status`."""

    #: The gap is within `tol`.
    CONVERGED = 0
    #: `max_iter` ran out first.
    MAX_ITER = 1
    #: Rounding stopped the gap from falling to `tol`.
    STALLED = 2
    #: Unpenalised columns separate the classes, so no finite optimum exists.
    SEPARATED = 3
    # The rest mark a wrong value under a trace, where nothing can be raised.
    INVALID_X = 4
    INVALID_Y = 5
    INVALID_SAMPLE_WEIGHT = 6
    INVALID_OFFSET = 7
    INVALID_LAM = 8
    INVALID_OPTION = 9


#: Inside the solvers only: this λ is still being worked on.
PENDING = -1
