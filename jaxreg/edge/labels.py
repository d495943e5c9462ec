"""Labels of classes and of groups."""

from collections.abc import Sequence
from numbers import Number
from typing import Any, NamedTuple

import numpy as np

from jaxreg.core.status import Status
from jaxreg.edge.call import FINITE, Call
from jaxreg.edge.containers import read_array
from jaxreg.edge.entries import AnyArray, is_missing
from jaxreg.edge.options import Data
from jaxreg.solvers.control import frozen, is_traced

# So many labels, most of them on one row only, are taken for measurements.
MANY_CLASSES = 20


class Labels(NamedTuple):
    #: In [0, 1].
    y: AnyArray
    #: The (negative, positive) labels, where they are known and are not 0 and 1.
    classes: tuple[Any, Any] | None


def encode(
    call: Call, labels: AnyArray, order: list[Any] | None, weights: AnyArray, need_both: bool
) -> Labels:
    """Values in [0, 1] are proportions. Of two other labels, the last in `order` is positive."""
    y = call.numbers("y", labels if order is None and _are_plain(labels) else _ranks(labels, order))
    call.require_each("y", y, FINITE, Status.INVALID_Y)

    xp, counted = (y + weights).__array_namespace__(), weights > 0
    low, high = xp.where(counted, y, np.inf).min(), xp.where(counted, y, -np.inf).max()
    are_shares = (low >= 0) & (high <= 1)

    def found() -> list[Any]:
        return _list_labels(labels[counted][np.unique(y[counted], return_index=True)[1]])

    def too_many() -> str:
        values = found()
        return (
            f"y must have two labels, or proportions in [0, 1], but has {len(values)}: "
            f"{shown(values)}. For more classes, use loss='multinomial'."
        )

    def only_one() -> str:
        rows = "" if counted.all() else " on the rows with positive sample_weight"
        return f"y has only one class, {found()[0]!r}{rows}. The logistic loss needs both."

    at_most_two = ((y == low) | (y == high) | ~counted).all()
    call.require(are_shares | at_most_two, Status.INVALID_Y, too_many)
    # A mini-batch of all 0 or all 1 has a cost, though no optimum.
    unambiguous = are_shares & (((high > 0) & (low < 1)) | (not need_both))
    call.require((low < high) | unambiguous, Status.INVALID_Y, only_one)

    shares = xp.where(y < 0, 0, xp.where(y > 1, 1, y))  # clip would halve the derivative at 0 and 1
    known = not is_traced(are_shares) and not are_shares
    return Labels(xp.where(are_shares, shares, y == high), tuple(found()) if known else None)


def _are_plain(labels: AnyArray) -> bool:
    """Whether the labels are numbers that survive conversion to floats."""
    if is_traced(labels) or labels.dtype.kind in "iu":
        return is_traced(labels) or bool(abs(labels).max() <= 2**53)
    if labels.dtype.kind == "O":
        return all(isinstance(label, Number | np.bool_) or is_missing(label) for label in labels)
    return labels.dtype.kind not in "USTmM"


def _ranks(labels: np.ndarray, order: list[Any] | None) -> np.ndarray:
    """They start at 2, so that they are never taken for proportions."""
    codes = codes_of(labels, distinct(labels, order))
    return np.where(codes < 0, np.nan, codes + 2)


def read_classes(given: Data) -> tuple[Any, ...] | None:
    if given is None:
        return None
    labels = read_array("classes", given)
    if is_traced(labels):
        raise TypeError("classes sets the result's shape, so under jit close over it.")
    if labels.ndim != 1 or not 2 <= len(distinct(labels, None)) == len(labels):
        raise ValueError(f"classes must list two or more different labels, not {given!r}.")
    return tuple(_list_labels(labels))


def find_classes(
    labels: AnyArray, order: list[Any] | None, weights: AnyArray, point: Any
) -> tuple[Any, ...]:
    """Those of the rows with weight. A `point` knows its own, or at least their number."""
    if known := getattr(point, "classes", None):
        return known
    count = np.shape(getattr(point, "intercept", 0))[-1:]
    if is_traced(labels):
        if not count:
            raise TypeError(
                "y is traced, so its classes are unknown. Give classes=range(K), or a one-hot y."
            )
        return tuple(range(*count))
    weights = frozen(weights)
    labels = labels if is_traced(weights) else labels[np.asarray(weights) > 0]
    found = distinct(labels, order)
    if count and len(found) < count[0]:  # a mini-batch
        return tuple(range(*count))
    if len(found) > max(len(labels) / 2, MANY_CLASSES):
        raise ValueError(
            f"y has {len(found):,} labels in {len(labels):,} rows: {shown(found)}. For "
            "measurements, use another loss. If these are classes, list them in classes."
        )
    return found


def one_hot(call: Call, labels: AnyArray, classes: tuple[Any, ...], weights: AnyArray) -> AnyArray:
    if is_traced(labels):
        if not all(isinstance(label, Number) for label in classes):
            raise TypeError(f"y is traced, so classes must be numbers, not {shown(classes)}.")
        matches = labels[:, None] == np.array(classes)
    else:
        matches = codes_of(labels, classes)[:, None] == np.arange(len(classes))
    is_known = matches.any(axis=1) | (weights == 0)

    def message() -> str:
        row = int(is_known.argmin())
        (label,) = _list_labels(labels[row : row + 1])
        if is_missing(label):
            return f"y has a missing value in row {row}."
        return f"y has {label!r} in row {row}, which is not among the classes {shown(classes)}."

    call.require(is_known.all(), Status.INVALID_Y, message)
    return matches.astype(call.dtype)


def distinct(labels: np.ndarray, order: list[Any] | None) -> tuple[Any, ...]:
    """Sorted, or in their declared `order`, and without missing values."""
    values = _list_labels(labels if labels.dtype == object else np.unique(labels))
    present = {
        label for label in values if not is_missing(label) and label not in (np.inf, -np.inf)
    }
    if order is not None:
        return tuple(label for label in order if label in present)
    is_uniform = len(set(map(type, present))) == 1 or all(isinstance(v, Number) for v in present)
    return tuple(sorted(present, key=None if is_uniform else str))


def codes_of(labels: np.ndarray, known: Sequence[Any]) -> np.ndarray:
    """Each label's position among those `known`, or −1."""
    rows: AnyArray = slice(None)
    if labels.dtype != object:
        labels, rows = np.unique(labels, return_inverse=True)
    places = {label: place for place, label in enumerate(known)}
    codes = [-1 if is_missing(label) else places.get(label, -1) for label in _list_labels(labels)]
    return np.array(codes)[rows]


def _list_labels(labels: np.ndarray) -> list[Any]:
    """As Python scalars, except for dates and durations, which `tolist` may turn into integers."""
    return list(labels) if labels.dtype.kind in "mM" else labels.tolist()


def shown(labels: Sequence[Any]) -> str:
    return ", ".join(map(repr, labels[:6])) + (", ..." if len(labels) > 6 else "")
