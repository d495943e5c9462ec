"""The objective and its optimality conditions in NumPy, independent of jaxreg's own code.

They are evaluated on centred columns, so that they stay accurate on raw data. Inside, there is
always an axis of outputs, and it is the last.
"""

import numpy as np
from scipy import optimize

from bench.formulas import formulas_for


class Oracle:
    def __init__(
        self,
        X,
        y,
        *,
        loss="squared",
        l1_ratio=1.0,
        sample_weight=None,
        offset=None,
        penalty_factor=None,
        fit_intercept=True,
        standardize=False,
        lower=-np.inf,
        upper=np.inf,
        groups=None,
        multi_task=False,
    ):
        X, y = np.asarray(X, float), np.asarray(y)
        n, p = X.shape
        if loss == "multinomial" and y.ndim == 1:
            y = y[:, None] == np.unique(y)
        self.y, self.loss, self.fit_intercept = (
            y.reshape(n, -1) * 1.0,
            formulas_for(loss),
            fit_intercept,
        )
        w = np.ones(n) if sample_weight is None else np.asarray(sample_weight, float)
        self.w = w / w.sum()
        self.offset = np.reshape(np.zeros(n) if offset is None else offset, (n, -1))
        shifted = X - X[w.argmax()]
        centred = shifted - self.w @ shifted
        self.mean = self.w @ X * fit_intercept
        self.X = centred if fit_intercept else X
        self.size = np.sqrt(self.w @ self.X**2)[:, None]
        self.is_joint = multi_task or groups is not None
        self.ids = np.arange(p) if groups is None else np.unique(groups, return_inverse=True)[1]
        f = np.ones(p) if penalty_factor is None else np.asarray(penalty_factor, float)[self.ids]
        self.kept = np.isfinite(f)[:, None] & (self.size > 0)
        f = np.where(np.isfinite(f), f, 0)[:, None]
        self.unit = np.sqrt(self.w @ centred**2)[:, None] if standardize else np.ones((p, 1))
        self.l1 = f * l1_ratio * np.sqrt(np.bincount(self.ids)[self.ids, None])
        self.l2 = f * (1 - l1_ratio) * self.unit**2
        self.lower, self.upper = (
            np.reshape(b, (p, -1)) if np.ndim(b) else b for b in (lower, upper)
        )
        self.null_eta = self._null_eta()
        self.null_value = self._loss(self.null_eta)
        self.null_loss = self.null_value - self.w @ self.loss.least(self.y).sum(axis=1)

    def _loss(self, eta):
        return self.loss.value(eta, self.y).sum(axis=-1) @ self.w

    def _null_eta(self):
        """Each intercept in turn is the root of its mean slope."""
        eta = self.offset + 0 * self.y
        for k in np.tile(np.arange(eta.shape[1]), self.loss.sweeps * self.fit_intercept):
            step = np.arange(eta.shape[1]) == k

            def slope(level, eta=eta, step=step):
                return self.w @ self.loss.slope(eta + level * step, self.y) @ step

            reach = next(r for r in 2.0 ** np.arange(99) if slope(-r) <= 0 <= slope(r))
            eta = eta + optimize.brentq(slope, -reach, reach, xtol=1e-15) * step
        return eta

    def _coef(self, fit):
        coef = np.asarray(fit.coef, float)
        return coef if self.y.shape[1] > 1 else coef[..., None]

    def _eta(self, fit):
        coef = self._coef(fit)
        level = self.mean @ coef
        level = level + np.reshape(np.asarray(fit.intercept, float), level.shape)
        return (
            np.einsum("np,...pk->...nk", self.X, coef, optimize=True)
            + level[..., None, :]
            + self.offset
        )

    def _norms(self, values):
        """For each coefficient, its group's norm."""
        if not self.is_joint:
            return np.abs(values)
        squares = (values**2).sum(axis=-1) @ (self.ids[:, None] == self.ids)
        return np.sqrt(squares)[..., None]

    def _direction(self, coef):
        norms = self._norms(self.unit * coef)
        return self.unit**2 * coef / np.where(norms > 0, norms, 1)

    def objective(self, fit, lam):
        coef = self._coef(fit)
        penalty = (self.l1 * self._direction(coef) + self.l2 * coef / 2) * coef
        return self._loss(self._eta(fit)) + lam * penalty.sum(axis=(-2, -1))

    def excess(self, fit, best):
        """(J − J_best) / J_null at the λ of `best`."""
        return (self.objective(fit, best.lam) - self.objective(best, best.lam)) / self.null_loss

    def violation(self, fit):
        """The worst broken optimality condition, for unit columns and a unit null loss."""
        coef, lam = self._coef(fit), np.asarray(fit.lam, float)[..., None, None]
        slope = self.loss.slope(self._eta(fit), self.y) * self.w[:, None]
        pull = np.einsum("np,...nk->...pk", self.X, slope, optimize=True)
        pull += lam * (self.l2 * coef + self.l1 * self._direction(coef))
        pull = np.where(np.where(pull > 0, coef <= self.lower, coef >= self.upper), 0, pull)
        strength = self._norms(pull * self.kept / np.where(self.unit > 0, self.unit, np.inf))
        absorbed = np.minimum(lam * self.l1 / np.where(strength > 0, strength, np.inf), 1)
        error = abs(pull) * np.where(self._norms(coef) == 0, 1 - absorbed, 1)
        at_rest = coef == np.clip(0, self.lower, self.upper)
        error = np.where(
            self.kept, error / np.where(self.kept, self.size, 1), np.where(at_rest, 0, np.inf)
        )
        error = np.where((coef < self.lower) | (coef > self.upper), np.inf, error)
        level = np.abs(slope.sum(axis=-2) if self.fit_intercept else fit.intercept)
        return max(error.max(), level.max()) / self.loss.unit(self.null_loss, self.w @ self.y)
