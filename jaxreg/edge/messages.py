"""The warning for fits that did not converge."""

import inspect
import os
import traceback
import warnings
from contextvars import ContextVar
from itertools import takewhile

import numpy as np

from jaxreg.core.status import Status

PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep

REMEDIES = {
    Status.MAX_ITER: "max_iter ran out; raise it.",
    Status.STALLED: (
        "rounding keeps the gap above tol; use float64, a larger lam (a smaller radius) or a "
        "looser tol, drop nearly dependent columns, or centre X and y if their means are huge."
    ),
    Status.SEPARATED: (
        "unpenalised columns separate the classes, or the zero counts from the rest, and under "
        "separation no finite optimum exists; give those columns a penalty "
        "(lam > 0 and penalty_factor > 0)."
    ),
}


class ConvergenceWarning(UserWarning):
    """Some λ was not certified to `tol`. Its fit is the last iterate."""


#: The estimators set a subclass that scikit-learn's warning filters match too.
WARNING_CATEGORY = ContextVar("warning_category", default=ConvergenceWarning)


def warn_if_unconverged(lams: np.ndarray, status: np.ndarray, where: str = "") -> None:
    reasons = [
        f"At lam = {listed(lams[status == code])}: {remedy}"
        for code, remedy in REMEDIES.items()
        if code in status
    ]
    if reasons:
        summary = f"{np.count_nonzero(status)} of {status.size} fits did not converge{where}."
        warn(" ".join([summary, *reasons]))


def warn(message: str) -> None:
    """Point at the first caller outside this package."""
    files = (frame.f_code.co_filename for frame, _ in traceback.walk_stack(inspect.currentframe()))
    depth = len(list(takewhile(lambda name: name.startswith(PACKAGE), files)))
    warnings.warn(message, WARNING_CATEGORY.get(), stacklevel=depth + 1)


def listed(lams: np.ndarray) -> str:
    shown = [f"{lam:.4g}" for lam in lams]
    return ", ".join(shown if len(shown) <= 6 else [*shown[:4], "...", shown[-1]])
