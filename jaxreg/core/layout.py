"""Several outputs per column. The solvers see the coefficients as one vector, column by column.

Whatever has a value per row, such as η, then has shape (outputs, rows).
"""

from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxreg.core.design import Design


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Layout:
    """With one output, every method is the identity or the design's own."""

    outputs: int = field(metadata={"static": True})
    #: If only some coefficients are present, each one's place among all of them,
    places: Array | None = None
    #: and for each place its coefficient, or an index past the end.
    sources: Array | None = None

    def split(self, coef: Array) -> Array:
        """One vector per output."""
        return coef if self.outputs == 1 else self.filled(coef).reshape(-1, self.outputs).T

    def joined(self, parts: Array) -> Array:
        return parts if self.outputs == 1 else self.picked(parts.T.ravel())

    def repeated(self, values: Array) -> Array:
        """For each coefficient, its column's value."""
        return values if self.outputs == 1 else self.picked(jnp.repeat(values, self.outputs))

    def filled(self, coef: Array) -> Array:
        return coef if self.sources is None else jnp.take(coef, self.sources, 0, fill_value=0)

    def picked(self, coef: Array) -> Array:
        return coef if self.places is None else jnp.take(coef, self.places, 0, mode="clip")

    def matvec(self, design: Design, coef: Array) -> Array:
        return (design.matvec if self.outputs == 1 else jax.vmap(design.matvec))(self.split(coef))

    def rmatvec(self, design: Design, rows: Array) -> Array:
        return self.joined(
            (design.rmatvec if self.outputs == 1 else jax.vmap(design.rmatvec))(rows)
        )

    def take(self, design: Design, chosen: Array, by_column: bool) -> tuple[Design, Layout]:
        """Some coefficients of a full layout. If `by_column`, they come in whole columns."""
        count, p, size = self.outputs, design.shape[1], len(chosen)
        if count == 1 or by_column:
            return design.take(chosen[::count] // count), self
        is_used = jnp.zeros(p, bool).at[chosen // count].set(True)
        columns = lax.top_k(is_used.astype(jnp.float32), min(size, p))[1]
        positions = jnp.zeros(p, chosen.dtype).at[columns].set(_range(len(columns)))
        places = positions[chosen // count] * count + chosen % count
        sources = jnp.full(len(columns) * count, size, chosen.dtype).at[places].set(_range(size))
        return design.scaled(is_used).take(columns), Layout(count, places, sources)


def _range(size: int) -> Array:
    return jnp.arange(size, dtype=jnp.int32)
