"""Time one path through each interface: `python -m bench.interfaces [100x10 500x20000]`."""

import argparse

import jax
import numpy as np
import pandas as pd

import jaxreg
from bench import cases, report
from bench.device.machine import warm_seconds
from jaxreg.sklearn import PenalizedRegressor

SHAPES = ["100x10", "3000x150", "100000x100", "300x8000"]
LANES = 4


def calls(X, y, lams):
    """Each interface's call, and the number of fits or paths that it makes."""
    path = jax.jit(jaxreg.fit_path)
    paths = jax.jit(jax.vmap(jaxreg.fit_path, (None, 0, None)))
    frame, by_columns, on_device = pd.DataFrame(X), np.asfortranarray(X), jax.device_put((X, y))
    ys, lam = jax.numpy.tile(y, (LANES, 1)), lams[len(lams) // 2]
    return {
        "NumPy": lambda: jaxreg.fit_path(X, y, lams),
        "By columns": lambda: jaxreg.fit_path(by_columns, y, lams),
        "pandas": lambda: jaxreg.fit_path(frame, y, lams),
        "JAX array": lambda: jaxreg.fit_path(*on_device, lams),
        "jit": lambda: path(*on_device, lams),
        f"vmap over {LANES} y": lambda: paths(on_device[0], ys, lams),
        "One λ: fit": lambda: jaxreg.fit(X, y, lam),
        "One λ: estimator": lambda: PenalizedRegressor(lam=lam).fit(X, y).coef_,
    }


def measure(shape):
    case = cases.simulated(cases.autoregressive, *map(int, shape.split("x")), "squared", seed=0)
    times = {"Shape": shape.replace("x", " × ")}
    for name, call in calls(case.X, case.y, case.lams).items():
        jax.block_until_ready(call())
        times[name] = f"{warm_seconds(call) * 1e3:,.1f}"
    return times


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m bench.interfaces", description=__doc__)
    parser.add_argument("shapes", nargs="*", default=SHAPES)
    with jax.enable_x64(True):
        rows = [measure(shape) for shape in parser.parse_args().shapes]
    print(f"Warm milliseconds\n\n{report.table(list(rows[0]), (row.values() for row in rows))}")
