"""The model options that a `Fit` records."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.core.model import Model
from jaxreg.edge.call import Call
from jaxreg.edge.entries import AnyArray
from jaxreg.solvers.control import frozen


class Scalars(NamedTuple):
    """The entries of `ModelRecord.scalars`. Their order is a stored format."""

    l1_ratio: AnyArray
    fit_intercept: AnyArray
    standardize: AnyArray
    multi_task: AnyArray
    #: Whether the rows' weights differ.
    is_weighted: AnyArray
    is_bounded: AnyArray
    #: Which chunk of `ModelRecord.columns` this row holds, or −1 if a chunk has been lost.
    chunk_index: AnyArray


class ColumnOptions(NamedTuple):
    """The sections of `ModelRecord.columns`, each flattened. Their order is a stored format."""

    #: Per column, even if there are groups.
    penalty_factor: AnyArray
    #: Per column, its group's index.
    groups: AnyArray
    lower: AnyArray
    upper: AnyArray


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class ModelRecord:
    """A model's options, packed into two float arrays with the leading axes of `Fit.lam`.

    An absent option is stored as its default, so the pytree's structure and shapes do not depend
    on the options. `vmap` and `scan` over a path need its axis on every leaf, and a copy of the
    column options per λ would be four times the size of `coef`. So the rows of a path hold one
    copy between them, in equal chunks, and `select_rows` redistributes it.
    """

    scalars: AnyArray
    columns: AnyArray
    #: The shape of one fit's `coef`.
    coef_shape: tuple[int, ...] = field(metadata={"static": True})
    #: Static, so that `predict` can raise under a trace.
    has_offset: bool = field(metadata={"static": True})

    @property
    def section_sizes(self) -> list[int]:
        return [self.coef_shape[0]] * 2 + [math.prod(self.coef_shape)] * 2

    @property
    def is_chunked(self) -> bool:
        return self.scalars.ndim > 1 and self.columns.shape[-1] != sum(self.section_sizes)

    def select_rows(self, index: Any, xp: Any) -> ModelRecord:
        """The record of `fit[index]`, in the array namespace `xp`."""
        scalars, columns = xp.asarray(self.scalars), xp.asarray(self.columns)
        is_path = scalars.ndim == 2
        keeps_paths = not (is_path or isinstance(index, tuple) or np.ndim(index) > 1)
        if keeps_paths or not self.is_chunked:
            return replace(self, scalars=scalars[index], columns=columns[index])
        size = sum(self.section_sizes)
        scalars, columns = _bind_namespace(_join_chunks, xp, "size")(scalars, columns, size=size)
        if is_path:
            scalars, columns = _bind_namespace(_split_chunks, xp)(scalars[index], columns)
        else:  # the selected rows may come from different paths, so each gets a whole copy
            columns = xp.broadcast_to(columns[..., None, :], (*scalars.shape[:-1], size))
            scalars, columns = scalars[index], xp.array(columns[index])
        return replace(self, scalars=scalars, columns=columns)

    def get_scalars(self) -> Scalars:
        """On the host, each with one entry per fit."""
        return Scalars(*np.asarray(self.scalars).reshape(-1, len(Scalars._fields)).T)

    def get_column_options(self) -> ColumnOptions | None:
        """On the host, with one row per stored copy.

        None if `jax.tree.map` or a transformation has dropped or reordered the rows of a path.
        """
        scalars, columns = np.asarray(self.scalars), np.asarray(self.columns)
        size = sum(self.section_sizes)
        if self.is_chunked:
            scalars, columns = _join_chunks(np, scalars, columns, size)
        if scalars[..., -1].any() or columns.shape[-1] != size:
            return None
        boundaries = np.cumsum(self.section_sizes[:-1])
        return ColumnOptions(*np.split(columns.reshape(-1, size), boundaries, axis=1))

    def copy_row_flags(self, other: ModelRecord) -> ModelRecord:
        """On the host, with the `is_weighted` and `has_offset` of the single fit `other`."""
        scalars, index = np.array(self.scalars), Scalars._fields.index("is_weighted")
        scalars[..., index] = other.get_scalars().is_weighted.item()
        return replace(self, scalars=scalars, has_offset=other.has_offset)


def record_model(
    call: Call, model: Model, has_offset: bool, lam_shape: tuple[int, ...]
) -> ModelRecord:
    """The record for a `Fit` whose `lam` has `lam_shape`. It has no derivative."""
    groups, bounds = model.groups, model.bounds
    multi_task = groups is not None and groups.width > 1
    flags = np.array([model.fit_intercept, model.standardize, multi_task, bounds is not None])
    sections = ColumnOptions(
        model.penalty_factor,
        groups and groups.ids,
        bounds and bounds.lower,
        bounds and bounds.upper,
    )
    arrays = model.l1_ratio, model.weights, flags, sections
    shapes = {"coef_shape": model.coef_shape, "lam_shape": lam_shape}
    if call.traced:
        leaves = _bind_namespace(_pack_options, jnp, *shapes)(*frozen(arrays), **shapes)
    else:
        leaves = _bind_namespace(_pack_options, np)(*arrays, **shapes)
        leaves = leaves if call.on_host else jax.device_put(leaves)
    return ModelRecord(leaves[0], leaves[1], model.coef_shape, has_offset)


def _pack_options(
    xp: Any,
    l1_ratio: AnyArray,
    weights: AnyArray,
    flags: AnyArray,
    sections: ColumnOptions,
    coef_shape: tuple[int, ...],
    lam_shape: tuple[int, ...],
) -> tuple[AnyArray, AnyArray]:
    dtype, column_count, coef_count = l1_ratio.dtype, coef_shape[0], math.prod(coef_shape)
    fit_intercept, standardize, multi_task, is_bounded = flags
    is_weighted = weights.min() < weights.max()
    scalars = Scalars(l1_ratio, fit_intercept, standardize, multi_task, is_weighted, is_bounded, 0)
    defaults = ColumnOptions(
        xp.ones(column_count, dtype),
        xp.arange(column_count, dtype=dtype),
        xp.full(coef_count, -np.inf, dtype),
        xp.full(coef_count, np.inf, dtype),
    )
    columns = [
        default if section is None else section.ravel()
        for section, default in zip(sections, defaults, strict=True)
    ]
    rows = xp.full((*lam_shape, len(scalars)), xp.array(scalars, dtype))
    return _split_chunks(xp, rows, xp.concatenate(columns, dtype=dtype))


def _split_chunks(xp: Any, scalars: AnyArray, columns: AnyArray) -> tuple[AnyArray, AnyArray]:
    """Distribute one copy of `columns` along the last leading axis of `scalars`, if it has one."""
    if scalars.ndim == 1:
        return scalars, columns
    count = scalars.shape[-2]
    chunk_size = -(-len(columns) // max(count, 1))
    padded = xp.concatenate([columns, xp.zeros(count, columns.dtype)])[: count * chunk_size]
    chunks = xp.tile(padded.reshape(count, chunk_size), (*scalars.shape[:-2], 1, 1))
    indices = xp.where(scalars[..., -1] < 0, -1, xp.arange(count, dtype=scalars.dtype))
    return _set_chunk_index(xp, scalars, indices), chunks


def _join_chunks(
    xp: Any, scalars: AnyArray, chunks: AnyArray, size: int
) -> tuple[AnyArray, AnyArray]:
    """The inverse of `_split_chunks`. `chunk_index` becomes 0, or −1 if a chunk is missing."""
    *batch_shape, count, chunk_size = chunks.shape
    if count * chunk_size < size:
        is_complete, columns = xp.array(False), xp.zeros((*batch_shape, size), chunks.dtype)
    else:
        indices = xp.arange(count, dtype=scalars.dtype)
        is_complete = (scalars[..., -1] == indices).all(axis=-1, keepdims=True)
        columns = chunks.reshape(*batch_shape, count * chunk_size)[..., :size]
    return _set_chunk_index(xp, scalars, is_complete.astype(scalars.dtype) - 1), columns


def _set_chunk_index(xp: Any, scalars: AnyArray, indices: AnyArray) -> AnyArray:
    is_last = np.arange(scalars.shape[-1]) == scalars.shape[-1] - 1
    return xp.where(xp.broadcast_to(is_last, scalars.shape), indices[..., None], scalars)


@cache
def _bind_namespace(function: Callable[..., Any], xp: Any, *static_names: str) -> Any:
    """`function` with `xp` as its first argument. For JAX it is jitted, to be one dispatch."""
    bound = partial(function, xp)
    return bound if xp is np else jax.jit(bound, static_argnames=static_names)
