"""Time and peak memory of 100-λ lasso paths on large inputs, at default tolerances.

It needs Linux, about 23 GiB of memory, and 4 GB of disk under TMPDIR. On `tall`, jaxreg also runs
as `mapped`, which reads X from a memory map.
"""

import argparse
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np
from scipy import signal, sparse

from bench import cases, judge, report, solvers, text, timing

#: Rows and columns, and nonzeros if sparse.
SHAPES = {
    "wide": (2_000, 500_000),
    "tall": (2_000_000, 500),
    "sparse": (500_000, 1_000_000, 20_000_000),
}
#: Which of those numbers each smaller problem divides by ten.
TENTHS = {
    "wide": {"columns": (1,)},
    "tall": {"rows": (0,)},
    "sparse": {"rows": (0, 2), "columns": (1, 2)},
}
OUR_VARIANTS = {"wide": ["float32"], "tall": ["float32", "mapped"], "sparse": ["float64"]}
#: The peers' settings that suit each shape.
PEER_VARIANTS = {
    "wide": ["naive-all", "lasso_path", "naive"],
    "tall": ["covariance-1", "lasso_path", "covariance"],
    "sparse": ["naive-1", "naive-all", "naive", "AndersonCD"],
}
# A process touches at most a few MB of new memory in this time.
SAMPLE_SECONDS = 0.005
# A worker is stopped when the machine has less than this left.
RESERVE_MEGABYTES = 1000
# R takes minutes to read a large X.
LOAD_SECONDS = 600


def build(n, p, nonzeros=None, rho=0.6):
    """Raw tf-idf in float64, or centred AR(rho) columns in float32."""
    if nonzeros:
        return cases.documents(text.tf_idf, n, p, nonzeros, "squared", seed=0)
    rng, X = np.random.default_rng(0), np.empty((n, p), np.float32)
    recurrence = np.float32([np.sqrt(1 - rho**2)]), np.float32([1, -rho])

    def fill_rows(rows, rng):
        rows[:] = signal.lfilter(*recurrence, rng.standard_normal(rows.shape, np.float32))

    blocks = np.array_split(X, X.size // judge.CHUNK_VALUES + 1)
    with ThreadPoolExecutor() as pool:
        list(pool.map(fill_rows, blocks, rng.spawn(len(blocks))))
    X -= X.mean(axis=0, dtype=float).astype(np.float32)
    support = rng.choice(p, min(cases.TRUE_NONZEROS, p), replace=False)
    return cases.with_grid(X, cases.response(rng, X[:, support], "squared"), cases.Model("squared"))


class WatchedWorker(timing.Worker):
    """Samples the memory that no file backs, and gives up before the machine runs out."""

    anonymous_peak = 0

    def anonymous_megabytes(self):
        return timing.megabytes(self.proc / "status", "RssAnon")

    def has_replied(self, seconds):
        deadline = time.monotonic() + seconds
        while not (replied := super().has_replied(SAMPLE_SECONDS)) and time.monotonic() < deadline:
            self.anonymous_peak = max(self.anonymous_peak, self.anonymous_megabytes())
            if timing.megabytes(Path("/proc/meminfo"), "MemAvailable") < RESERVE_MEGABYTES:
                raise ChildProcessError("out of memory")
        return replied


class MappedWorker(WatchedWorker):
    """The kernel's own peak would count the pages of X's file, so this uses the samples."""

    def peak_megabytes(self, reset=False):
        if reset:
            self.anonymous_peak = self.anonymous_megabytes()
        return self.anonymous_peak


def measure(solver, case, folder, cap):
    found = {"solver": f"{solver.name} {solver.variant}"}
    if not solver.installed:
        return found | {"note": "missing"}
    kind = MappedWorker if solver.variant == "mapped" else WatchedWorker
    with closing(kind(solver, case, folder)) as worker:
        (worker.proc / "oom_score_adj").write_text("1000")  # if sampling is too late, end this one
        try:
            worker.reply(LOAD_SECONDS)
            found |= worker.first_call(cap)
            coef, intercept = worker.path()
            found["warm"] = worker.run(0, cap) if solver.compiles else found["first"]
        except (TimeoutError, ChildProcessError) as error:
            return found | {"note": str(error)}
    values = judge.objective(case, coef, intercept)
    return found | {"support": timing.largest_support(coef), "values": values}


def run(title, shape, choose, cap, shares=None):
    """Print a table of the solvers that `choose(case)` gives. `shares` are λ / lam_max."""
    case = build(*shape)
    if shares is not None:
        case = case._replace(lams=case.lams[0] * shares)
    with timing.on_disk(case) as folder:
        if sparse.issparse(case.X):
            size = case.X.data.nbytes + case.X.indices.nbytes + case.X.indptr.nbytes
        else:  # leave the memory to the workers
            size = case.X.nbytes
            case = case._replace(X=np.memmap(folder / "X", case.X.dtype, "r", shape=shape))
        result = case.lams.size * shape[1] * case.X.dtype.itemsize
        print(f"\n## {title}: {report.describe(case)}, {case.X.dtype}\n")
        print(f"X takes {size / 2**20:,.0f} MB and a dense result {result / 2**20:,.0f} MB.\n")
        results = [measure(solver, case, folder, cap) for solver in choose(case)]
    finished = [found for found in results if "values" in found]
    for found in finished:
        best = np.fmin.reduce([other["values"] for other in finished])
        if len(finished) > 1:
            found["excess"] = judge.worst_excess(
                found["values"], best, judge.null_model(case).null_loss
            )
    print(table(results), flush=True)
    return {found["solver"]: found for found in finished}, case.lams / case.lams[0]


def table(results):
    columns = {
        "Solver": ("solver", ""),
        "First call, s": ("first", ".2f"),
        "Warm, s": ("warm", ".2f"),
        "Peak MB beyond X": ("memory", ",.0f"),
        "Largest support": ("support", ","),
        "(J − best J) / J_null": ("excess", ".0e"),
        "Note": ("note", ""),
    }
    rows = (
        [format(found[key], style) if key in found else "–" for key, style in columns.values()]
        for found in results
    )
    return report.table(list(columns), rows)


def divided(shape, positions, factor):
    return tuple(size // factor if i in positions else size for i, size in enumerate(shape))


def run_with_tenths(name, options):
    def chosen(candidates):
        names = set(options.solvers or ())
        return [s for s in candidates if not names or names & {s.name, s.variant}]

    def everyone(case):
        peers = chosen(s for s in solvers.peers(case) if s.variant in PEER_VARIANTS[name])
        return ours + peers + [solvers.plain_vmap()] * (options.plain_vmap and name != "sparse")

    ours = chosen(map(solvers.ours, OUR_VARIANTS[name]))
    shape = divided(SHAPES[name], sum(TENTHS[name].values(), ()), options.shrink)
    full, shares = run(name, shape, everyone, options.cap)
    for side, positions in TENTHS[name].items() if ours else ():
        title, smaller = f"{name}, a tenth of the {side}", divided(shape, positions, 10)
        tenth, _ = run(title, smaller, lambda _: ours, options.cap, shares)
        for solver in sorted(tenth.keys() & full.keys()):
            slower, larger = (full[solver][key] / tenth[solver][key] for key in ("warm", "memory"))
            growth = f"{slower:.1f}× the warm time and {larger:.1f}× the memory"
            print(f"\nWith ten times the {side}, {solver} takes {growth}.", flush=True)


def main():
    parser = argparse.ArgumentParser(prog="python -m bench.scale", description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"some of: {', '.join(SHAPES)}")
    parser.add_argument("--solvers", nargs="+", help="names or variants, such as glmnet or mapped")
    parser.add_argument("--plain-vmap", action="store_true", help="add an accelerator's baseline")
    parser.add_argument("--shrink", type=int, default=1, help="divide the long sides by this")
    parser.add_argument("--cap", type=float, default=300, help="seconds allowed for one path")
    options = parser.parse_args()
    if unknown := set(options.cases) - set(SHAPES):
        parser.error(f"{', '.join(unknown)} is not one of: {', '.join(SHAPES)}")
    for name in options.cases or SHAPES:
        run_with_tenths(name, options)


if __name__ == "__main__":
    main()
