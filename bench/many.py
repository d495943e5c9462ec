"""Time 1,000 small problems under `vmap` against a loop over each peer: `python -m bench.many`."""

import math
import statistics

import numpy as np

from bench import cases, judge, report, solvers, timing

PROBLEMS = 1000
# A loop's time is proportional to its length, so the peers get only the first problems.
PEER_PROBLEMS = 50
CAP_SECONDS = 30

#: Rows, columns, loss and the number of λ. A single λ is a tenth of lam_max.
SHAPES = [
    (50, 10, "squared", 1),
    (100, 20, "squared", 1),
    (200, 50, "squared", 1),
    (50, 200, "squared", 1),
    (100, 20, "logistic", 1),
    (100, 20, "squared", 100),
    (100, 20, "logistic", 100),
]


def problem(n, p, loss, n_lams, seed):
    case = cases.simulated(cases.autoregressive, n, p, loss, seed, nonzeros=5)
    shares = np.geomspace(1, 0.01, n_lams) if n_lams > 1 else np.array([0.1])
    return case._replace(lams=case.lams[0] * shares)


def stack_problems(problems):
    X, y, models, lams = zip(*problems, strict=True)
    return cases.Case(np.stack(X), np.stack(y), models[0], np.stack(lams))


def seconds_per_problem(solver, problems, judges, to_beat=math.inf):
    batch = stack_problems(problems)

    def excess(coef, intercept):
        parts = (np.split(rows, len(problems)) for rows in (coef.toarray(), intercept))
        paths = zip(*parts, strict=True)
        return max(score(*path) for score, path in zip(judges, paths, strict=False))

    with timing.on_disk(batch) as folder:
        found = timing.measure(solver, batch, folder, excess, CAP_SECONDS, to_beat, "ordinary")
    return found.get("ordinary", {"seconds": math.inf})["seconds"] / len(problems), found


def race(n, p, loss, n_lams):
    problems = [problem(n, p, loss, n_lams, seed) for seed in range(PROBLEMS)]
    judges = [judge.for_case(case, timing.ACCURACIES["ordinary"]) for case in problems]
    ours, found = seconds_per_problem(solvers.ours("vmap"), problems, judges)
    best, name = math.inf, "none"
    for peer in solvers.peers(problems[0]):
        seconds, _ = seconds_per_problem(
            peer, problems[:PEER_PROBLEMS], judges, best * PEER_PROBLEMS
        )
        best, name = min((best, name), (seconds, peer.name))
    times = f"{name} {best * PROBLEMS * 1e3:,.0f}", f"{ours * PROBLEMS * 1e3:,.0f}"
    return [
        f"{n} × {p}",
        loss,
        n_lams,
        *times,
        f"{best / ours:.1f}×",
        f"{found['first']:.1f}",
    ], best / ours


if __name__ == "__main__":
    rows, ratios = zip(*(race(*shape) for shape in SHAPES), strict=True)
    header = [
        "Shape",
        "Loss",
        "λ values",
        "Fastest peer, ms",
        "jaxreg, ms",
        "Ratio",
        "First call, s",
    ]
    print(report.table(header, rows))
    print(f"\nGeometric mean: {statistics.geometric_mean(ratios):.1f}×")
