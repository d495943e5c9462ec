"""Any optax optimiser, run on `cost` in one compiled loop."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Unpack

import jax
import jax.numpy as jnp
import numpy as np
import optax  # type: ignore[import-untyped]
from jax import Array

from jaxreg.core import descent, loops
from jaxreg.core.model import Model, Params
from jaxreg.core.status import Status
from jaxreg.edge.blocks import reading
from jaxreg.edge.call import Call
from jaxreg.edge.meshes import on_any_mesh
from jaxreg.edge.options import Data, ModelOptions, as_count
from jaxreg.optax.proximal import SCHEDULE_ROUNDING, ProxState
from jaxreg.solvers.control import is_traced

type Optimizer = optax.GradientTransformation | optax.MultiSteps


class Run(NamedTuple):
    """The last parameters, and the cost after each step."""

    params: Params
    costs: Array


class _Carry(NamedTuple):
    iterate: Any
    state: Any
    value: Array
    grad: Params


@on_any_mesh
def minimize(
    optimizer: Optimizer,
    X: Data,
    y: Data,
    lam: Data,
    *,
    steps: int,
    init: Any = None,
    **model: Unpack[ModelOptions],
) -> Run:
    """Take `steps` full-batch steps on `cost` in one jitted loop, from `init` or from zero.

    `prox_sgd` and `prox_adam` get the loss's gradient and apply this model's penalty. If they have
    a `lam` or `l1_ratio` of their own, it must end at the model's. Any other optimizer gets
    `gradient`, and gives no exact zeros.

    >>> from jaxreg.optax import prox_sgd
    >>> params, costs = minimize(prox_sgd(0.5), [[-1.0], [1.0]], [-2.0, 2.0], lam=0.5, steps=300)
    >>> params.coef.round(4).tolist(), costs.shape
    ([1.5], (300,))
    """
    if not (hasattr(optimizer, "init") and hasattr(optimizer, "update")):
        raise TypeError(f"optimizer must be one like optax.adam(0.1), not {optimizer!r}.")
    run = partial(_run, optimizer, as_count("steps", steps))

    def attempt(*hidden: object) -> Run:
        with reading(X, y, model, {"lam": lam, "init": init}, hidden) as (call, data, checked):
            # A tracer in the optimizer's closure, such as a batched learning rate, changes the
            # precision rules, and only tracing the loop shows it. The call below reuses the trace.
            hidden = () if call.traced else tuple(jax.make_jaxpr(run)(data, **checked).consts)
            if not is_traced(hidden):
                result, last_used = run(data, **checked)
                for last_lam, last_l1_ratio in last_used:
                    _require_same(call, "lam", last_lam, checked["lam"])
                    _require_same(call, "l1_ratio", last_l1_ratio, data.l1_ratio)
                if is_traced(call.fault):
                    result = jax.tree.map(partial(jnp.where, call.fault > 0, jnp.nan), result)
                return call.deliver(result)
        return attempt(*hidden)

    return attempt()


def _require_same(call: Call, name: str, own: Any, wanted: Any) -> None:
    xp: Any = jnp if is_traced(own, wanted) else np
    own, wanted = xp.asarray(own), xp.asarray(wanted)
    call.require(
        abs(own - wanted) <= SCHEDULE_ROUNDING * xp.where(wanted == 0, 1, wanted),
        Status.INVALID_OPTION,
        lambda: (
            f"The optimizer ended with {name}={own:g}, but the cost has {name}={wanted:g}. "
            f"Give {name} to minimize, and leave it out of the optimizer."
        ),
    )


@partial(jax.jit, static_argnums=(0, 1))
def _run(
    optimizer: Optimizer, steps: int, model: Model, lam: Array, init: Params | None = None
) -> tuple[Run, list[tuple[Array, Array]]]:
    """The run, and the last λ and `l1_ratio` of each proximal transformation in the optimizer."""

    def allowed(params: Params) -> Params:
        intercept = params.intercept.reshape(model.coef_shape[1:])
        return Params(model.allowed(params.coef), jnp.where(model.fit_intercept, intercept, 0))

    # A line search refuses any extra argument that its `value_fn` does not name.
    def cost(params: Params, obj_fn: object = None, grad_fn: object = None) -> Array:
        return descent.cost(allowed(params), model, lam)

    def supply(node: Any) -> Any:
        if not _is_prox(node):
            return node
        return node._replace(
            last_lam=lam, last_l1_ratio=model.l1_ratio, model_penalty=model.penalty()
        )

    zeros = Params(*(jnp.zeros(model.coef_shape[axis:], lam.dtype) for axis in (0, 1)))
    start: Any = allowed(zeros if init is None else init)
    if _parts(jax.eval_shape(optimizer.init, start), optax.ScaleBySM3State):
        start = start._replace(intercept=jnp.ravel(start.intercept))  # SM3 fails on a scalar leaf
    state = jax.tree.map(supply, optimizer.init(start), is_leaf=_is_prox)
    if isinstance(state, optax.LookaheadState):
        start = optax.LookaheadParams.init_synced(start)
    gradient = jax.grad((lambda p: model.mean_loss(allowed(p))) if _prox_has_coef(state) else cost)

    def arrive(iterate: Any, state: Any) -> _Carry:
        params = getattr(iterate, "fast", iterate)
        return _Carry(iterate, state, cost(params), gradient(params))

    def step(carry: _Carry, _: None) -> tuple[_Carry, Array]:
        extras = _accepted(
            optimizer.update,
            value=carry.value,
            grad=carry.grad,
            value_fn=cost,
            obj_fn=cost,
            grad_fn=lambda params, _: gradient(params),
        )
        updates, state = optimizer.update(carry.grad, carry.state, carry.iterate, **extras)
        iterate = optax.apply_updates(carry.iterate, updates)
        if model.bounds is not None:  # outside them the cost is flat, and would hold an iterate
            iterate = jax.tree.map(
                lambda params: params._replace(coef=model.allowed(params.coef)),
                iterate,
                is_leaf=lambda node: isinstance(node, Params),
            )
        carry = arrive(iterate, state)
        return carry, cost(_answer(carry))

    last, costs = loops.scan(step, arrive(start, state), jnp.arange(steps))
    last_used = [(node.last_lam, node.last_l1_ratio) for node in _parts(last.state, ProxState)]
    return Run(allowed(_answer(last)), costs), last_used


def _answer(carry: _Carry) -> Params:
    """Two of optax's wrappers take gradients at one point and are evaluated at another."""
    if isinstance(carry.state, optax.contrib.ScheduleFreeState):
        return optax.contrib.schedule_free_eval_params(carry.state, carry.iterate)
    return getattr(carry.iterate, "slow", carry.iterate)


def _accepted(update: Callable[..., Any], **extras: Any) -> dict[str, Any]:
    """By signature, since `MultiSteps` takes extra arguments without having the type for it."""
    parameters = inspect.signature(update).parameters
    takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    return {name: value for name, value in extras.items() if takes_any or name in parameters}


def _is_prox(node: object) -> bool:
    return isinstance(node, ProxState)


def _parts(state: Any, kind: type) -> list[Any]:
    """The states of one kind, however deeply they are chained or wrapped."""
    nodes = jax.tree.leaves(state, is_leaf=lambda node: isinstance(node, kind))
    return [node for node in nodes if isinstance(node, kind)]


def _prox_has_coef(state: Any) -> bool:
    """Whether a prox applies the penalty. In a partition it may hold only the intercept."""
    held = _parts(_parts(state, ProxState), Params)
    return any(not isinstance(params.coef, optax.MaskedNode) for params in held)
