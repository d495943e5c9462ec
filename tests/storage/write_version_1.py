"""Write the fixtures in `version_1`. Run it only with commit 1181dd5 installed."""

import pickle
from pathlib import Path

import jax
import numpy as np
import pandas as pd

import jaxreg
from jaxreg.sklearn import PenalizedClassifier, PenalizedRegressor

OUTPUT_DIRECTORY = Path(__file__).parent / "version_1"


def write_fixtures():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.standard_normal((60, 3)), columns=["age", "größe", "dose"])
    y = X["age"] - X["dose"] + 0.5 * rng.standard_normal(60)
    outcome = np.where(y > 0, "control", "case")
    grade = np.array(["low", "mid", "high"])[np.digitize(y, [-1, 1])]
    counts, offset = rng.poisson(np.exp(y / 2)), rng.normal(0, 0.1, 60)
    grid = {"n_lams": 5, "lam_min_ratio": 0.05}

    fits = {
        "path": jaxreg.fit_path(X, y, standardize=True, **grid),
        "logistic": jaxreg.fit(X, outcome, 0.05, loss="logistic"),
        "multinomial": jaxreg.fit_path(X, grade, loss="multinomial", **grid),
        "poisson": jaxreg.fit(X, counts, 0.05, loss="poisson", offset=offset),
        "device_path": jaxreg.fit_path(jax.numpy.asarray(X.to_numpy()), y.to_numpy(), **grid),
    }
    estimators = {
        "regressor": PenalizedRegressor(l1_ratio=[1, 0.5], **grid).fit(X, y),
        "classifier": PenalizedClassifier(**grid).fit(X, outcome),
    }
    results = fits | {
        "cross_validation": jaxreg.cross_validate(X, y, folds=3, l1_ratio=[1, 0.5], **grid),
        "criteria": jaxreg.information_criteria(X, y, **grid),
        "params": jaxreg.normal_equation(X, y, 0.1),
    }

    expected = {"X": X.to_numpy(), "y": y.to_numpy(), "offset": offset}
    for name, value in (results | estimators).items():
        (OUTPUT_DIRECTORY / f"{name}.pickle").write_bytes(pickle.dumps(value))
    for name, value in (fits | estimators).items():
        expected[f"{name}.predict"] = value.predict(X)
    expected["poisson.predict_with_offset"] = fits["poisson"].predict(X, offset)
    for name, value in results.items():
        for key, leaf in jax.tree.leaves_with_path(value):
            expected[name + jax.tree_util.keystr(key)] = leaf
    np.savez_compressed(OUTPUT_DIRECTORY / "expected.npz", **expected)

    with jax.enable_x64(True):
        for name in ("path", "logistic", "multinomial", "cross_validation", "params"):
            exported = jax.export.export(jax.jit(lambda result: result))(results[name])
            (OUTPUT_DIRECTORY / f"{name}.export").write_bytes(exported.serialize())


if __name__ == "__main__":
    write_fixtures()
