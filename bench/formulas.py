"""The losses in NumPy. η and y have the outputs on their last axis."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import expit, log_softmax, softmax, xlogy


class Formulas(NamedTuple):
    value: Callable
    slope: Callable
    #: Of (slope, y).
    conjugate: Callable
    #: Of (η, y, move): the first-order change in the slope.
    bend: Callable
    #: Passes over the intercepts that find the null model.
    sweeps: int = 1
    #: Of (null loss, mean y): the size of a typical slope.
    unit: Callable = lambda null_loss, _: np.sqrt(2 * null_loss)

    def least(self, y):
        return -self.conjugate(0 * y, y)


def entropy(share):
    return xlogy(np.maximum(share, 0), np.maximum(share, 0))


def bend_softmax(eta, _, move):
    chance = softmax(eta, -1)
    return chance * (move - (chance * move).sum(-1, keepdims=True))


FORMULAS = {
    "squared": Formulas(
        lambda eta, y: (eta - y) ** 2 / 2,
        lambda eta, y: eta - y,
        lambda slope, y: slope * (slope / 2 + y),
        lambda eta, _, move: move + 0 * eta,
    ),
    "logistic": Formulas(
        lambda eta, y: np.logaddexp(0, eta) - y * eta,
        lambda eta, y: expit(eta) - y,
        lambda slope, y: entropy(y + slope) + entropy(1 - y - slope),
        lambda eta, _, move: expit(eta) * expit(-eta) * move,
    ),
    "poisson": Formulas(
        lambda eta, y: np.exp(eta) - y * eta,
        lambda eta, y: np.exp(eta) - y,
        lambda slope, y: entropy(y + slope) - (y + slope),
        lambda eta, _, move: np.exp(eta) * move,
        unit=lambda null_loss, mean: np.sqrt(2 * null_loss * mean.sum()),
    ),
    "multinomial": Formulas(
        lambda eta, y: -y * log_softmax(eta, -1),
        lambda eta, y: softmax(eta, -1) - y,
        lambda slope, y: entropy(y + slope),
        bend_softmax,
        sweeps=30,
    ),
}


def formulas_for(loss):
    """For a name, or for the Huber loss of `examples/huber.py`."""
    if isinstance(loss, str):
        return FORMULAS[loss]

    def slope(eta, y):
        return np.clip(eta - y, -loss.delta, loss.delta)

    return Formulas(
        lambda eta, y: slope(eta, y) * (eta - y - slope(eta, y) / 2),
        slope,
        FORMULAS["squared"].conjugate,
        lambda eta, y, move: (abs(eta - y) <= loss.delta) * move,
    )
