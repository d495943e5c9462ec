"""One process per solver, so that each has its own environment, threads and peak memory.

A worker is started with a case's folder, its loss, a variant, a number of problems, X's storage,
the penalty and the number of outputs. It prints "ready". For each tolerance that it then reads (0
asks for its default) it fits every problem's path, writes the paths to `result`, and prints the
seconds taken.

`y`, `lams`, `groups` and `result` are raw float64. `X` holds rows of "float64" or "float32", or the
float64 values of a "sparse" CSC matrix, whose `indices` and `indptr` are int32. `result` holds
triples of (λ's position, place, value), with zero coefficients left out. The places are the
intercepts and then the coefficients, column by column.
"""

import sys
import time
from pathlib import Path

import numpy as np
from scipy import sparse

from bench.models import Model


def fold_ids(y):
    return np.arange(len(y)) % 10


def read_X(folder, storage, count, n, mapped):
    """One matrix for each problem."""
    if storage == "sparse":
        indices, indptr = (np.fromfile(folder / name, np.int32) for name in ("indices", "indptr"))
        return [
            sparse.csc_matrix((np.fromfile(folder / "X"), indices, indptr), (n, len(indptr) - 1))
        ]
    X = np.memmap(folder / "X", storage, "r") if mapped else np.fromfile(folder / "X", storage)
    return X.reshape(count, n, -1)


def stacked(paths):
    """One path for all responses, from one for each."""
    intercepts, coefs = zip(*paths, strict=True)
    coefs = [coef.toarray() if sparse.issparse(coef) else coef for coef in coefs]
    return np.stack(intercepts, axis=-1), np.stack(coefs, axis=-1)


def write(results, file):
    def flat(rows):
        return rows if sparse.issparse(rows) else np.reshape(rows, (len(rows), -1))

    intercept = np.concatenate([flat(intercept) for intercept, _ in results])
    coef = sparse.vstack([sparse.coo_matrix(flat(coef)) for _, coef in results], "coo")
    intercepts = np.column_stack([*np.indices(intercept.shape).reshape(2, -1), intercept.ravel()])
    places = coef.col + intercept.shape[1]
    np.vstack([intercepts, np.column_stack([coef.row, places, coef.data])]).tofile(file)


def serve(prepare):
    """`prepare(X, y, lams, model, variant)` returns `solve(tol) -> (intercept, coef)`."""
    folder, loss, variant, count, storage, penalty, outputs = Path(sys.argv[1]), *sys.argv[2:]
    y, lams = (np.fromfile(folder / name).reshape(int(count), -1) for name in ("y", "lams"))
    y = y if outputs == "1" else y.reshape(len(y), -1, int(outputs))
    groups = np.fromfile(folder / "groups").astype(int) if penalty == "groups" else None
    X = read_X(folder, storage, *y.shape[:2], mapped=variant == "mapped")
    problems = [(X, y, lams)] if variant == "vmap" else zip(X, y, lams, strict=True)
    solves = [prepare(*problem, Model(loss, penalty, groups), variant) for problem in problems]
    del X, problems  # a solver that keeps X in another layout should not hold this one too
    print("ready", flush=True)
    for line in sys.stdin:
        start = time.perf_counter()
        results = [solve(float(line)) for solve in solves]
        seconds = time.perf_counter() - start
        write(results, folder / "result")
        del results
        print(seconds, flush=True)
