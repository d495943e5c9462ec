"""Whether a score can still improve below the smallest λ of a grid."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxreg.core.grid import MAX_SCALE_RATIO

# Projected gains, as fractions of `Curve.unit`, that justify an extension and a warning.
MIN_SEARCH_GAIN, MIN_WARNING_GAIN = 1e-3, 1e-2
# A smaller fraction of the null deviance justifies neither a warning nor a search of a plateau.
NEGLIGIBLE_DEVIANCE = 1e-3
# At a penalty strength s, a column's shrinkage costs about s² of the residual deviance.
MAX_PENALTY_STRENGTH = 0.02
# A path interpolates if its unexplained deviance is under the first value, and fell by the second
# factor over the last decade of λ.
INTERPOLATION_DEVIANCE, INTERPOLATION_DECAY = 0.1, 3
# The unexplained deviance is round-off below this multiple of the machine epsilon.
ROUNDOFF_FACTOR = 100


class Curve(NamedTuple):
    """A score along a grid, on the host."""

    name: str
    #: Per λ; lower is better. Not finite where the λ cannot be chosen.
    cost: np.ndarray
    #: Per λ, the difference in cost that noise can explain. NaN if that is unknown.
    standard_error: np.ndarray
    #: What gains are measured against: the distance of the best cost from a perfect one.
    unit: float
    #: Whether the score can stay constant while the fit changes, as misclassification does.
    is_stepwise: bool = False


class Trend(NamedTuple):
    """A curve with its path. `lams` may be in any order."""

    lams: np.ndarray
    #: Per λ, the fraction of the null deviance that the fit leaves on the training rows.
    unexplained: np.ndarray
    curve: Curve

    def may_improve(self, get_scale_lam: Callable[[], float]) -> bool:
        """Whether smaller λ values are worth fitting. See `compute_scale_lam` for the argument."""
        curve, last = self.curve, self.lams.argmin()
        unexplained = self.unexplained[last]
        if not self._has_last_cost() or self._is_exact():
            return False
        best = np.nanargmin(curve.cost)
        regret = curve.cost[last] - curve.cost[best]
        if self._project_gain(curve.cost) - regret > MIN_SEARCH_GAIN * curve.unit:
            return True

        # The score has not clearly turned, and the fit is still changing.
        is_undecided = regret <= np.nan_to_num(curve.standard_error[best])
        is_changing = self._project_gain(self.unexplained) > MIN_SEARCH_GAIN * unexplained
        can_jump = curve.is_stepwise and unexplained > NEGLIGIBLE_DEVIANCE
        if is_undecided and is_changing and (can_jump or not self._is_interpolating()):
            return True
        return self.has_hidden_columns(get_scale_lam, MAX_PENALTY_STRENGTH)

    def has_hidden_columns(self, get_scale_lam: Callable[[], float], max_strength: float) -> bool:
        """Whether some column's scale is so small that its penalty is still over `max_strength`.

        The score says nothing about such a column.
        """
        unexplained = self.unexplained[self.lams.argmin()]
        if self._is_exact() or self._is_interpolating():
            return False
        scale_lam = get_scale_lam()
        strength = self.lams.min() / (scale_lam * np.sqrt(unexplained))
        return self.lams.max() > MAX_SCALE_RATIO * scale_lam and strength > max_strength

    def is_improving_materially(self, get_scale_lam: Callable[[], float]) -> bool:
        """Whether the last λ is the best, and a smaller one would gain about 1% or more."""
        cost, unit = self.curve.cost, self.curve.unit
        if not self._has_last_cost() or not unit or cost[self.lams.argmin()] > np.nanmin(cost):
            return False
        gain = self._project_gain(cost) / unit
        if gain > MIN_WARNING_GAIN and self._project_gain(self.unexplained) > NEGLIGIBLE_DEVIANCE:
            return True
        # The projection misses what strongly penalised columns have yet to contribute.
        return gain > MIN_SEARCH_GAIN and self.has_hidden_columns(
            get_scale_lam, MIN_WARNING_GAIN**0.5
        )

    def _is_exact(self) -> bool:
        """Whether the score is perfect or the fit's residual is round-off."""
        roundoff = ROUNDOFF_FACTOR * np.finfo(self.lams.dtype).eps
        return not self.curve.unit or self.unexplained[self.lams.argmin()] < roundoff

    def _has_last_cost(self) -> bool:
        return bool(np.isfinite(self.curve.cost[self.lams.argmin()]))

    def _find_earlier_index(self, factor: float) -> np.intp:
        """The smallest scored λ that is `factor` times the last, or failing that the largest."""
        scored = np.flatnonzero(np.isfinite(self.curve.cost))
        scored = scored[np.argsort(self.lams[scored])]
        position = np.searchsorted(self.lams[scored], factor * self.lams.min())
        return scored[min(int(position), len(scored) - 1)]

    def _project_gain(self, values: np.ndarray) -> float:
        """How far `values` would fall from the last λ to λ = 0, by linear extrapolation in λ."""
        last, earlier = self.lams.argmin(), self._find_earlier_index(2)
        span = self.lams[earlier] - self.lams[last]
        return (values[earlier] - values[last]) * (self.lams[last] / span) if span else 0.0

    def _is_interpolating(self) -> bool:
        earlier = self.unexplained[self._find_earlier_index(10)]
        limit = min(INTERPOLATION_DEVIANCE, earlier / INTERPOLATION_DECAY)
        return bool(self.unexplained[self.lams.argmin()] < limit)
