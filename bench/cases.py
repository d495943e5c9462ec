"""The problems that are timed."""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse

from bench import judge, tables, text
from bench.models import Model

TRUE_NONZEROS = 50
SIGNAL_TO_NOISE = 3
# In text, many words matter a little.
TRUE_WORDS = 1000


class Case(NamedTuple):
    X: np.ndarray | sparse.csr_array
    #: With several outputs it has a column for each, and classes are one-hot.
    y: np.ndarray
    model: Model
    lams: np.ndarray

    @property
    def loss(self):
        return self.model.loss


def autoregressive(rng, n, p, rho=0.6):
    X = rng.standard_normal((p, n))
    for j in range(1, p):
        X[j] = rho * X[j - 1] + np.sqrt(1 - rho**2) * X[j]
    return X.T


def equicorrelated(rng, n, p, rho=0.5):
    common = rng.standard_normal((n, 1))
    return np.sqrt(rho) * common + np.sqrt(1 - rho) * rng.standard_normal((n, p))


def simulated(columns, n, p, loss, seed, nonzeros=TRUE_NONZEROS):
    rng = np.random.default_rng(seed)
    X = columns(rng, n, p)
    support = rng.choice(p, min(nonzeros, p), replace=False)
    return standardised(X, response(rng, X[:, support], loss), Model(loss))


def structured(n, p, loss, penalty="lasso", outputs=1, *, seed):
    """AR(0.6) columns. Groups have 1 to 9 columns, and ten of them matter."""
    rng = np.random.default_rng(seed)
    X, groups = autoregressive(rng, n, p), None
    support = rng.choice(p, min(TRUE_NONZEROS, p), replace=False)
    if penalty == "groups":
        groups = np.repeat(np.arange(p), rng.integers(1, 10, p))[:p]
        support = np.isin(groups, groups[support[:10]])
    columns = X[:, support]
    if outputs == 1:
        return standardised(X, response(rng, columns, loss), Model(loss, penalty, groups))
    signals = np.column_stack([signal(rng, columns) for _ in range(outputs)])
    if loss == "multinomial":
        y = np.eye(outputs)[(2 * signals + rng.gumbel(size=signals.shape)).argmax(axis=1)]
    else:
        y = signals + rng.standard_normal(signals.shape) / np.sqrt(SIGNAL_TO_NOISE)
    return standardised(X, y, Model(loss, penalty, groups))


def documents(words, n, p, nonzeros, loss, seed, scaled=False):
    rng = np.random.default_rng(seed)
    X = words(rng, n, p, nonzeros)
    # A word matters more often if it is common: the true columns are those of random entries.
    support = np.unique(rng.choice(X.indices, TRUE_WORDS))
    return (standardised if scaled else with_grid)(
        X, response(rng, X[:, support], loss), Model(loss)
    )


def signal(rng, true_columns):
    values = true_columns @ rng.standard_normal(true_columns.shape[1])
    return values / values.std()


def response(rng, true_columns, loss):
    eta, n = signal(rng, true_columns), true_columns.shape[0]
    if loss == "logistic":
        return rng.random(n) < 1 / (1 + np.exp(-2 * eta))
    if loss == "poisson":
        return rng.poisson(np.exp(0.5 + 0.7 * eta))
    noise = rng.standard_t(2, n) if loss == "huber" else rng.standard_normal(n)
    return eta + noise / np.sqrt(SIGNAL_TO_NOISE)


def real(loss, *table, seed, **options):
    return standardised(*tables.load(*table, **options), Model(loss))


def genes(seed):
    """Predict the most variable of 6,830 genes in 64 cell lines from the others."""
    X, _ = tables.load("ISLR", "NCI60", "labs")
    target = X.var(axis=0).argmax()
    return standardised(np.delete(X, target, axis=1), X[:, target], Model("squared"))


def classes(package, name, target, seed):
    """The classes with at least five rows."""
    X, labels = tables.load(package, name, target, binary=False)
    found, counts = np.unique(labels, return_counts=True)
    y = labels[:, None] == found[counts >= 5]
    return standardised(X[y.any(axis=1)], y[y.any(axis=1)], Model("multinomial"))


def contents(seed):
    """Water, fat and protein together, from the spectra."""
    names = "water", "fat", "protein"
    X, y = zip(
        *(tables.load("modeldata", "meats", name, prefix="x_") for name in names), strict=True
    )
    return standardised(X[0], np.column_stack(y), Model("squared", "multi_task"))


def penalised(penalty, build, *arguments, seed):
    """A lasso case with another penalty. glmnet's ridge term is the others' only for a unit y."""
    X, y, model, _ = build(*arguments, seed=seed)
    case = with_grid(X, y / y.std() if model.loss == "squared" else y, Model(model.loss, penalty))
    if penalty == "ridge":
        return case._replace(lams=np.geomspace(100, 1e-3, 100))
    return case._replace(lams=case.lams / case.model.l1_ratio)


def one_lam(build, *arguments, seed):
    """At a twentieth of `lam_max`."""
    case = build(*arguments, seed=seed)
    return case._replace(lams=case.lams[:1] / 20)


def raw(columns, n, p, loss, seed):
    """Each column has its own level, and a scale from 0.1 to 10."""
    case, rng = simulated(columns, n, p, loss, seed), np.random.default_rng(seed + 1)
    X = (case.X + rng.uniform(-3, 3, p)) * 10 ** rng.uniform(-1, 1, p)
    return with_grid(X, case.y, case.model)


def raw_table(loss, *table, seed):
    return with_grid(*tables.load(*table), Model(loss))


def from_file(path):
    """An .npz file with `X` and `y`, or a sparse NAME_X.npz beside NAME_y.npy.

    A y with two values is taken as classes.
    """
    with np.load(path) as arrays:
        if "X" in arrays:
            X, y = arrays["X"], arrays["y"]
        else:
            X = sparse.csr_array(sparse.load_npz(path))
            y = np.load(path.removesuffix("X.npz") + "y.npy")
    X, y = X.astype(float), y.ravel()
    labels = np.unique(y)
    if len(labels) == 2:
        return standardised(X, y == labels[1], Model("logistic"))
    return standardised(X, y, Model("squared"))


def standardised(X, y, model):
    """Drop constant columns and give the rest unit standard deviation. Centre them if dense."""
    if sparse.issparse(X):
        X = X[:, (X.max(axis=0) - X.min(axis=0)).toarray() > 0]
        X.data /= np.sqrt(X.power(2).mean(axis=0) - X.mean(axis=0) ** 2)[X.indices]
        return with_grid(X, y, model)
    X = X[:, np.ptp(X, axis=0) > 0]
    return with_grid(np.ascontiguousarray((X - X.mean(axis=0)) / X.std(axis=0)), y, model)


def with_grid(X, y, model):
    (n, p), case = X.shape, Case(X, y.astype(float), model, None)
    return case._replace(lams=judge.lam_max(case) * np.geomspace(1, 0.01 if n <= p else 0.001, 100))


CORE_SUITE = {
    "tall": partial(simulated, autoregressive, 20_000, 500, "squared"),
    "wide": partial(simulated, autoregressive, 500, 20_000, "squared"),
    "square": partial(simulated, autoregressive, 2_000, 2_000, "squared"),
    "equicorrelated": partial(simulated, equicorrelated, 500, 5_000, "squared"),
    "logistic-tall": partial(simulated, autoregressive, 20_000, 200, "logistic"),
    "logistic-wide": partial(simulated, autoregressive, 500, 20_000, "logistic"),
    "genes": genes,
    "tecator": partial(real, "squared", "modeldata", "meats", "fat", prefix="x_"),
    "diamonds": partial(real, "squared", "ggplot2", "diamonds", "price"),
    "churn": partial(real, "logistic", "modeldata", "mlc_churn", "churn"),
}

#: After the kind of values come rows, columns and nonzeros.
SPARSE_SUITE = {
    "counts": partial(documents, text.counts, 10_000, 50_000, 500_000, "squared"),
    "counts-logistic": partial(documents, text.counts, 5_000, 30_000, 200_000, "logistic"),
    "counts-scaled": partial(
        documents, text.counts, 20_000, 3_000, 600_000, "squared", scaled=True
    ),
    "tfidf": partial(documents, text.tf_idf, 60_000, 40_000, 2_000_000, "squared"),
    "tfidf-scaled": partial(
        documents, text.tf_idf, 15_000, 60_000, 600_000, "squared", scaled=True
    ),
    "tfidf-logistic-scaled": partial(
        documents, text.tf_idf, 10_000, 50_000, 500_000, "logistic", scaled=True
    ),
}

MODEL_SUITE = {
    "poisson-tall": partial(structured, 10_000, 200, "poisson"),
    "poisson-wide": partial(structured, 500, 10_000, "poisson"),
    "poisson-visits": partial(real, "poisson", "AER", "NMES1988", "visits"),
    "multinomial-tall": partial(structured, 5_000, 100, "multinomial", outputs=5),
    "multinomial-wide": partial(structured, 400, 5_000, "multinomial", outputs=4),
    "multinomial-grouped": partial(structured, 400, 5_000, "multinomial", "multi_task", 4),
    "multinomial-tumours": partial(classes, "ISLR", "NCI60", "labs"),
    "responses-tall": partial(structured, 5_000, 200, "squared", outputs=20),
    "responses-multi-task": partial(structured, 500, 5_000, "squared", "multi_task", 10),
    "responses-tecator": contents,
    "groups-tall": partial(structured, 10_000, 500, "squared", "groups"),
    "groups-wide": partial(structured, 500, 10_000, "squared", "groups"),
    "groups-logistic": partial(structured, 2_000, 1_000, "logistic", "groups"),
    "bounds-wide": partial(structured, 500, 10_000, "squared", "nonnegative"),
    "bounds-logistic": partial(structured, 10_000, 200, "logistic", "nonnegative"),
    "huber": partial(structured, 2_000, 1_000, "huber"),
}

#: Shapes that differ from the core suite's.
SHAPES = {
    "tall": (autoregressive, 12_000, 300, "squared"),
    "wide": (autoregressive, 400, 12_000, "squared"),
    "logistic-tall": (autoregressive, 8_000, 120, "logistic"),
    "logistic-wide": (equicorrelated, 300, 6_000, "logistic"),
}


def on_each_shape(kind, *build):
    return {f"{kind}-{name}": partial(*build, *shape) for name, shape in SHAPES.items()}


SUITES = {
    "core": CORE_SUITE,
    "sparse": SPARSE_SUITE,
    "models": MODEL_SUITE,
    "elastic-net": on_each_shape("elastic-net", penalised, "elastic_net", simulated),
    "ridge": on_each_shape("ridge", penalised, "ridge", simulated),
    "one-lam": on_each_shape("one-lam", one_lam, simulated),
    "raw": on_each_shape("raw", raw)
    | {"raw-housing": partial(raw_table, "squared", "modeldata", "ames", "Sale_Price")},
}
