"""Find NaN and infinity in X, however it is stored, without a temporary of its size."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxreg.core.design import PaddedMatrix, SparseMatrix
from jaxreg.core.status import Status
from jaxreg.edge.call import FINITE, Call
from jaxreg.edge.entries import AnyArray, describe_place
from jaxreg.edge.frames import Table
from jaxreg.edge.placement import read_row
from jaxreg.edge.streaming import row_chunks


def check_finite(call: Call, table: Table) -> None:
    X = table.values
    values = X.values if isinstance(X, PaddedMatrix | SparseMatrix) else X
    is_finite = _finite_on_host(values) if isinstance(values, np.ndarray) else _finite(values)

    def message() -> str:
        if isinstance(X, SparseMatrix):
            row = int(np.asarray(X.rows)[~np.isfinite(np.asarray(X.values))].min())
        else:
            row = int(is_finite.argmin())
        entries = read_row(X, row)
        column = np.isfinite(entries).argmin()
        return FINITE.complaint("X", entries[column], describe_place((row, column), table.names))

    call.require(is_finite.all(), Status.INVALID_X, message)


def _finite_on_host(values: np.ndarray) -> AnyArray:
    return np.concatenate([np.isfinite(values[rows]).all(axis=1) for rows in row_chunks(values)])


@jax.jit
def _finite(values: Array) -> Array:
    return jnp.isfinite(values).all(axis=1)
