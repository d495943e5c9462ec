"""From SciPy's and JAX's sparse types to a `SparseMatrix`."""

import sys
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxreg.core.design.tiles import TILE_WIDTH, SparseMatrix
from jaxreg.edge.entries import MAX_LENGTH, aligned_empty, as_numbers
from jaxreg.edge.options import Data
from jaxreg.solvers.control import is_traced

# The room for tiles has this many leading bits, so that similar matrices share compiled programs.
CAPACITY_BITS, MIN_STEP = 4, 512


def is_sparse(X: Data) -> bool:
    return isinstance(X, SparseMatrix) or _is_from("scipy.sparse", X) or _is_from_jax(X)


def as_sparse(X: Data) -> SparseMatrix:
    """A SciPy sparse array or matrix, or a BCOO or BCSR, as a pytree that every solver takes.

    Use it to pass X through `jit`, or to convert once for many calls. Its arrays stay on the host
    for SciPy input, until `jax.device_put` moves them.

    >>> from scipy.sparse import eye_array
    >>> as_sparse(eye_array(3))
    SparseMatrix(shape=(3, 3))
    """
    if isinstance(X, SparseMatrix):
        return X
    if not is_sparse(X):
        raise TypeError(f"X must be a SciPy or JAX sparse matrix, not {type(X).__name__}.")
    if len(X.shape) != 2 or max(X.shape) > MAX_LENGTH:
        raise ValueError(f"X must have shape (rows, columns), each below 2³¹, not {X.shape}.")
    return _from_jax(X) if _is_from_jax(X) else _from_scipy(X)


def _is_from(module: str, X: Data, names: tuple[str, ...] = ("sparray", "spmatrix")) -> bool:
    """These modules are slow to import, and whoever holds one of their types has done so."""
    return isinstance(X, tuple(getattr(sys.modules.get(module), name, ()) for name in names))


def _is_from_jax(X: Data) -> bool:
    return _is_from("jax.experimental.sparse", X, ("BCOO", "BCSR"))


def _capacity(tiles: int) -> int:
    step = max(1 << max(tiles.bit_length() - CAPACITY_BITS, 0), MIN_STEP)
    capacity = (tiles // step + 1) * step
    if capacity * TILE_WIDTH > MAX_LENGTH:
        raise ValueError(f"X has too many entries: with padding, {MAX_LENGTH:,} can be stored.")
    return capacity


def _from_scipy(X: Any) -> SparseMatrix:
    (n, p), csc = X.shape, X.tocsc()
    if not csc.has_canonical_format:
        csc = csc.copy() if csc is X else csc
        csc.sum_duplicates()
    data, counts = as_numbers("X", csc.data[: csc.nnz]), np.diff(csc.indptr)
    tiles = -(-counts // TILE_WIDTH)
    starts = np.cumulative_sum(tiles, include_initial=True, dtype=np.int64)
    capacity = _capacity(int(starts[-1]))

    is_used = np.zeros((capacity, TILE_WIDTH), bool)
    is_used[: starts[-1]] = True
    last = starts[1:][tiles > 0] - 1
    is_used[last] = np.arange(TILE_WIDTH) <= (counts[tiles > 0, None] - 1) % TILE_WIDTH

    def laid_out(entries: np.ndarray, blank: int, dtype: Any, places: np.ndarray) -> Any:
        array = aligned_empty(places.shape, dtype)
        array.fill(blank)
        array[places] = entries
        return array

    return SparseMatrix(
        laid_out(data, 0, np.float32 if data.dtype == np.float32 else np.float64, is_used),
        laid_out(csc.indices[: csc.nnz], n, np.int32, is_used),
        laid_out(np.arange(p, dtype=np.int32).repeat(tiles), p, np.int32, is_used[:, 0]),
        starts.astype(np.int32),  # type: ignore[arg-type]
        (int(n), int(p)),
    )


def _from_jax(X: Any) -> SparseMatrix:
    as_numbers("X", X.data)
    keeps_digits = X.dtype == np.float64 and not is_traced(X)
    with jax.enable_x64(keeps_digits or jax.enable_x64.value):
        return _tile_on_device(X, _capacity(X.data.size // TILE_WIDTH + X.shape[1]))


@partial(jax.jit, static_argnames="capacity")
def _tile_on_device(X: Any, capacity: int) -> SparseMatrix:
    X = (X.to_bcoo() if hasattr(X, "to_bcoo") else X).update_layout(n_batch=0, n_dense=0)
    (n, p), (rows, columns) = X.shape, X.indices.T.astype(jnp.int32)
    columns = jnp.where((rows < n) & (columns < p), columns, p)  # BCOO pads with such entries
    columns, rows, order = lax.sort((columns, rows, jnp.arange(len(rows))), num_keys=2)

    running_total = partial(jnp.cumulative_sum, include_initial=True, dtype=jnp.int32)
    is_new = (jnp.diff(columns, prepend=-1) != 0) | (jnp.diff(rows, prepend=-1) != 0)
    counts = jnp.zeros(p, jnp.int32).at[columns].add(is_new)
    starts = running_total(-(-counts // TILE_WIDTH))
    places = running_total(is_new)[1:] - 1 + (TILE_WIDTH * starts - running_total(counts))[columns]
    spots = jnp.divmod(jnp.where(columns < p, places, capacity * TILE_WIDTH), TILE_WIDTH)

    is_float = jnp.issubdtype(X.dtype, jnp.floating)
    dtype = jnp.promote_types(X.dtype, jnp.float32) if is_float else jnp.result_type(float)
    shape = capacity, TILE_WIDTH
    values: Array = jnp.zeros(shape, X.dtype).at[spots].add(X.data[order])
    return SparseMatrix(
        values.astype(dtype),
        jnp.full(shape, n, jnp.int32).at[spots].set(rows),
        jnp.full(capacity, p, jnp.int32).at[spots[0]].set(columns),
        starts,
        (n, p),
    )
