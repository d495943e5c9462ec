"""From the user's units to the solvers' and back. The objective is the same in both."""

from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxreg.core.design import design_of
from jaxreg.core.losses import Multinomial
from jaxreg.core.model import Bounds, Model, Params
from jaxreg.core.penalties import Bounded, snapped
from jaxreg.core.problem import Problem
from jaxreg.core.safe import reciprocal


class Origin(NamedTuple):
    """What was subtracted from every row of X and y before they reached the core."""

    X: Array
    y: Array
    #: Under a trace, what is still to be subtracted from X, which is best done lane by lane.
    pending: Array | None = None
    #: Under a trace, the rows with weight, unless all have. Derivatives need the others too.
    counted: Array | None = None

    def apply(self, model: Model, counted: Array | None = None) -> tuple[Model, Origin]:
        """Subtract what is pending, as far as X's storage allows, and blank the uncounted rows."""
        if self.pending is None:
            return model, self
        X, taken = design_of(model.X).shifted(self.pending, counted)
        if counted is not None:
            row = jnp.argmax(model.weights)
            y, offset = (
                jnp.where(counted[:, None] if v.ndim > 1 else counted, v, v[row])
                for v in (model.y, model.offset)
            )
            model = replace(model, y=y, offset=offset)
        return replace(model, X=X), self._replace(X=self.X - (self.pending - taken), pending=taken)


class Units(NamedTuple):
    """The solvers see (X − X_mean) · multiplier and (y − y_mean) / y_size, and a flat coef."""

    origin: Origin
    X_mean: Array
    #: Zero for a column that is constant or excluded.
    multiplier: Array
    y_mean: Array
    y_size: Array
    #: `y_size` for squared loss. For any other it is 1, and η falls by log(y_size) instead.
    eta_size: Array
    #: The null model's intercept, unless the loss is squared. The solvers find it in the offset.
    level: Array
    #: What `standardize` multiplies each coefficient by; 1 without it.
    sd: Array
    bounds: Bounds | None

    @property
    def loss_size(self) -> Array:
        return self.y_size * self.eta_size

    @property
    def eta_shift(self) -> Array:
        return jnp.log(self.y_size / self.eta_size)

    def to_user(self, params: Params) -> Params:
        """For one fit."""
        coef = params.coef.reshape(-1, *self.y_mean.shape)
        coef = coef * self._per_column(self.multiplier * self.eta_size)
        if self.bounds is not None:
            coef = snapped(coef, self.bounds.lower, self.bounds.upper)
        level = params.intercept * self.eta_size + self.eta_mean
        return Params(coef, level - self.evaluate_at_means(coef))

    def to_solver(self, params: Params) -> Params:
        level = params.intercept + self.evaluate_at_means(params.coef)
        coef = params.coef * self._per_column(reciprocal(self.multiplier * self.eta_size))
        return Params(coef.ravel(), (level - self.eta_mean) / self.eta_size)

    def express(self, model: Model) -> Problem:
        """The model in these units, without its error scales."""
        penalty, layout = model.penalty(self.sd * self.multiplier), model.layout
        l1, l2 = penalty.l1 / self.y_size, penalty.l2 * (self.eta_size / self.y_size)
        penalty = replace(penalty, l1=l1, l2=l2)
        if isinstance(penalty, Bounded):
            gain = layout.repeated(reciprocal(self.multiplier * self.eta_size))
            lower, upper = (
                jnp.where(gain > 0, b, 0) * gain for b in (penalty.lower, penalty.upper)
            )
            penalty = replace(penalty, lower=lower, upper=upper)
        return Problem(
            replace(design_of(model.X), centre=self.X_mean, multiplier=self.multiplier),
            layout,
            ((model.y - self.y_mean) / self.y_size).T,
            model.weights,
            (model.offset + (self.level - self.eta_shift)).T,
            penalty,
            gap_unit=jnp.ones_like(self.y_size),
            noise=jnp.zeros_like(l1),
            gram_error=None,
            loss=model.loss,
            has_intercept=model.fit_intercept and not model.loss.is_squared,
            has_free_columns=model.penalty_factor is not None
            or (model.standardize and not model.fit_intercept)
            or (model.bounds is not None and model.bounds.may_exclude_zero),
        )

    def _per_column(self, values: Array) -> Array:
        return values.reshape(-1, *[1] * self.y_mean.ndim)

    def evaluate_at_means(self, coef: Array) -> Array:
        means = self.X_mean + self.origin.X
        # As a product, a path of several outputs would first be transposed.
        return coef @ means if coef.ndim == 1 else (coef * means[:, None]).sum(axis=0)

    @property
    def eta_mean(self) -> Array:
        """The null model's intercept, in the user's units."""
        return self.level + (self.y_mean + self.origin.y)


def results(problem: Problem, units: Units, lams: Array, params: Params) -> Params:
    """A path in the user's units. What only differences between classes decide sums to zero."""
    if not isinstance(problem.loss, Multinomial):
        return jax.vmap(units.to_user)(params)

    def of_row(lam: Array, params: Params) -> Params:
        coef, penalty, layout = params.coef, problem.penalty.times(lam), problem.layout
        common = layout.repeated(coef.reshape(-1, layout.outputs).mean(axis=1))
        # Under ridge alone it is zero at the optimum, so only the solver's error is removed.
        common = jnp.where(penalty.free, common, lax.stop_gradient(common))
        coef -= common * ((penalty.l1 == 0) & (units.bounds is None))
        coef, intercept = units.to_user(params._replace(coef=coef))
        return Params(coef, intercept - intercept.mean())

    return jax.vmap(of_row)(lams, params)
