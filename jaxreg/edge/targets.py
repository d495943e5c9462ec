"""Read y as its loss needs it."""

from typing import Any, NamedTuple

import numpy as np

from jaxreg.core.losses import Logistic, Loss, Multinomial, Poisson
from jaxreg.core.status import Status
from jaxreg.edge import labels
from jaxreg.edge.alignment import Outputs, align_outputs
from jaxreg.edge.call import FINITE, NON_NEGATIVE, Call
from jaxreg.edge.containers import as_vector, read_array
from jaxreg.edge.entries import AnyArray
from jaxreg.edge.frames import column_labels, declared_order
from jaxreg.edge.options import Data

# Shares of classes may miss a sum of 1 by this much, as rounded ones do.
SHARE_ROUNDING = 0.02


class Target(NamedTuple):
    #: Of shape (n,), or (n, K) for K responses or classes.
    y: AnyArray
    classes: Outputs


def read_target(
    call: Call, given: Data, loss: Loss, weights: AnyArray, classes: Data, point: Any
) -> Target:
    """`point` is the parameters at which a building block is evaluated, or None for a solver."""
    y, n, solving = read_array("y", given), len(weights), point is None
    is_multinomial = isinstance(loss, Multinomial)
    if classes is not None and not is_multinomial:
        raise ValueError("classes applies only to loss='multinomial'.")
    if y.ndim == 2 and y.shape[0] == n and y.shape[1] > 1:
        if not (loss.is_squared or is_multinomial):
            raise ValueError(
                f"y has shape {y.shape}, but several responses need loss='squared', and class "
                f"shares need loss='multinomial'. Give one column of y, shape ({n},)."
            )
        y, names = call.numbers("y", y), column_labels(given)
        call.require_each("y", y, FINITE, Status.INVALID_Y, names)
        if not is_multinomial:
            return Target(y, names)
        found = labels.read_classes(classes) or getattr(point, "classes", None) or names
        found = found or tuple(range(y.shape[1]))
        if len(found) != y.shape[1]:
            raise ValueError(f"There are {len(found)} classes, but y has {y.shape[1]} columns.")
        y = align_outputs("y", y, names, found)
        return _shares(call, y, found, weights, solving)

    y, order = as_vector("y", y, n), declared_order(given)
    if isinstance(loss, Logistic):
        return Target(*labels.encode(call, y, order, weights, need_both=solving))
    if is_multinomial:
        found = labels.read_classes(classes) or labels.find_classes(y, order, weights, point)
        return _shares(call, labels.one_hot(call, y, found, weights), found, weights, solving)
    y = call.numbers("y", y)
    call.require_each("y", y, FINITE, Status.INVALID_Y)
    if isinstance(loss, Poisson):
        name = "For loss='poisson', y"
        call.require_each(name, y * (weights > 0), NON_NEGATIVE, Status.INVALID_Y)
        is_posed = (weights @ y > 0) | (not solving)
        call.require(
            is_posed, Status.INVALID_Y, lambda: f"{name} needs a count above 0, with weight."
        )
    return Target(y, None)


def _shares(
    call: Call, y: AnyArray, classes: tuple[Any, ...], weights: AnyArray, solving: bool
) -> Target:
    xp, counted = (y[:, 0] + weights).__array_namespace__(), weights > 0
    call.require_each("y", y * counted[:, None], NON_NEGATIVE, Status.INVALID_Y)
    sums = y.sum(axis=1)
    is_whole = abs(sums - 1) <= SHARE_ROUNDING

    def not_shares() -> str:
        row = np.argmin(is_whole | ~counted)
        return (
            f"Each row of y must hold shares that sum to 1, but row {row} sums to {sums[row]:g}. "
            "Divide counts by their row's total, and give the totals as sample_weight."
        )

    def only_one() -> str:
        label = classes[np.argmax(weights @ y)]
        return f"y has only one class with weight, {label!r}. The multinomial loss needs two."

    call.require((is_whole | ~counted).all(), Status.INVALID_Y, not_shares)
    call.require(((weights @ y > 0).sum() > 1) | (not solving), Status.INVALID_Y, only_one)
    return Target(y / xp.where(is_whole, sums, 1)[:, None], classes)
