"""Put data, or independent fits, on many devices."""

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh, NamedSharding, PartitionSpec, auto_axes, get_abstract_mesh, get_mesh

from jaxreg.core.design import PaddedMatrix
from jaxreg.edge.containers import read_table
from jaxreg.edge.entries import as_numbers
from jaxreg.edge.meshes import with_auto_axes
from jaxreg.edge.options import Data
from jaxreg.edge.sparse import is_sparse
from jaxreg.solvers.control import is_staged

AXES = ("rows", "columns")


def shard(X: Data, mesh: Mesh | None = None, by: str = "rows") -> Array | PaddedMatrix:
    """Place dense host data on `mesh`, split `by` "rows" or "columns".

    Each process reads only its own part, so X may be a memory map or an HDF5 or Zarr array. If the
    size does not divide evenly, the result is a padded container that the solvers take like X.

    >>> shard(np.ones((8, 3))).shape
    (8, 3)
    """
    if by not in AXES:
        raise ValueError(f"by must be 'rows' or 'columns', not {by!r}.")
    if is_sparse(X):
        raise TypeError("Only dense X can be sharded. Sparse X stays on one device.")
    is_lazy = hasattr(X, "dtype") and len(X.shape) == 2 and not isinstance(X, np.ndarray)
    X = X if is_lazy else read_table(X, keep_sparse=False).values
    mesh, axis = read_mesh(mesh), AXES.index(by)
    shape = list(X.shape)
    shape[axis] += -shape[axis] % mesh.size
    dtype = np.float32 if X.dtype == np.float32 else np.float64
    spec = PartitionSpec(*[None] * axis, mesh.axis_names)
    sharding = NamedSharding(mesh, spec)
    local_shape = sharding.shard_shape(tuple(shape))

    def part(index: Any) -> np.ndarray:
        values = as_numbers("X", np.asarray(X[index]))
        padded = np.zeros(local_shape, dtype)
        padded[: values.shape[0], : values.shape[1]] = values
        return padded

    with jax.enable_x64(True):
        values = jax.make_array_from_callback(tuple(shape), sharding, part)
    return values if values.shape == X.shape else PaddedMatrix(values, tuple(X.shape))


def spread[T](
    function: Callable[..., T], in_axes: int | Sequence[int | None] = 0, mesh: Mesh | None = None
) -> Callable[..., T]:
    """`jit(vmap(function, in_axes))`, with the lanes divided among the devices of `mesh`.

    `in_axes` is 0 or None for each argument. Any number of lanes will do. Each device works at its
    own pace, and holds a copy of the arguments that are not mapped.

    >>> spread(jnp.sum)(np.ones((3, 2))).tolist()
    [2.0, 2.0, 2.0]
    """
    mesh = read_mesh(mesh)
    lanes, everywhere = PartitionSpec(mesh.axis_names), PartitionSpec()

    def mapped(*arguments: Any) -> T:
        axes = tuple(in_axes) if isinstance(in_axes, Sequence) else (in_axes,) * len(arguments)
        if len(axes) != len(arguments) or 0 not in axes or set(axes) - {0, None}:
            raise ValueError(f"in_axes needs 0 or None for each argument, and a 0, not {in_axes}.")
        count = len(jax.tree.leaves(arguments[axes.index(0)])[0])

        def filled(leaf: Array) -> Array:  # a repeated lane is as well posed as the original
            return jnp.pad(leaf, [(0, -count % mesh.size)] + [(0, 0)] * (leaf.ndim - 1), "edge")

        pairs = zip(arguments, axes, strict=True)
        result = jax.shard_map(
            jax.vmap(function, axes),
            mesh=with_auto_axes(mesh),
            in_specs=tuple(everywhere if axis is None else lanes for axis in axes),
            out_specs=lanes,
            check_vma=False,
        )(*(tree if axis is None else jax.tree.map(filled, tree) for tree, axis in pairs))
        return jax.tree.map(lambda leaf: leaf[:count], result)

    whole = NamedSharding(mesh, everywhere)
    compiled = jax.jit(auto_axes(mapped, out_sharding=whole), out_shardings=whole)

    @wraps(function)
    def call(*arguments: Any) -> T:
        # As in a plain fit, float64 data keeps its digits.
        is_double = any(
            getattr(leaf, "dtype", None) == np.float64 for leaf in jax.tree.leaves(arguments)
        )
        with jax.enable_x64(jax.enable_x64.value or (is_double and not is_staged(arguments))):
            return compiled(*arguments)

    return call


def read_mesh(mesh: Mesh | None) -> Mesh:
    """By default, that of `jax.set_mesh`, or else all devices."""
    if mesh is None:
        is_set = not (get_abstract_mesh().empty or is_staged())
        return get_mesh() if is_set else Mesh(np.array(jax.devices()), "devices")
    if not isinstance(mesh, Mesh):
        raise TypeError(f"mesh must be a Mesh, as from jax.make_mesh, not {type(mesh).__name__}.")
    return mesh
