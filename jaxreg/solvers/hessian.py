"""Systems in the objective's Hessian on a support, which duplicate columns can make singular."""

from copy import copy
from functools import partial

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import cho_solve, solve_triangular
from jax.scipy.sparse.linalg import cg

from jaxreg.core.penalties import Grouped
from jaxreg.core.precision import get_eps
from jaxreg.core.problem import Problem
from jaxreg.core.safe import reciprocal
from jaxreg.solvers.ladder import MAX_MATRIX
from jaxreg.solvers.quadratic import Operator, Quadratic, by_response

# With a factorisation, only eigenvalues below its shift cost iterations.
MAX_ITER, MAX_PLAIN_ITER = 100, 10_000


def can_form_gram(problem: Problem) -> bool:
    n, k = problem.y.size // problem.copies, problem.size // problem.copies
    # A lasso's support, with its spare room, is always under the first limit.
    return k <= min(max(2 * n, 256), 1.25 * MAX_MATRIX)


class SupportHessian:
    """A model's Hessian + diag(l2) on a working set. A support is a mask of its coefficients.

    With several responses, l2 and the support must be the same for all of them.
    """

    def __init__(
        self,
        model: Quadratic,
        l2: Array,
        finely: bool = False,
        gram: Array | None = None,
        max_products: int | None = None,
    ) -> None:
        """Its factor is shifted by far more than rounding, unless that must serve `finely`.

        `gram` is the model's matrix, if it is known. With `max_products`, no matrix is formed, and
        a solve takes at most so many products.
        """
        self.model, self.l2, self.copies = model, l2, model.problem.copies
        n, k = model.problem.y.size // self.copies, len(l2) // self.copies
        eps, self.max_products = get_eps(l2.dtype), max_products or MAX_PLAIN_ITER
        is_small = can_form_gram(model.problem) and not max_products
        self.gram = model.matrix(l2.dtype) if is_small and gram is None else gram
        self.shift = max((16 + 4 * k**0.5) * eps, 0 if finely else eps ** (2 / 3))
        if not is_small:  # Woodbury's identity loses as many digits again
            self.shift = eps**0.5
        self.by_rows = (
            not (is_small or max_products or model.problem.is_coupled) and n <= MAX_MATRIX
        )
        norms = model.diagonal() if self.gram is None else jnp.maximum(jnp.diag(self.gram), 0)
        self.norms = jnp.repeat(norms, self.copies)

    @property
    def diagonal(self) -> Array:
        return self.norms + self.l2

    def with_ridge(self, l2: Array) -> SupportHessian:
        other = copy(self)
        other.l2 = l2
        return other

    def loss_product(self, step: Array) -> Array:
        if self.gram is None:
            return self.model.hessian_product(step)
        return by_response(partial(jnp.matmul, self.gram), self.copies)(step)

    def penalty_product(self, step: Array) -> Array:
        return self.l2 * step

    def product(self, step: Array) -> Array:
        return self.loss_product(step) + self.penalty_product(step)

    def factor(self, support: Array) -> Array | None:
        """A Cholesky factor of the shifted Hessian, or of its counterpart in the rows."""
        support, shifts = support[:: self.copies], self._shifts()[:: self.copies]
        if self.gram is not None:
            shifts = jnp.where(support, shifts, 1)
            matrix = jnp.where(support[:, None] & support, self.gram, 0) + jnp.diag(shifts)
        elif self.by_rows:
            design = self.model.design.scaled(jnp.sqrt(support * reciprocal(shifts)))
            matrix = design.row_gram(self.model.weights, self.l2.dtype)
            matrix += jnp.eye(len(matrix), dtype=matrix.dtype)
        else:
            return None
        return lax.linalg.cholesky(matrix, symmetrize_input=False)

    def solve_roughly(self, support: Array, factor: Array | None, b: Array) -> Array:
        """Solve the shifted system, which is never singular."""
        shifts = self._shifts()
        if factor is not None:
            invert = partial(cho_solve, (factor, True))
            if self.gram is not None:
                return by_response(invert, self.copies)(support * b)
            return woodbury(self.model, support * reciprocal(shifts), invert, b)

        def product(step: Array) -> Array:
            return support * self.loss_product(step) + shifts * step

        return cg(product, support * b, tol=self.shift, maxiter=self.max_products)[0]

    def leverages(self, support: Array, factor: Array | None) -> Array:
        """The diagonal of √W Z H⁻¹ Zᵀ √W."""
        if factor is None:
            raise ValueError(f"Leverages need at most {MAX_MATRIX:,} rows or nonzero coefficients.")
        root = solve_triangular(factor, jnp.eye(len(factor), dtype=factor.dtype), lower=True)
        if self.gram is None:
            return 1 - jnp.sum(root**2, axis=0)
        whiten = (root * support).T
        return self.model.weights * self.model.design.map_rows(lambda z: jnp.sum((z @ whiten) ** 2))

    def _shifts(self) -> Array:
        return jnp.maximum(self.l2, self.shift * self.diagonal)


class GroupHessian(SupportHessian):
    """With a group penalty's curvature too, which is a ridge term less one direction per group."""

    def __init__(self, plain: SupportHessian, penalty: Grouped, coef: Array) -> None:
        vars(self).update(vars(plain))
        inverse_norm, self.total = reciprocal(penalty.norm(coef)), penalty.groups.total
        self.bending, self.scale = penalty.l1 * inverse_norm, penalty.scale
        self.sign, self.outward = penalty.sign(coef), coef * inverse_norm * (penalty.scale > 0)
        self.stiff = plain.with_ridge(plain.l2 + self.bending * self.scale**2)

    def penalty_product(self, step: Array) -> Array:
        across = step - self.outward * self.total(self.sign * step)
        return self.l2 * step + self.bending * self.scale**2 * across

    def factor(self, support: Array) -> Array | None:
        return self.stiff.factor(support)

    def solve_roughly(self, support: Array, factor: Array | None, b: Array) -> Array:
        """The factor overrates the curvature along each group, which the second term makes up."""
        along = self.total(self.outward**2 * self.diagonal)
        gain = self.bending * reciprocal(along * (along + self.bending))

        def precondition(v: Array) -> Array:
            if factor is None:
                across = v * reciprocal(self.stiff.diagonal)
            else:
                across = self.stiff.solve_roughly(support, factor, v)
            return support * (across + gain * self.outward * self.total(self.outward * v))

        def product(step: Array) -> Array:
            return support * (self.product(step) + self.shift * self.diagonal * step)

        size = jnp.abs(support * b).max()
        tol, most = (
            get_eps(b.dtype) ** 0.4,
            MAX_PLAIN_ITER if factor is None else 3 * MAX_ITER,
        )
        return (
            size
            * cg(product, support * b * reciprocal(size), tol=tol, maxiter=most, M=precondition)[0]
        )


def woodbury(model: Quadratic, gain: Array, invert: Operator, b: Array) -> Array:
    """Solve with H + diag(1 / gain), where `invert` solves with I + √W Z diag(gain) Zᵀ √W."""
    root, design, layout = jnp.sqrt(model.weights), model.design, model.layout
    rows = invert((root * layout.matvec(design, gain * b)).T).T
    return gain * (b - layout.rmatvec(design, root * rows))
