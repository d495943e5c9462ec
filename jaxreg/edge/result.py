"""What the solvers return."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import narwhals as nw
import numpy as np
from jax import Array

from jaxreg.core.design import Matrix
from jaxreg.core.losses import Logistic, Loss
from jaxreg.core.status import Status
from jaxreg.edge.alignment import check_row_labels
from jaxreg.edge.call import calling
from jaxreg.edge.containers import read_table
from jaxreg.edge.entries import AnyArray, Names
from jaxreg.edge.finite import check_finite
from jaxreg.edge.inputs import read_offset
from jaxreg.edge.meshes import on_any_mesh
from jaxreg.edge.options import Data
from jaxreg.edge.record import ModelRecord
from jaxreg.edge.streaming import row_chunks
from jaxreg.solvers.control import is_traced


@jax.tree_util.register_dataclass
@dataclass(frozen=True, repr=False, eq=False)
class Fit:
    """One fitted model, or a path of them along a leading axis. An immutable pytree."""

    coef: AnyArray
    intercept: AnyArray
    lam: AnyArray
    #: An upper bound on (J − J*) / J_null.
    gap: AnyArray
    #: `gap <= tol`.
    converged: AnyArray
    #: A `Status` code.
    status: AnyArray
    n_iter: AnyArray
    #: The share of the null model's deviance that the fit removes; R² for squared loss.
    deviance_explained: AnyArray
    loss: Loss = field(metadata={"static": True})
    #: The column names, if X was a data frame.
    feature_names: Names = field(metadata={"static": True})
    #: The multinomial's labels, the names of several responses if y was a data frame, or the
    #: (negative, positive) labels if they were not 0 and 1.
    classes: tuple[Any, ...] | None = field(metadata={"static": True})
    #: The model options, for `predict` and `relax`. None if the fit was stored without them.
    record: ModelRecord | None = None

    @property
    def n_features(self) -> int:
        return self.coef.shape[np.ndim(self.lam)]

    @property
    def output_names(self) -> Names:
        """`classes` as text, or y0, y1, ... for unnamed responses. None for one output."""
        if np.ndim(self.intercept) == np.ndim(self.lam):
            return None
        return tuple(map(str, self.classes or [f"y{k}" for k in range(self.coef.shape[-1])]))

    @property
    def n_nonzero(self) -> AnyArray:
        """The number of columns with a nonzero coefficient."""
        used = self.coef.astype(bool)
        return (used.any(axis=-1) if self.output_names else used).sum(axis=-1)

    @on_any_mesh
    def predict(self, X: Data, offset: Data = None) -> AnyArray:
        """The mean response for each row of X: shape (n,) or (n, K), after L for a path.

        `offset` is required if the model was fitted with one. It may be a scalar, such as 0.
        """
        if offset is None and self.record is not None and self.record.has_offset:
            raise ValueError(
                "The model was fitted with an offset, so predict needs the offset of these rows. "
                "Pass offset=0 to predict without one, as for Poisson rates per unit of exposure."
            )
        table = read_table(X, self.feature_names)
        check_row_labels(table.row_index, offset=offset)
        (n, p), known = table.values.shape, self.n_features
        if p != known:
            raise ValueError(f"X has {p} columns, but the model was fitted on {known}.")
        if isinstance(X, Array) and X.dtype.kind in "iu" and not is_traced(X, offset, self):
            # JAX's default float would round large integers, such as timestamps.
            return jnp.asarray(self.predict(np.asarray(X), offset))
        with calling(table.values, offset, self) as call:
            check_finite(call, table)
            outputs = np.shape(self.intercept)[np.ndim(self.lam) :]
            X, offset = table.values, read_offset(call, offset, (n, *outputs), self.classes)
            fitted = jax.device_put(tuple(map(call.cast, (self.coef, self.intercept))))

            def of_rows(X: AnyArray, offset: AnyArray) -> Array:
                return _predict(self.loss, call.cast(X), *fitted, call.cast(offset))

            if not call.on_host:
                return of_rows(X, offset)
            if not isinstance(X, np.ndarray):
                return call.deliver(of_rows(X, offset))
            chunks = [np.asarray(of_rows(X[rows], offset[rows])) for rows in row_chunks(X)]
            return np.concatenate(chunks, axis=np.ndim(self.lam))

    def summary(self, max_rows: int | None = None) -> str:
        """A table with one row per λ, thinned evenly to `max_rows`."""
        columns = self.lam, self.n_nonzero, self.deviance_explained, self.gap, self.status
        lam, nonzeros, explained, gap, status = (np.ravel(column) for column in columns)
        rows = np.linspace(0, len(lam) - 1, min(len(lam), max_rows or len(lam))).round()
        lines = [f"{'row':>5} {'lam':>11} {'nonzeros':>9} {'deviance explained':>19} {'gap':>9}"]
        for i in rows.astype(int):
            note = f"  {Status(status[i]).name}" if status[i] else ""
            quality = f"{explained[i]:>z19.2%} {gap[i]:>9.1e}"
            lines.append(f"{i:>5} {lam[i]:>11.4g} {nonzeros[i]:>9} {quality}{note}")
        if positive := self._format_positive_class():
            lines.append(f"positive class: {positive}")
        return "\n".join(lines)

    def to_frame(self, backend: Any = "pandas") -> Any:
        """The intercept and coefficients, with one row per feature and one column per λ.

        The names, or x0, x1, ... if X had none, are pandas' index and any other `backend`'s first
        column. A path's columns are labelled "row: λ", since λ may repeat; one fit's is "coef".
        With K outputs, each λ has K columns, which carry their `output_names`.
        """
        if is_traced(self) or np.ndim(self.lam) > 1:
            raise TypeError("to_frame needs one fit or one path, outside jit, vmap and grad.")
        names = self.feature_names or [f"x{j}" for j in range(self.n_features)]
        labels = ["coef"]
        if np.ndim(self.lam):
            labels = [f"{i}: {lam:.4g}" for i, lam in enumerate(np.asarray(self.lam))]
        coef = np.asarray(self.coef)
        if outputs := self.output_names:
            paired = [f"{label}, {output}" for label in labels for output in outputs]
            labels, coef = paired if np.ndim(self.lam) else list(outputs), coef.mT
        values = np.column_stack([np.ravel(self.intercept), coef.reshape(len(labels), -1)])
        columns = {"feature": ["(Intercept)", *names], **dict(zip(labels, values, strict=True))}
        try:
            frame = nw.from_dict(columns, backend=backend)
        except ModuleNotFoundError as error:
            raise ModuleNotFoundError(
                f"to_frame(backend={backend!r}) needs {error.name}, which jaxreg does not install. "
                f"Run `pip install {error.name}`, or pass another backend.",
                name=error.name,
            ) from error
        return nw.maybe_set_index(frame, "feature").to_native()

    @jax.transfer_guard("allow")  # for the index
    def __getitem__(self, index: Any) -> Fit:
        length = len(self)
        if isinstance(index, int | np.integer) and not -length <= index < length:
            raise IndexError(f"Row {index} is outside a path of {length}.")
        rows = np.asarray(index) if isinstance(index, list) else index
        xp = jnp if is_traced(index) else self.lam.__array_namespace__()
        fit = jax.tree.map(lambda leaf: xp.asarray(leaf)[rows], replace(self, record=None))
        return replace(fit, record=self.record and self.record.select_rows(rows, xp))

    def __len__(self) -> int:
        if not np.ndim(self.lam):
            raise TypeError("This is one fit, not a path.")
        return len(self.lam)

    def __iter__(self) -> Iterator[Fit]:
        return (self[i] for i in range(len(self)))

    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        if is_traced(self) or not isinstance(self.coef, np.ndarray | Array):
            return f"Fit(coef={self.coef!r})"
        if self.lam.ndim:
            parts = [f"coef.shape={self.coef.shape}"]
            parts += [f"converged={self.converged.sum()}/{self.lam.size}"]
        else:
            parts = [f"lam={self.lam:.4g}", f"nonzeros={self.n_nonzero}/{self.n_features}"]
            parts += [f"gap={self.gap:.1e}", Status(int(self.status)).name]
        if positive := self._format_positive_class():
            parts.append(f"positive_class={positive}")
        return f"Fit({', '.join(parts)})"

    def _format_positive_class(self) -> str | None:
        """The label whose probability a logistic fit predicts, unless the labels were 0 and 1."""
        return repr(self.classes[1]) if self.classes and isinstance(self.loss, Logistic) else None


@partial(jax.jit, static_argnums=0)
def _predict(loss: Loss, X: Matrix, coef: Array, intercept: Array, offset: Array) -> Array:
    def outputs_first(values: Array) -> Array:
        return values.mT if offset.ndim > 1 else values

    eta = jnp.vectorize(lambda coef: X @ coef, signature="(p)->(n)")(outputs_first(coef))
    return outputs_first(loss.predict(eta + intercept[..., None] + offset.T))
