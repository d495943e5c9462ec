"""What `cross_validate` returns, and how it chooses."""

import json
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.edge.entries import AnyArray
from jaxreg.edge.result import Fit
from jaxreg.solvers.control import is_traced


class Evaluation(NamedTuple):
    """The scores of one path. The last axis of each array is λ."""

    #: (folds, L).
    scores: AnyArray
    #: NaN where the λ cannot be chosen.
    mean: AnyArray
    se: AnyArray
    training: AnyArray
    #: The worst `Status` among the folds' fits.
    fold_status: AnyArray
    #: False where leave-one-out cannot be approximated.
    is_trusted: AnyArray


@jax.tree_util.register_dataclass
@dataclass(frozen=True, repr=False, eq=False)
class CrossValidation:
    """Held-out scores along a path, and the fits that they choose. An immutable pytree."""

    #: The fits on all rows.
    path: Fit
    #: (folds, L), with NaN where a fit failed.
    scores: AnyArray
    #: Over the folds, by their weight. NaN where any fit failed.
    mean: AnyArray
    se: AnyArray
    #: The same score for `path`, on its own rows.
    training: AnyArray
    #: The fit with the best mean.
    best: Fit
    #: The fit with the largest λ whose mean is within one standard error of the best.
    best_1se: Fit
    l1_ratio: AnyArray
    score_name: str = field(metadata={"static": True})
    #: If several `l1_ratio` values were searched, the result for each.
    candidates: tuple[CrossValidation, ...] = ()

    @property
    def lams(self) -> AnyArray:
        return self.path.lam

    @property
    def lam_min(self) -> AnyArray:
        return self.best.lam

    @property
    def lam_1se(self) -> AnyArray:
        return self.best_1se.lam

    def summary(self, max_rows: int | None = None) -> str:
        """A table with one row per λ, thinned evenly to `max_rows` besides the chosen ones."""
        lams, mean, se, nonzeros = jax.device_get(
            (self.lams, self.mean, self.se, self.path.n_nonzero)
        )
        marks = {"lam_min": lams == float(self.lam_min), "lam_1se": lams == float(self.lam_1se)}
        shown = marks["lam_min"] | marks["lam_1se"]
        shown[np.linspace(0, len(lams) - 1, max_rows or len(lams)).round().astype(int)] = True
        lines = [f"{'row':>5} {'lam':>11} {'nonzeros':>9} {self.score_name:>19} {'se':>11}"]
        for i in np.flatnonzero(shown):
            note = "".join(f"  {name}" for name, is_here in marks.items() if is_here[i])
            lines.append(
                f"{i:>5} {lams[i]:>11.4g} {nonzeros[i]:>9} {mean[i]:>19.4g} {se[i]:>11.4g}{note}"
            )
        return "\n".join(lines)

    def __repr__(self) -> str:
        if (
            is_traced(self)
            or not isinstance(self.lam_min, np.generic | jax.Array)
            or self.lam_min.ndim
        ):
            return f"CrossValidation(lam_min={self.lam_min!r})"
        chosen = f"lam_min={self.lam_min:.4g}, lam_1se={self.lam_1se:.4g}"
        return f"CrossValidation({chosen}, l1_ratio={self.l1_ratio:.4g}, folds={len(self.scores)})"


def average_folds(
    scores: AnyArray, weights: AnyArray, usable: AnyArray
) -> tuple[AnyArray, AnyArray]:
    """The mean and its standard error as in `cv.glmnet`; NaN where a λ is not `usable`."""
    xp = jnp if is_traced(scores, weights, usable) else np
    is_finite = xp.isfinite(scores)
    known = xp.where(is_finite, scores, 0)  # so that no NaN reaches a derivative
    usable = usable & (is_finite | (weights == 0)[:, None]).all(axis=0)
    count, fractions = (weights > 0).sum(dtype=weights.dtype), weights / weights.sum()
    mean = fractions @ known
    se = xp.sqrt(fractions @ (known - mean) ** 2 / xp.maximum(count - 1, 1))
    return xp.where(usable, mean, np.nan), xp.where(usable & (count > 1), se, np.nan)


def select_best_lambda(
    path: Fit, evaluation: Evaluation, l1_ratio: AnyArray, score_name: str, sign: AnyArray
) -> CrossValidation:
    """Choose as `cv.glmnet` does. `sign` is −1 if a higher score is better."""
    scores, mean, se, training, *_ = evaluation
    xp = jnp if isinstance(path.lam, jax.Array) else np
    usable = ~xp.isnan(mean)
    cost = xp.where(usable, sign * mean, np.inf)

    def largest_lam_within(margin: AnyArray) -> AnyArray:
        return xp.where(cost <= cost.min() + margin, path.lam, -1).argmax()

    def chosen(row: AnyArray) -> Fit:
        fit, blank = path[row], xp.where(usable.any(), 0, np.nan).astype(mean.dtype)
        spoilt = {name: getattr(fit, name) + blank for name in ("coef", "intercept", "lam")}
        return replace(fit, converged=fit.converged & usable.any(), **spoilt)

    best = largest_lam_within(0)
    fits = chosen(best), chosen(largest_lam_within(xp.nan_to_num(se[best])))
    return CrossValidation(path, scores, mean, se, training, *fits, l1_ratio, score_name)


def best_of(candidates: list[CrossValidation], sign: AnyArray) -> CrossValidation:
    """The candidates' grids may differ in length, except under a trace."""
    xp = jnp if isinstance(candidates[0].mean, jax.Array) else np
    costs = [xp.nan_to_num(sign * candidate.mean, nan=np.inf).min() for candidate in candidates]
    winner = xp.stack(costs).argmin()
    if is_traced(winner):
        best = jax.tree.map(lambda *leaves: jnp.stack(leaves)[winner], *candidates)
    else:
        best = candidates[int(winner)]
    return replace(best, candidates=tuple(candidates))


# For `jax.export`. The name, the order of the members and the JSON are a stored format.
jax.export.register_pytree_node_serialization(
    CrossValidation,
    serialized_name="jaxreg.CrossValidation",
    serialize_auxdata=lambda labels: json.dumps(labels).encode(),
    deserialize_auxdata=lambda stored: tuple(json.loads(stored)),
)
