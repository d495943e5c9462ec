"""The subproblems solved exactly, each lane by a few pivots from the one before.

On a small working set this is as fast as ADMM, and nearly dependent columns do not slow it.
"""

import jax.numpy as jnp
from jax import Array

from jaxreg.core import loops
from jaxreg.core.problem import Problem
from jaxreg.solvers import pivoting
from jaxreg.solvers.pivoting import Tableau
from jaxreg.solvers.quadratic import Quadratic
from jaxreg.solvers.subproblem import Minimum, Subproblem

#: A tableau, and the coefficients on whose support it is swept.
Vertex = tuple[Tableau, Array]


class ActiveSet:
    reads_rows = False

    def __init__(self, problem: Problem, model: Quadratic, lanes: Subproblem) -> None:
        self.problem = problem
        self.hessian = model.matrix(lanes.coef.dtype)
        self.memory = Tableau.blank(self.hessian), lanes.coef[0]
        self.has_ridge, self.is_cold = problem.has_ridge, ~lanes.coef[-1].any()

    def hessian_product(self, step: Array) -> Array:
        return self.hessian @ step

    def minimise(self, lanes: Subproblem, memory: Vertex, wanted: Array, budget: Array) -> Minimum:
        problem, hessian = self.problem, self.hessian

        def solve(vertex: Vertex, lane: Subproblem) -> tuple[Vertex, Minimum]:
            tableau, coef = vertex
            penalty = problem.penalty.times(lane.lam / lane.stiffness)
            gradient = lane.gradient / lane.stiffness + hessian @ (coef - lane.coef)
            tableau = tableau.expired(self.has_ridge)  # only the lasso's holds at every λ
            end = pivoting.minimise(
                tableau, hessian, penalty, coef, gradient, problem.noise, budget
            )
            # Partway from the lane before may be worse than this lane's own start.
            kept = jnp.where(end.finished | self.is_cold, end.coef, lane.coef)
            return (end.tableau, end.coef), Minimum(kept, end.n_iter, None)

        memory, ends = loops.scan(solve, memory, lanes)
        return Minimum(ends.coef, ends.n_iter.max(), memory)
