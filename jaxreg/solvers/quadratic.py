"""The quadratic model of the loss that Newton steps minimise, with the intercepts eliminated."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike, DTypeLike

from jaxreg.core.design import symmetric
from jaxreg.core.losses.multinomial import relative
from jaxreg.core.precision import TINY, get_eps
from jaxreg.core.problem import Problem
from jaxreg.core.safe import reciprocal

Operator = Callable[[Array], Array]

# A Newton step that moves η by about this much, and never less, is running off to infinity:
# on separable rows every step moves the margin by 1.
DIVERGENT_DRIFT = 0.5
# The most values that are held at once to couple every pair of classes.
MAX_PAIRED = 2**24


def quadratic_at(problem: Problem, eta: Array, damping: ArrayLike = 0.0) -> Quadratic:
    """Where a loss is flat, it gets `damping` times the curvature that reaches its minimum."""
    if problem.is_coupled:
        return Coupled(problem, eta)
    if problem.loss.is_squared:
        return Quadratic(problem, jnp.ones_like(problem.weights))
    curvature = problem.curvature(eta)
    if problem.loss.needs_damping:
        secant = problem.slope(eta) ** 2 * reciprocal(2 * problem.loss.excess(eta, problem.y))
        curvature = jnp.maximum(
            curvature, damping * jnp.minimum(secant, curvature.max() + secant.mean())
        )
    return Quadratic(problem, curvature)


class Quadratic:
    """Its Hessian is Zᵀ diag(weights) Z for each response. Centring Z removes the intercept."""

    def __init__(self, problem: Problem, curvature: Array) -> None:
        self.problem, self.layout = problem, problem.layout
        self.weights = problem.weights * jnp.maximum(curvature, get_eps(curvature.dtype) ** 2)
        self.design = problem.design
        if problem.has_intercept:
            self.design = self.design.centred(self.weights)

    def gradient(self, slope: Array) -> Array:
        return self.layout.rmatvec(self.design, self.problem.weights * slope)

    def hessian_product(self, step: Array) -> Array:
        return self.layout.rmatvec(
            self.design, self.weights * self.layout.matvec(self.design, step)
        )

    def rough_product(self) -> Operator:
        """`hessian_product` in float32, for a vector or a matrix with one per column."""
        down, up = self.design.rounded(self.weights)
        return by_response(lambda steps: up(down(steps)), self.problem.copies)

    def matrix(self, dtype: DTypeLike) -> Array:
        """The Hessian, or the block that it repeats."""
        return self.design.gram(self.weights, dtype)

    def diagonal(self) -> Array:
        """That of `matrix`, or a little more."""
        return self.design.squared_norms(self.weights)

    def level(self, mean_slope: Array) -> Array:
        """The inverse of the intercepts' Hessian, times `mean_slope`."""
        return mean_slope * (1 / self.weights.sum() if self.problem.has_intercept else 0)

    def shift_of_gradient(self, mean_slope: Array) -> Array:
        """How much less `gradient` is than the problem's, given the intercepts' gradient."""
        return jnp.outer(self._recentring(), mean_slope).ravel()

    def complete(self, step: Array, mean_slope: Array) -> tuple[Array, Array]:
        """The intercept's step that goes with a `step` in coef, and how both together move η."""
        move = self.layout.matvec(self.design, step)
        if not self.problem.has_intercept:
            return jnp.zeros_like(mean_slope), move
        level = -self.level(mean_slope)
        return level - self.layout.split(step) @ self._recentring(), move + level[..., None]

    def energy(self, move: Array) -> Array:
        """Twice the model's second-order term for a move in η."""
        return self._shares(move)[0].sum()

    def drift(self, move: Array) -> Array:
        """The typical size of a move in η, on the rows that account for it."""
        shares, move = self._shares(move)
        return jnp.sum(shares * jnp.abs(move)) / (shares.sum() + TINY)

    def _shares(self, move: Array) -> tuple[Array, Array]:
        return self.weights * move**2, move

    def _recentring(self) -> Array:
        return (self.design.centre - self.problem.design.centre) * self.design.multiplier


class Coupled(Quadratic):
    """For the multinomial loss, in which each row has a matrix of curvatures."""

    def __init__(self, problem: Problem, eta: Array) -> None:
        self.problem, self.layout, self.design = problem, problem.layout, problem.design
        self.chance, eps = problem.loss.predict(eta), get_eps(eta.dtype)
        #: The diagonal of each row's matrix.
        self.weights = problem.weights * jnp.maximum(problem.curvature(eta), eps**2)
        self.gain = problem.intercept_step(eta, jnp.eye(len(eta), dtype=eta.dtype))
        self.gain *= problem.has_intercept

    def gradient(self, slope: Array) -> Array:
        level = self.level(self.problem.mean(slope))
        return self.problem.gradient(slope - self._bend(level[:, None]))

    def hessian_product(self, step: Array) -> Array:
        return self.gradient(self._bend(self.layout.matvec(self.design, step)))

    def rough_product(self) -> Operator:
        down, up = self.design.rounded(self.problem.weights)
        arrays = self.chance.T[..., None], self.gain, jnp.sqrt(self.problem.weights)[:, None, None]
        chance, gain, root = (array.astype(jnp.float32) for array in arrays)

        def product(steps: Array) -> Array:  # rows, classes, lanes
            filled = self.layout.filled(steps)
            moves = down(filled.reshape(self.design.shape[1], -1)).reshape(*chance.shape[:2], -1)
            slopes = lax.optimization_barrier(chance * relative(chance, moves))
            level = gain @ jnp.tensordot(root.ravel(), slopes, 1)
            slopes -= root * chance * (level - (chance[..., 0] @ level)[:, None])
            return self.layout.picked(up(slopes.reshape(len(root), -1)).reshape(filled.shape))

        return product

    def matrix(self, dtype: DTypeLike) -> Array:
        problem, design, (count, n) = self.problem, self.design, self.chance.shape
        size = problem.size
        if design.takes_views:
            product = jax.vmap(self.hessian_product, out_axes=1)
            matrix = symmetric(
                lambda at: product(jax.nn.one_hot(at, size, dtype=self.gain.dtype)), size
            )
            return matrix.astype(dtype)
        places = self.layout.picked(jnp.arange(design.shape[1] * count))
        columns, classes = places // count, places % count
        if count * design.shape[1] ** 2 < size**2:
            grams = jax.vmap(lambda weights: design.gram(weights, dtype))(self.weights)
            own = grams[classes[:, None], columns[:, None], columns]
        else:
            own = design.mixed_gram(self.weights.T, columns, classes, dtype)
        rivals = design.mixed_gram((problem.weights * self.chance**2).T, columns, classes, dtype)
        hessian = jnp.where(classes[:, None] == classes, own, -rivals)
        if not problem.has_intercept:
            return hessian
        links = lax.map(
            lambda level: problem.gradient(self._bend(level[:, None])),
            jnp.eye(count, dtype=self.gain.dtype),
            batch_size=count if count * count * n <= MAX_PAIRED else None,
        )
        return hessian - links.T.astype(dtype) @ (self.gain @ links).astype(dtype)

    def diagonal(self) -> Array:
        return self.layout.joined(jax.vmap(self.design.squared_norms)(self.weights))

    def level(self, mean_slope: Array) -> Array:
        return self.gain @ mean_slope

    def shift_of_gradient(self, mean_slope: Array) -> Array:
        return self.problem.gradient(self._bend(self.level(mean_slope)[:, None]))

    def complete(self, step: Array, mean_slope: Array) -> tuple[Array, Array]:
        move = self.layout.matvec(self.design, step)
        level = -self.level(mean_slope + self.problem.mean(self._bend(move)))
        return level, move + level[:, None]

    def _bend(self, move: Array) -> Array:
        return self.chance * relative(self.chance, move)

    def _shares(self, move: Array) -> tuple[Array, Array]:
        move = relative(self.chance, move)
        return self.problem.weights * self.chance * move**2, move


def by_response(operator: Operator, copies: int) -> Operator:
    """Extend an operator on one response's coefficients, which takes a matrix of them, to all."""
    if copies == 1:
        return operator
    return lambda steps: operator(steps.reshape(len(steps) // copies, -1)).reshape(steps.shape)
