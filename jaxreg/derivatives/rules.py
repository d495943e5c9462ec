"""Give a value that is already known its derivatives, of every order and in both modes.

Nothing here is evaluated unless it is differentiated. `inputs` may have derivatives; `known` is
whatever else the functions need, and has none.
"""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
from jax import lax
from jax.custom_derivatives import SymbolicZero

from jaxreg.core.loops import vary_like
from jaxreg.solvers.control import arithmetic, is_traced


def as_formula[T](formula: Callable[[Any, Any], T], value: T, inputs: Any, known: Any) -> T:
    """`value`, which is `formula(inputs, known)`."""

    def tangent(_: T, inputs: Any, changes: Any, known: Any) -> T:
        return _push(lambda inputs: formula(inputs, known), inputs, changes)

    if not is_traced(inputs):
        return value
    return _with_tangent(tangent, vary_like(value, (inputs, known)), inputs, known)


def as_root[T](
    conditions: Callable[[T, Any, Any], T],
    solve: Callable[[Callable[[T], T], T, Any], T],
    value: T,
    inputs: Any,
    known: Any,
) -> T:
    """`value`, at which `conditions(value, inputs, known)` is zero.

    Their Jacobian in `value` must be symmetric, and `solve(jacobian, b, known)` must invert it.
    """

    def tangent(value: T, inputs: Any, changes: Any, known: Any) -> T:
        def jacobian(step: T) -> T:
            return jax.jvp(lambda value: conditions(value, inputs, known), (value,), (step,))[1]

        push = _push(lambda x: conditions(value, x, known), inputs, changes)
        return lax.custom_linear_solve(
            jacobian,
            jax.tree.map(operator.neg, push),
            lambda _, b: solve(jacobian, b, known),
            symmetric=True,
        )

    return _with_tangent(tangent, vary_like(value, (inputs, known)), inputs, known)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _with_tangent(tangent: Callable[..., Any], value: Any, inputs: Any, known: Any) -> Any:
    return value


@partial(_with_tangent.defjvp, symbolic_zeros=True)
def _(tangent: Callable[..., Any], primals: Any, tangents: Any) -> Any:
    # Calling itself gives the value its derivative inside `tangent`, hence the higher orders.
    value, (_, inputs, known) = _with_tangent(tangent, *primals), primals
    # This may run long after the call that it belongs to.
    with arithmetic(jax.tree.leaves(value)[0].dtype, traced=True):
        return value, vary_like(tangent(value, inputs, tangents[1], known), value)


def _push[T](function: Callable[[Any], T], inputs: Any, changes: Any) -> T:
    """`jax.jvp`, without the work for the inputs that do not change, such as all of X."""
    (leaves, structure), changes = jax.tree.flatten(inputs), jax.tree.leaves(changes)
    moving = {i: change for i, change in enumerate(changes) if not isinstance(change, SymbolicZero)}

    def of_moving(moved: dict[int, Any]) -> T:
        return function(
            jax.tree.unflatten(structure, [moved.get(*leaf) for leaf in enumerate(leaves)])
        )

    return jax.jvp(of_moving, ({i: leaves[i] for i in moving},), (moving,))[1]
