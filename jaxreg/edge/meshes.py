"""Calls on sharded arrays. The compiler partitions the solvers, so they run on Auto axes."""

from collections.abc import Callable, Iterable
from functools import wraps
from typing import Any

import jax
from jax import Array
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec, auto_axes, get_abstract_mesh

from jaxreg.solvers.control import is_staged, is_traced


def with_auto_axes(mesh: Mesh) -> Mesh:
    return Mesh(mesh.devices, mesh.axis_names, (AxisType.Auto,) * len(mesh.axis_names))


def replicated[T](tree: T, mesh: Mesh | None = None) -> T:
    """Arrays on a mesh, whole on every device, where every process can read them."""

    def whole(leaf: Any) -> Any:
        if is_traced(leaf) or not isinstance(leaf, Array):
            return leaf
        target = getattr(leaf.sharding, "mesh", None) if mesh is None else mesh
        return leaf if target is None else _moved(leaf, target, PartitionSpec())

    return jax.tree.map(whole, tree)


def to_host(tree: Any) -> Any:
    """`jax.device_get`, even for arrays that span processes."""
    return jax.device_get(replicated(tree))


def on_any_mesh[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    """Let `function` take arrays on Explicit axes. Its results are then replicated on those."""

    @wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        leaves, structure = jax.tree.flatten((args, kwargs), _holds_no_arrays)
        arrays = {i: leaf for i, leaf in enumerate(leaves) if isinstance(leaf, Array)}
        meshes = {i: jax.typeof(array).sharding.mesh for i, array in arrays.items()}
        placed: list[Any] = [arrays[i] for i, mesh in meshes.items() if not mesh.empty]
        if not placed and not get_abstract_mesh().empty and not is_staged(arrays):
            with jax.set_mesh(None):  # or every device would repeat the same work
                return function(*args, **kwargs)
        if not any(mesh.explicit_axes for mesh in meshes.values()):
            return function(*args, **kwargs)
        largest = max(placed, key=lambda array: array.size)

        def with_arrays(arrays: dict[int, Array]) -> T:
            args, kwargs = jax.tree.unflatten(
                structure, [arrays.get(*leaf) for leaf in enumerate(leaves)]
            )
            return function(*args, **kwargs)

        if is_staged(arrays):
            mesh = jax.typeof(largest).sharding.mesh
            everywhere = NamedSharding(mesh, PartitionSpec())
            return auto_axes(with_arrays, axes=mesh.explicit_axes, out_sharding=everywhere)(arrays)

        # `auto_axes` would copy X here, and round float64.
        given, auto = largest.sharding.mesh, with_auto_axes(largest.sharding.mesh)

        def on_auto_axes(array: Any) -> Array:
            is_there = getattr(array.sharding, "mesh", None) == given
            return _moved(array, auto, array.sharding.spec if is_there else PartitionSpec())

        with jax.set_mesh(auto):
            result = with_arrays(jax.tree.map(on_auto_axes, arrays))
        return replicated(result, given)

    return call


def _holds_no_arrays(node: object) -> bool:
    """Lists of rows are slow to search, and JAX objects to other iterables in a pytree."""
    return isinstance(node, list) or (
        isinstance(node, Iterable) and not jax.tree_util.is_tree_node(type(node))
    )


def _moved(array: Array, mesh: Mesh, spec: PartitionSpec) -> Array:
    with jax.enable_x64(True):
        return jax.device_put(array, NamedSharding(mesh, spec))
