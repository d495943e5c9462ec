"""Fit default paths on real tables as they come, and judge every one in NumPy.

Each table is fitted on its numeric columns alone and with a dummy for every level of its text
columns, with `standardize` on and off, in float64 and float32.
"""

import argparse
import itertools
import sys
import time
import warnings
from typing import NamedTuple

import jax
import numpy as np

import jaxreg
from bench import report, tables
from bench.oracle import Oracle

TOLERANCES = {"float64": 1e-6, "float32": 1e-4}
# The reference fit counts as the optimum if it breaks no optimality condition by more than this.
MAX_VIOLATION = 1e-6

# Package/table, target, then any columns that would give the target away or name each row.
TABLES = {
    "squared": [
        "AER/CPS1988 wage",
        "AER/CASchools math school",
        "AER/Guns violent",
        "datasets/longley Employed",
        "datasets/mtcars mpg",
        "Ecdat/Computers price",
        "Ecdat/Housing price",
        "ggplot2/diamonds price",
        "ggplot2/txhousing sales",
        "ISLR/Auto mpg",
        "ISLR/College Apps",
        "ISLR/Hitters Salary",
        "MASS/Cars93 Price Model Make",
        "MASS/UScrime y",
        "modeldata/ames Sale_Price",
        "modeldata/Chicago ridership date",
        "modeldata/concrete compressive_strength",
        "modeldata/meats fat",
        "modeldata/permeability_qsar permeability",
        "modeldata/Sacramento price",
    ],
    "logistic": [
        "AER/CreditCard card",
        "AER/HMDA deny",
        "dslabs/brca y",
        "ISLR/Caravan Purchase",
        "ISLR/Default default",
        "ISLR/OJ Purchase",
        "ISLR/Smarket Direction",
        "MASS/biopsy class ID",
        "MASS/crabs sp",
        "modeldata/ad_data Class",
        "modeldata/attrition Attrition",
        "modeldata/cells class",
        "modeldata/credit_data Status",
        "modeldata/lending_club Class",
        "modeldata/mlc_churn churn",
        "openintro/email spam time",
    ],
}


class Outcome(NamedTuple):
    name: str
    seconds: float
    unconverged: int
    excess: float
    violation: float
    passed: bool


def judge(name, X, y, **model):
    with warnings.catch_warnings(action="ignore", category=jaxreg.ConvergenceWarning):
        best = jaxreg.fit_path(X.astype(float), y, tol=1e-13, **model)
        jaxreg.fit_path(X, y, **model)  # compiles
        start = time.perf_counter()
        path = jaxreg.fit_path(X, y, **model)
        seconds = time.perf_counter() - start
    oracle = Oracle(X, y, **model)
    excess, violation = oracle.excess(path, best), oracle.violation(best)
    # Float32 may fall short, but only if it says so.
    honest = np.all(excess[path.converged] <= TOLERANCES[X.dtype.name])
    passed = honest and violation <= MAX_VIOLATION and (path.converged.all() or X.itemsize == 4)
    return Outcome(name, seconds, np.sum(~path.converged), excess.max(), violation, passed)


def outcomes(loss, entry):
    table, target, *drop = entry.split()
    encodings = (
        tables.load(*table.split("/"), target, drop, dummies=kind) for kind in ("none", "all")
    )
    for X, y in {X.shape: (X, y) for X, y in encodings}.values():
        for dtype, standardize in itertools.product(TOLERANCES, (False, True)):
            name = f"{table} {X.shape[0]} × {X.shape[1]}, {loss}, {dtype}"
            name += ", standardized" * standardize
            yield judge(name, X.astype(dtype), y, loss=loss, standardize=standardize)
    jax.clear_caches()  # thousands of compiled programs would exhaust the process's memory maps


def show(title, results):
    header = ["Path", "Warm, ms", "Unconverged λ", "(J − J*) / J_null", "Violation at J*"]
    rows = [
        [r.name, f"{r.seconds * 1e3:.0f}", r.unconverged, f"{r.excess:.0e}", f"{r.violation:.0e}"]
        for r in results
    ]
    print(f"\n## {title}\n\n{report.table(header, rows) if rows else 'None.'}")


def main():
    parser = argparse.ArgumentParser(prog="python -m bench.sweep", description=__doc__)
    parser.add_argument("names", nargs="*", help="run only tables whose names contain one of these")
    names, results = parser.parse_args().names or [""], []
    for loss, entries in TABLES.items():
        for entry in entries:
            if any(name in entry.split()[0] for name in names):
                print(entry.split()[0], file=sys.stderr)
                results += outcomes(loss, entry)

    failed = [r for r in results if not r.passed]
    show("Slowest", sorted(results, key=lambda r: -r.seconds)[:10])
    show("Not converged, and said so", [r for r in results if r.passed and r.unconverged])
    show("Failed", failed)
    print(f"\n{len(results) - len(failed)} of {len(results)} paths passed.")
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()
