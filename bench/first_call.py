"""Time a one-off path in a new process, at defaults: `python -m bench.first_call [2000x100000]`."""

import argparse
import math
import os
import tempfile
from contextlib import closing
from unittest.mock import patch

from bench import cases, report, solvers, timing

SHAPES = ["100x10", "20000x500", "500x20000", "2000x25000", "2000x50000", "2000x100000"]
CAP_SECONDS = 120
# With a default this high, JAX would not store most of the programs.
CACHE_SETTINGS = {"JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}


def calls(solver, case, folder, count=1, cap=CAP_SECONDS):
    with closing(timing.Worker(solver, case, folder)) as worker:
        try:
            worker.reply(timing.START_UP_SECONDS)
            return [worker.run(0, cap) for _ in range(count)]
        except TimeoutError, ChildProcessError:
            return [math.inf] * count


def race(shape, loss):
    case = cases.simulated(cases.autoregressive, *map(int, shape.split("x")), loss, seed=0)
    ours, best, name = solvers.ours("float64"), CAP_SECONDS, "none"
    with timing.on_disk(case) as folder, tempfile.TemporaryDirectory() as cache:
        with patch.dict(os.environ, CACHE_SETTINGS, JAX_COMPILATION_CACHE_DIR=cache):
            _, (cached,) = (calls(ours, case, folder) for _ in range(2))
        first, warm = calls(ours, case, folder, count=2)
        for peer in solvers.peers(case):
            if peer.installed:
                best, name = min((best, name), (*calls(peer, case, folder, cap=best), peer.name))
    times = (f"{seconds:.2f}" for seconds in (first, cached, warm))
    return [shape.replace("x", " × "), *times, f"{name} {best:.3f}"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m bench.first_call", description=__doc__)
    parser.add_argument("shapes", nargs="*", default=SHAPES)
    parser.add_argument("--loss", choices=["squared", "logistic"], default="squared")
    options = parser.parse_args()
    header = ["Shape", "First call, s", "With the cache, s", "Warm, s", "Fastest peer, s"]
    print(report.table(header, (race(shape, options.loss) for shape in options.shapes)))
