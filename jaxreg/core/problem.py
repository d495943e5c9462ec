"""The objective as the solvers see it, with columns of unit size, and its duality gap."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxreg.core.design import Design
from jaxreg.core.layout import Layout
from jaxreg.core.losses import Loss, Multinomial
from jaxreg.core.model import Params
from jaxreg.core.penalties import Grouped, Penalty
from jaxreg.core.precision import get_eps
from jaxreg.core.sums import count_each, sum_each, weighted_sum


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Problem:
    """Σ weights · loss(design @ coef + intercept + offset, y) + λ · penalty(coef).

    Methods take one λ's values; the solvers `vmap` them.
    """

    design: Design
    layout: Layout
    y: Array
    weights: Array
    offset: Array
    penalty: Penalty
    #: J_null, the unit of every gap.
    gap_unit: Array
    #: Per coefficient, the rounding error of a gradient.
    noise: Array
    #: How far the Gram matrix may be from the data's, if the rows were compressed.
    gram_error: Array | None
    loss: Loss = field(metadata={"static": True})
    #: False for squared loss, where centring has removed the intercept.
    has_intercept: bool = field(metadata={"static": True})
    #: Whether some coefficients may be nonzero at every λ: unpenalised, or held by a bound.
    has_free_columns: bool = field(metadata={"static": True})

    @property
    def size(self) -> int:
        """The number of coefficients."""
        return len(self.noise)

    @property
    def is_coupled(self) -> bool:
        """Whether the loss ties a row's outputs together."""
        return isinstance(self.loss, Multinomial)

    @property
    def is_grouped(self) -> bool:
        return isinstance(self.penalty, Grouped)

    @property
    def copies(self) -> int:
        """The Hessian repeats one block so many times: once for each response."""
        return 1 if self.is_coupled else self.layout.outputs

    @property
    def is_separable(self) -> bool:
        """Whether there are several responses, and each is a problem of its own."""
        return self.copies > 1 and not self.is_grouped

    @property
    def bundle(self) -> int:
        """Coefficients enter a working set so many at a time: singly, or a whole column's."""
        return self.layout.outputs if self.is_grouped else self.copies

    @property
    def kept(self) -> Array:
        """The coefficients whose columns have not been removed."""
        return self.layout.repeated(self.design.multiplier != 0)

    @property
    def has_ridge(self) -> Array:
        """Whether any column that is in use has an L2 term."""
        return count_each(self.kept & (self.penalty.l2 > 0))[0] > 0

    def for_lanes(self, count: int) -> Problem:
        """The problem for `eta` and `gradient` alone, at so many λ together."""
        return replace(self, design=self.design.for_lanes(count * self.layout.outputs))

    def bundled(self, priority: Array) -> Array:
        """Each coefficient's priority raised to its bundle's."""
        return jnp.repeat(priority.reshape(-1, self.bundle).max(axis=1), self.bundle)

    def narrowed(self, priority: Array, size: int) -> tuple[Problem, Array]:
        """The problem on the `size` coefficients of highest `bundled` priority, and which."""
        bundle = self.bundle
        chosen = lax.top_k(priority[::bundle], size // bundle)[1]
        chosen = (chosen[:, None] * bundle + jnp.arange(bundle, dtype=chosen.dtype)).ravel()
        design, layout = self.layout.take(self.design, chosen, by_column=bundle > 1)
        penalty, noise = self.penalty.take(chosen), self.noise[chosen]
        return replace(self, design=design, layout=layout, penalty=penalty, noise=noise), chosen

    def each_response[T](self, function: Callable[[Problem, Any], T], arguments: Any) -> T:
        """Without groups, responses are separate problems. `arguments` has one row for each."""

        def of_response(parts: tuple[dict[str, Any], Any]) -> T:
            return function(replace(self, layout=Layout(1), **parts[0]), parts[1])

        return lax.map(of_response, (self.by_response(), arguments))

    def by_response(self) -> dict[str, Any]:
        """The fields in which the responses differ, with one row for each."""
        own = jax.tree.map(self.layout.split, {"penalty": self.penalty, "noise": self.noise})
        return own | {"y": self.y, "offset": self.offset}

    def eta(self, params: Params) -> Array:
        return self.layout.matvec(self.design, params.coef) + self.null_eta(params.intercept)

    def null_eta(self, intercept: Array) -> Array:
        return intercept[..., None] + self.offset

    def slope(self, eta: Array) -> Array:
        return self.loss.slope(eta, self.y)

    def curvature(self, eta: Array) -> Array:
        return self.loss.curvature(eta, self.y)

    def bend(self, eta: Array, move: Array) -> Array:
        return self.loss.bend(eta, self.y, move)

    def mean(self, values: Array) -> Array:
        """Over the rows, for each output."""
        return weighted_sum(self.weights, values)

    def total(self, values: Array) -> Array:
        """`mean`, summed over the outputs."""
        return self.mean(values if self.layout.outputs == 1 else values.sum(axis=0))

    def mean_loss(self, eta: Array) -> Array:
        """Above the saturated model's."""
        return self.total(self.loss.excess(eta, self.y))

    def gradient(self, slope: Array) -> Array:
        return self.layout.rmatvec(self.design, self.weights * slope)

    def intercept_step(self, eta: Array, mean_slope: Array) -> Array:
        """The inverse of the intercepts' Hessian, times `mean_slope`, which may be a matrix."""
        diagonal = self.mean(self.curvature(eta)) + get_eps(eta.dtype) ** 2
        if not self.is_coupled:
            return mean_slope / diagonal
        chance, unit = self.loss.predict(eta), lax.rsqrt(diagonal)
        hessian = -jnp.inner(chance * self.weights, chance) * unit * unit[:, None]
        hessian = jnp.fill_diagonal(hessian, 1 + 8 * get_eps(eta.dtype), inplace=False)
        # Raising every class alike changes nothing. This term rules that direction out.
        hessian += jnp.outer(1 / unit, 1 / unit) / diagonal.sum()
        return (unit * jnp.linalg.solve(hessian, (unit * mean_slope.T).T).T).T

    def gap(self, lam: Array, coef: Array, eta: Array, dual: Array, gradient: Array) -> Array:
        """The duality gap over J_null, for a gradient that is off by `noise` in its own favour.

        The solvers stop on it, and the certificate adds what rounding could hide. `dual` is any
        vector of slopes whose weighted sum is zero if there is an intercept, and `gradient` is its
        gradient. The gap is a sum of non-negative Fenchel-Young terms.
        """
        return self.sum_gap_terms(coef, eta, dual, self.compute_dual_terms(lam, coef, gradient))

    def compute_dual_terms(self, lam: Array, coef: Array, gradient: Array) -> tuple[Array, Array]:
        return self.penalty.times(lam).dual_gap(coef, gradient, self.noise, self.layout.outputs)

    def sum_gap_terms(
        self, coef: Array, eta: Array, dual: Array, terms: tuple[Array, Array]
    ) -> Array:
        shrink, penalty_gap = terms
        gap = self.loss_gap(eta, shrink * dual) + penalty_gap
        return gap / self.gap_unit + self.gap_floor(coef)

    def loss_gap(self, eta: Array, dual: Array) -> Array:
        terms = self.loss.divergence(eta, dual, self.y)
        return jnp.maximum(self.total(jnp.where(self.weights > 0, terms, 0)), 0)

    def gap_floor(self, coef: Array) -> Array | float:
        """The part of the gap that is due to compression, which no iteration removes."""
        return 0.0 if self.gram_error is None else self.gram_error * (coef @ coef) / self.gap_unit

    def gap_estimate(self, lam: Array, coef: Array, gradient: Array) -> Array:
        """Roughly `gap`, without reading the rows. Inner loops stop on it."""
        penalty, free_gap = self.penalty.times(lam), jnp.zeros_like(lam)
        if self.has_free_columns:
            free = jnp.where(penalty.free, penalty.net_gradient(coef, gradient), 0)
            penalised = jnp.where(penalty.free, 0, jnp.abs(coef))
            squares, size = sum_each(free**2, penalised)
            # Removing a free column's gradient shifts the others' by about as much.
            gradient, free_gap = gradient - free, 10 * squares + jnp.sqrt(squares) * size / 10
        shrink, penalty_gap = self.compute_dual_terms(lam, coef, gradient)
        return (1 - shrink) ** 2 + (penalty_gap + free_gap) / self.gap_unit
