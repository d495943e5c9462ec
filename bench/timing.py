"""Find a solver's loosest tolerance for each accuracy, and time it there."""

import math
import os
import re
import select
import signal
import statistics
import subprocess
import tempfile
import time
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
from scipy import sparse

from bench.solvers import ROOT

ACCURACIES = {"ordinary": 1e-6, "tight": 1e-10}
# These slow the peers' BLAS.
UNSET = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
# Repeat for about this many seconds, within these counts.
REPEAT_SECONDS, MIN_REPEATS, MAX_REPEATS = 1.0, 3, 41
START_UP_SECONDS = 120
# The judge's BLAS threads spin for about this long after it ends, and would slow the next run.
SETTLE_SECONDS = 0.15
# Tighter tolerances only take longer, so this far behind a solver cannot be the fastest.
OUTRUN = 1.5


def megabytes(file, field):
    """A figure from a file in Linux's /proc, or NaN if it is not there."""
    found = file.exists() and re.search(rf"{field}:\s*(\d+)", file.read_text())
    return int(found[1]) / 1024 if found else float("nan")


def peak_megabytes(proc, reset=False):
    """Peak resident memory, which only Linux reports for a running process."""
    if reset and proc.exists():
        (proc / "clear_refs").write_text("5")
    return megabytes(proc / "status", "VmHWM")


@contextmanager
def on_disk(case):
    """A temporary folder that holds a case in the form that workers read."""
    parts = {"X": case.X, "y": case.y, "lams": case.lams}
    if case.model.groups is not None:
        parts["groups"] = case.model.groups.astype(float)
    if sparse.issparse(case.X):
        X = case.X.tocsc()
        parts |= {"X": X.data, "indices": np.int32(X.indices), "indptr": np.int32(X.indptr)}
    with tempfile.TemporaryDirectory() as name:
        for part in list(parts):
            parts.pop(part).tofile(Path(name, part))
        del case  # the caller may want to free X
        yield Path(name)


class Worker:
    def __init__(self, solver, case, folder):
        self.outputs = case.y.size // math.prod(case.X.shape[:-1])
        self.result, self.shape = (
            folder / "result",
            (case.lams.size, (case.X.shape[-1] + 1) * self.outputs),
        )
        count = case.lams.size // case.lams.shape[-1]
        storage = "sparse" if sparse.issparse(case.X) else case.X.dtype.name
        self.process = subprocess.Popen(
            [
                *solver.command,
                folder,
                case.loss,
                solver.variant,
                str(count),
                storage,
                case.model.penalty,
                str(self.outputs),
            ],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
            cwd=ROOT,
            start_new_session=True,
            env={name: value for name, value in os.environ.items() if name not in UNSET},
        )
        self.proc = Path(f"/proc/{self.process.pid}")

    def has_replied(self, seconds):
        return bool(select.select([self.process.stdout], [], [], seconds)[0])

    def reply(self, cap):
        if not self.has_replied(cap):
            raise TimeoutError("over the time cap")
        if not (line := self.process.stdout.readline()):
            raise ChildProcessError("crashed")
        return line

    def run(self, tol, cap):
        print(tol, file=self.process.stdin, flush=True)
        return float(self.reply(cap))

    def first_call(self, cap):
        """The seconds that it takes at defaults, and the megabytes that it adds at its peak."""
        baseline = self.peak_megabytes(reset=True)
        return {"first": self.run(0, cap), "memory": self.peak_megabytes() - baseline}

    def path(self):
        """(sparse coef, intercept). The intercept is NaN at any λ that the solver left out."""
        rows, columns, values = np.fromfile(self.result).reshape(-1, 3).T
        rows, columns = rows.astype(int), columns.astype(int)
        intercept, first = np.full((self.shape[0], self.outputs), np.nan), columns < self.outputs
        intercept[rows[first], columns[first]] = values[first]
        return sparse.csr_array((values, (rows, columns)), self.shape)[:, self.outputs :], intercept

    def peak_megabytes(self, reset=False):
        return peak_megabytes(self.proc, reset)

    def close(self):
        os.killpg(self.process.pid, signal.SIGKILL)  # with any processes that it started
        self.process.communicate()


def largest_support(coef):
    return int(coef.count_nonzero(axis=1).max())


def measure(solver, case, folder, excess, cap, to_beat, last="tight"):
    """A dict with `first`, `memory`, and {seconds, tol, excess, support} for each accuracy reached.

    The search stops at the `last` accuracy, or once the solver is far slower than `to_beat`, the
    time in which a rival reached it.
    """
    report = {"solver": solver.name, "variant": solver.variant}
    if not solver.installed:
        return report | {"note": "missing"}
    goals = {name: goal for name, goal in ACCURACIES.items() if goal >= ACCURACIES[last]}

    def score(worker):
        reached = excess(*worker.path())
        time.sleep(SETTLE_SECONDS)
        return reached

    def timed(worker, tol, seconds, reached):
        repeats = int(np.clip(REPEAT_SECONDS / seconds, MIN_REPEATS, MAX_REPEATS))
        median = statistics.median(
            [seconds, *(worker.run(tol, 2 * cap) for _ in range(1, repeats))]
        )
        support = largest_support(worker.path()[0])
        return {"seconds": median, "tol": tol, "excess": reached, "support": support}

    def at_defaults(worker):
        report.update(worker.first_call(cap + START_UP_SECONDS * solver.compiles))
        report["default"] = timed(worker, 0, worker.run(0, cap), score(worker))

    def at_each_accuracy(worker):
        for tol in solver.tolerances:
            seconds, reached = worker.run(tol, cap), score(worker)
            new = [name for name, goal in goals.items() if reached <= goal and name not in report]
            if new:
                report.update(dict.fromkeys(new, timed(worker, tol, seconds, reached)))
            if last in report:
                return
            if seconds > OUTRUN * to_beat:
                raise TimeoutError(f"outrun by a peer that reached {last} accuracy")

    with closing(Worker(solver, case, folder)) as worker:
        try:
            worker.reply(START_UP_SECONDS)
            at_defaults(worker)
            at_each_accuracy(worker)
        except (TimeoutError, ChildProcessError) as error:
            report["note"] = str(error)
    return report
