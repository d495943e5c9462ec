"""Time value and gradient against the value alone, under `jit`: `python -m bench.gradients`."""

import sys
import time

import jax
import numpy as np

import jaxreg
from bench import cases, report

REPEATS = 7
#: The rows of the grid that are fitted, and the inputs that are differentiated.
TASKS = {
    "One λ: in λ and y": (slice(50, 51), ("lams", "y")),
    "One λ: in X": (slice(50, 51), ("X",)),
    "99 λ: in λ and y": (slice(1, None), ("lams", "y")),
}


def compare(case, rows, names):
    inputs = jax.device_put({"X": case.X, "y": case.y, "lams": case.lams[rows]})
    arguments = {name: inputs[name] for name in names}, inputs

    def score(moving, inputs):
        path = jaxreg.fit_path(**inputs | moving, loss=case.loss)
        return (path.predict(case.X[:50]) ** 2).sum()

    def seconds(function):
        start = time.perf_counter()
        result = jax.block_until_ready(function(*arguments))
        elapsed = time.perf_counter() - start
        assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(result))
        return elapsed

    functions = jax.jit(score), jax.jit(jax.value_and_grad(score))
    times = [[seconds(function) for function in functions] for _ in range(1 + REPEATS)]
    value, both = np.median(times[1:], axis=0)
    return f"{both / value:.2f}× of {value * 1e3:,.1f} ms"


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    suite = {name: cases.CORE_SUITE[name](seed=0) for name in sys.argv[1:] or cases.CORE_SUITE}
    rows = ([name, *(compare(case, *t) for t in TASKS.values())] for name, case in suite.items())
    print(report.table(["Case", *TASKS], rows))
