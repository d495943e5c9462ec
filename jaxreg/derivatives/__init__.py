"""Derivatives of a fit, from its optimality conditions. The solvers know nothing of them."""
