"""Move large arrays between the host and an accelerator."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxreg.core.hardware import get_copy_limit, tuning
from jaxreg.edge.entries import AnyArray
from jaxreg.solvers.control import is_staged

# A wave's pieces travel at the same time, and two waves at most are under way.
WAVE_ENTRIES, PIECES = 2**24, 16
# Each number of downloaded columns is a compilation, so it is a power of two, from this one up.
MIN_DOWNLOAD_COLUMNS = 4096


def goes_in_pieces(X: np.ndarray) -> bool:
    return X.ndim == 2 and X.size >= tuning().piecewise_entries and not is_staged()


def upload(X: np.ndarray) -> Array:
    """`jax.device_put(X)`, which would send a single array through one thread."""
    if not goes_in_pieces(X):
        return jax.device_put(X)
    axis = int(X.flags.fnc)  # each piece is one stretch of memory
    lines = np.asarray(X.T if axis else X)
    waves, count = -(-X.size // WAVE_ENTRIES), min(PIECES, len(lines))
    size = count * min(-(-len(lines) // (waves * count)), len(lines) // count)
    whole = jnp.empty(X.shape, X.dtype)
    for start in np.minimum(range(0, len(lines), size), len(lines) - size):
        pieces = jax.device_put(np.split(lines[start : start + size], count))
        whole = _write(whole.block_until_ready(), pieces, start, axis)
    return whole


@partial(jax.jit, static_argnames="axis", donate_argnames="whole")
def _write(whole: Array, pieces: list[Array], start: Array, axis: int) -> Array:
    wave = jnp.concatenate(pieces)
    return lax.dynamic_update_slice_in_dim(whole, wave.T if axis else wave, start, axis)


def upload_for_reuse(X: AnyArray, dtype: np.dtype) -> AnyArray:
    """Return X on the accelerator, if it is large and a few copies fit; otherwise X itself."""
    if isinstance(X, np.ndarray) and X.dtype == dtype and goes_in_pieces(X):
        return upload(X) if 2 * X.nbytes <= get_copy_limit() else X
    return X


def download_coefficients(coef: AnyArray) -> AnyArray:
    """Return a solver's new `coef` as a writable array, for which it must have no other reader.

    From an accelerator, only the nonzero columns of a large and sparse one move.
    """
    if isinstance(coef, np.ndarray) or coef.size < tuning().piecewise_entries:
        return np.asarray(_WritableView(np.asarray(coef)))
    columns = np.flatnonzero(_find_nonzero_columns(coef))
    capacity = max(1 << len(columns).bit_length(), MIN_DOWNLOAD_COLUMNS)
    if 4 * capacity > coef.shape[1]:
        return np.asarray(_WritableView(np.asarray(coef)))
    columns = np.pad(columns, (0, capacity - len(columns)))
    dense = np.zeros(coef.shape, coef.dtype)
    dense[:, columns] = _take_columns(coef, columns)
    return dense


class _WritableView:
    """NumPy's view of a JAX array is read-only, and a copy costs a wide path 7% of its time."""

    def __init__(self, owner: np.ndarray) -> None:
        self.owner = owner
        self.__array_interface__ = owner.__array_interface__ | {"data": (owner.ctypes.data, False)}


_find_nonzero_columns = jax.jit(lambda coef: (coef != 0).any(axis=(0, *range(2, coef.ndim))))
_take_columns = jax.jit(lambda coef, columns: coef[:, columns])
