"""The building blocks: pure functions that compose with `jit`, `grad`, `vmap` and `lax.scan`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, Unpack

import jax.numpy as jnp
from jax import Array

from jaxreg.core import closed_form, descent
from jaxreg.core.model import Model, Params
from jaxreg.core.status import Status
from jaxreg.edge.call import NON_NEGATIVE, Call, calling
from jaxreg.edge.containers import read_table
from jaxreg.edge.finite import check_finite
from jaxreg.edge.inputs import read_inputs, read_params
from jaxreg.edge.meshes import on_any_mesh
from jaxreg.edge.options import MODEL_DEFAULTS, Data, ModelOptions, as_loss, with_defaults
from jaxreg.edge.sparse import is_sparse
from jaxreg.solvers.control import is_traced


def cost(params: Params, X: Data, y: Data, lam: Data, **model: Unpack[ModelOptions]) -> Array:
    """The objective J: the weighted mean loss plus `lam` times the penalty.

    >>> params = Params(coef=[2.0], intercept=0.0)
    >>> float(cost(params, [[1.0], [2.0]], [2.0, 4.0], lam=0.25))
    0.5
    """
    return _evaluate(descent.cost, X, y, model, params=params, lam=lam)


def gradient(params: Params, X: Data, y: Data, lam: Data, **model: Unpack[ModelOptions]) -> Params:
    """`jax.grad` of `cost` in `params`, with sign(0) = 0 for the L1 term."""
    return _evaluate(descent.gradient, X, y, model, params=params, lam=lam)


def gd_step(
    params: Params, X: Data, y: Data, lam: Data, lr: Data, **model: Unpack[ModelOptions]
) -> Params:
    """One jitted step of gradient descent: `params − lr · gradient`.

    For ridge this is weight decay, (1 − lr·lam)·coef − lr·∇loss.
    """
    return _evaluate(descent.gd_step, X, y, model, params=params, lam=lam, lr=lr)


def prox_step(
    params: Params, X: Data, y: Data, lam: Data, lr: Data, **model: Unpack[ModelOptions]
) -> Params:
    """One jitted gradient step on the loss, then the penalty's prox, which gives exact zeros."""
    return _evaluate(descent.prox_step, X, y, model, params=params, lam=lam, lr=lr)


def normal_equation(X: Data, y: Data, lam: Data, **model: Unpack[ModelOptions]) -> Params:
    """Ridge in closed form: (XᵀX + m·lam·diag(0, 1, …, 1))⁻¹Xᵀy, with m the total weight.

    Where that matrix is singular, the result is the solution of minimum norm.
    """
    if not as_loss(model.get("loss", "squared")).is_squared:
        raise ValueError("normal_equation needs loss='squared'. For other losses, use fit.")
    l1_ratio = model.setdefault("l1_ratio", 0.0)
    if is_traced(l1_ratio) or l1_ratio != 0:
        raise ValueError("normal_equation is ridge: leave l1_ratio out. For the lasso, use fit.")
    if model.get("lower") is not None or model.get("upper") is not None:
        raise ValueError(
            "normal_equation does not support lower and upper. Use fit with l1_ratio=0."
        )
    if is_sparse(X):
        raise TypeError("normal_equation needs a dense X. Use fit with l1_ratio=0.")
    return _evaluate(closed_form.ridge, read_table(X, keep_sparse=False), y, model, lam=lam)


@on_any_mesh
def _evaluate(
    function: Callable[..., Any], X: Data, y: Data, given: ModelOptions, **arguments: Any
) -> Any:
    with reading(X, y, given, arguments) as (call, model, checked):
        return call.deliver(function(model=model, **checked))


@contextmanager
def reading(
    X: Data, y: Data, given: ModelOptions, arguments: dict[str, Any], *others: object
) -> Iterator[tuple[Call, Model, dict[str, Any]]]:
    """Check and cast a building block's input. A tracer among `others` makes the call traced."""
    options, table = with_defaults(given, MODEL_DEFAULTS), read_table(X)
    points = arguments.keys() & {"params", "init"}
    point = (
        next((v for name in points if (v := arguments[name]) is not None), ()) if points else None
    )
    with calling(table.values, y, given, arguments, others) as call:
        model, _ = inputs = read_inputs(call, table, y, options, point)
        check_finite(call, table)
        checked = {
            name: read_params(call, name, value, table, inputs)
            if name in points
            else call.scalar(name, value, NON_NEGATIVE, Status.INVALID_LAM)
            for name, value in arguments.items()
            if name != "init" or value is not None
        }
        X, y, offset = map(call.cast, (model.X, model.y, model.offset))
        model = replace(model, X=X, y=y, offset=offset)
        if is_traced(call.fault):
            model = replace(model, weights=model.weights * jnp.where(call.fault > 0, jnp.nan, 1))
        yield call, model, checked
