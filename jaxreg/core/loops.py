"""`lax`'s loops, in forms that also pass the type checks of `jax.shard_map`.

There a value's type lists the mesh axes over which it varies. A loop must keep its state's types,
and a constant start does not have those of the later iterates.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
from jax import Array, lax
from jax.sharding import get_abstract_mesh
from jax.typing import ArrayLike


def while_loop[T](condition: Callable[[T], Array], body: Callable[[T], T], state: T) -> T:
    cast = _build_cast(lambda state: (condition(state), body(state)), state)
    return lax.while_loop(condition, lambda state: cast(body(state)), cast(state))


def fori_loop[T](start: ArrayLike, stop: ArrayLike, body: Callable[[Any, T], T], state: T) -> T:
    cast = _build_cast(lambda pair: body(start, pair[0]), (state, stop))
    return lax.fori_loop(start, stop, lambda index, state: cast(body(index, state)), cast(state))


def scan[T, R](step: Callable[[T, Any], tuple[T, R]], state: T, rows: Any) -> tuple[T, R]:
    cast = _build_cast(
        lambda pair: step(pair[0], jax.tree.map(lambda v: v[0], rows)), (state, rows)
    )

    def cast_step(state: T, row: Any) -> tuple[T, R]:
        state, result = step(state, row)
        return cast(state), result

    return lax.scan(cast_step, cast(state), rows)


def cond[T](condition: Array, action: Callable[[T], T], state: T) -> T:
    """Return `action(state)` if `condition`, else `state`."""
    cast = _build_cast(lambda pair: action(pair[0]), (state, condition))
    return lax.cond(condition, lambda state: cast(action(state)), lambda state: state, cast(state))


def vary_like[T](tree: T, reference: Any) -> T:
    """Return `tree`, typed as varying over every mesh axis that `reference` varies over."""
    if not (get_abstract_mesh().manual_axes and (axes := _get_varying_axes(reference))):
        return tree

    def cast_leaf(leaf: Array) -> Array:
        return lax.pcast(leaf, tuple(sorted(axes - _get_varying_axes(leaf))), to="varying")

    return jax.tree.map(cast_leaf, tree)


def _build_cast(function: Callable[[Any], Any], argument: Any) -> Callable[[Any], Any]:
    """Return a function that makes a pytree vary wherever `argument` or `function` of it does."""
    manual_axes, reference = get_abstract_mesh().manual_axes, argument
    # No axis is checked with `check_vma=False`. Otherwise `function` may close over varying values.
    if manual_axes and _get_varying_axes(lax.pcast(0, manual_axes, to="varying")).difference(
        _get_varying_axes(argument)
    ):
        reference = argument, jax.eval_shape(function, argument)
    return partial(vary_like, reference=reference)


def _get_varying_axes(tree: Any) -> set[str]:
    types = map(jax.typeof, jax.tree.leaves(tree))
    return {axis for leaf_type in types for axis in leaf_type.manual_axis_type.varying}
