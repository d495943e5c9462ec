"""Regularized linear and logistic regression in JAX, with a certificate for every fit."""

import importlib as _importlib
import typing as _typing

from jaxreg.core.design import SparseMatrix
from jaxreg.core.losses import Logistic, Loss, Multinomial, Poisson, Squared
from jaxreg.core.model import Params
from jaxreg.core.penalties import soft_threshold
from jaxreg.core.status import Status
from jaxreg.edge import serialization as _serialization
from jaxreg.edge.blocks import cost, gd_step, gradient, normal_equation, prox_step
from jaxreg.edge.devices import shard, spread
from jaxreg.edge.fitting import fit, fit_constrained, fit_path, lam_max
from jaxreg.edge.messages import ConvergenceWarning
from jaxreg.edge.relaxed import relax
from jaxreg.edge.result import Fit
from jaxreg.edge.sparse import as_sparse
from jaxreg.selection.criteria import Criteria, information_criteria
from jaxreg.selection.cross_validation import cross_validate
from jaxreg.selection.result import CrossValidation

__all__ = [
    "ConvergenceWarning",
    "Criteria",
    "CrossValidation",
    "Fit",
    "Logistic",
    "Loss",
    "Multinomial",
    "Params",
    "Poisson",
    "SparseMatrix",
    "Squared",
    "Status",
    "as_sparse",
    "cost",
    "cross_validate",
    "fit",
    "fit_constrained",
    "fit_path",
    "gd_step",
    "gradient",
    "information_criteria",
    "lam_max",
    "normal_equation",
    "prox_step",
    "relax",
    "shard",
    "soft_threshold",
    "spread",
]

_serialization.register()

if _typing.TYPE_CHECKING:
    from jaxreg import optax as optax
    from jaxreg import plot as plot
    from jaxreg import sklearn as sklearn
else:

    def __getattr__(name: str) -> object:
        # Loaded on first use, so that only their users need and wait for these libraries.
        if name in ("optax", "plot", "sklearn"):
            return _importlib.import_module(f"jaxreg.{name}")
        raise AttributeError(f"module 'jaxreg' has no attribute {name!r}")
