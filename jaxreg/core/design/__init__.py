"""The design matrix. Only this package knows how X is stored."""

import jax.numpy as jnp
from jax import Array

from jaxreg.core.design.base import Design
from jaxreg.core.design.dense import DenseDesign
from jaxreg.core.design.padded import PaddedDesign, PaddedMatrix
from jaxreg.core.design.sparse import SparseDesign, symmetric
from jaxreg.core.design.tiles import SparseMatrix

__all__ = ["Design", "Matrix", "PaddedMatrix", "SparseMatrix", "design_of", "symmetric"]

Matrix = Array | PaddedMatrix | SparseMatrix

_DESIGNS: dict[type, type[Design]] = {PaddedMatrix: PaddedDesign, SparseMatrix: SparseDesign}


def design_of(matrix: Matrix) -> Design:
    ones = jnp.ones(matrix.shape[1], matrix.dtype)
    return _DESIGNS.get(type(matrix), DenseDesign)(matrix, 0 * ones, ones)
