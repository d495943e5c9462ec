"""Time 10-fold and exact leave-one-out against the peers: `python -m bench.validation [cases]`."""

import math
import statistics
import sys
import time
from contextlib import closing

import numpy as np
from sklearn.linear_model import RidgeCV

import jaxreg
from bench import cases, judge, report, solvers, timing

PATH_SECONDS = 2
# These methods have no cross-validation of their own.
WITHOUT_CV = ("covariance-1", "newton-cd", "IRLS")


def median_seconds(run):
    """The first run only warms up, unless it is long enough for that not to matter."""
    first = run()
    return first if first > 3 else statistics.median(run() for _ in range(3))


def ten_fold(solver, variant, tol, case, folder, cap):
    with closing(timing.Worker(solver._replace(variant=variant), case, folder)) as worker:
        try:
            worker.reply(timing.START_UP_SECONDS)
            if solver.name == "jaxreg":
                worker.run(tol, cap)  # compiles
            return median_seconds(lambda: worker.run(tol, cap))
        except TimeoutError, ChildProcessError:
            return math.inf


def race_ten_fold(case, folder):
    """Each solver uses the loosest tolerance at which its path on all rows is accurate to 1e-6."""
    excess, paths = judge.for_case(case, timing.ACCURACIES["ordinary"]), []

    def search(solver, to_beat):
        found = timing.measure(solver, case, folder, excess, PATH_SECONDS, to_beat, "ordinary")
        return found.get("ordinary")

    for peer in solvers.peers(case):
        to_beat = 2 * min((seconds for seconds, *_ in paths), default=math.inf)
        if peer.variant not in WITHOUT_CV and (found := search(peer, to_beat)):
            paths.append((found["seconds"], found["tol"], peer))
    best, name = 300, "none"
    for seconds, tol, peer in sorted(paths, key=lambda path: path[0]):
        # Short folds may not repay scikit-learn's parallel jobs.
        for jobs in ["", " serial"] if peer.name == "scikit-learn" and seconds < 0.1 else [""]:
            if 5 * seconds < best:  # eleven paths on two cores cannot take less
                found = ten_fold(peer, f"cv {peer.variant}{jobs}", tol, case, folder, best + 3)
                best, name = min((best, name), (found, peer.name))
    ours = solvers.ours("float64")
    tol = next(tol for tol in ours.tolerances if excess(*our_path(case, tol)) <= 1e-6)
    return name, best, ten_fold(ours, "cv", tol, case, folder, 300)


def our_path(case, tol):
    path = jaxreg.fit_path(case.X, case.y, case.lams, loss=case.loss, tol=tol)
    return path.coef, path.intercept


def race_leave_one_out(case):
    X, y, lams = case.X, case.y, np.geomspace(100, 1e-3, 100)

    def timed(function):
        start = time.perf_counter()
        function()
        return time.perf_counter() - start

    def ours():
        jaxreg.cross_validate(X, y, lams, folds="loo", l1_ratio=0)

    ours()
    peer = RidgeCV(alphas=lams * (len(y) - 1))
    theirs = median_seconds(lambda: timed(lambda: peer.fit(X, y)))
    time.sleep(timing.SETTLE_SECONDS)
    return "RidgeCV", theirs, median_seconds(lambda: timed(ours))


def show(title, results):
    rows = [
        [case, f"{name} {theirs * 1e3:,.0f}", f"{ours * 1e3:,.0f}", f"{theirs / ours:.1f}×"]
        for case, (name, theirs, ours) in results.items()
    ]
    ratios = [min(theirs / ours, report.MAX_RATIO) for _, theirs, ours in results.values()]
    print(
        f"\n## {title}\n\n{report.table(['Case', 'Fastest peer, ms', 'jaxreg, ms', 'Ratio'], rows)}"
    )
    print(f"\nGeometric mean: {statistics.geometric_mean(ratios):.1f}×", flush=True)


if __name__ == "__main__":
    suite = {name: cases.CORE_SUITE[name](seed=0) for name in sys.argv[1:] or cases.CORE_SUITE}
    races = {}
    for name, case in suite.items():
        with timing.on_disk(case) as folder:
            races[name] = race_ten_fold(case, folder)
    show("10-fold", races)
    if squared := {name: case for name, case in suite.items() if case.loss == "squared"}:
        show("Ridge, leave-one-out", {name: race_leave_one_out(c) for name, c in squared.items()})
