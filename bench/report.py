"""Markdown tables of the results."""

import statistics

from scipy import sparse

# No single case may carry the mean.
MAX_RATIO = 30


def line(cells):
    return "| " + " | ".join(map(str, cells)) + " |"


def table(header, rows):
    return "\n".join(map(line, [header, ["---"] * len(header), *rows]))


def describe(case):
    outputs = f" with {case.y.shape[1]} outputs" if case.y.ndim > 1 else ""
    nonzeros = f" with {case.X.nnz:,} nonzeros" if sparse.issparse(case.X) else ""
    n, p = case.X.shape
    return f"{n:,} × {p:,}{nonzeros}, {case.loss}{outputs}, {case.model.penalty}"


def largest_support(report):
    """At the best accuracy that the solver reached."""
    runs = [report[level] for level in ("tight", "ordinary", "default") if level in report]
    return f"{min(runs, key=lambda run: run['excess'])['support']:,}" if runs else "–"


def milliseconds(report, level):
    return f"{report[level]['seconds'] * 1e3:,.1f}" if level in report else "–"


def details(reports):
    """Every solver on one case."""

    def row(report):
        ran = "default" in report
        return [
            f"{report['solver']} {report['variant']}",
            *(milliseconds(report, level) for level in ("ordinary", "tight", "default")),
            f"{report['default']['excess']:.0e}" if ran else "–",
            f"{report['first']:.2f}" if ran else "–",
            f"{report['memory']:.0f}" if ran else "–",
            largest_support(report),
            report.get("note", ""),
        ]

    header = ["Solver", "Ordinary, ms", "Tight, ms", "Defaults, ms", "Accuracy at defaults"]
    header += ["First call, s", "Peak MB", "Largest support", "Note"]
    return table(header, map(row, reports))


def race(reports, level):
    """The fastest peer at an accuracy, and its time over jaxreg's in float64."""
    ours, _, *peers = reports
    finishers = [peer for peer in peers if level in peer]
    if level not in ours or not finishers:
        return None, None
    fastest = min(finishers, key=lambda peer: peer[level]["seconds"])
    return fastest, fastest[level]["seconds"] / ours[level]["seconds"]


def summary(results):
    rows, ratios = [], {"ordinary": [], "tight": []}
    for name, reports in results.items():
        double, single = reports[:2]
        row = [name]
        for level, found in ratios.items():
            peer, ratio = race(reports, level)
            best = f"{peer['solver']} {milliseconds(peer, level)}" if peer else "–"
            row += [best, milliseconds(double, level), f"{ratio:.1f}×" if peer else "–"]
            found += [min(ratio, MAX_RATIO)] if peer else []
        cold = [
            f"{double[key]:.{digits}f}" if key in double else "–"
            for key, digits in (("first", 1), ("memory", 0))
        ]
        rows.append([*row, milliseconds(single, "ordinary"), *cold, largest_support(double)])

    header = ["Case", "Fastest peer, ms", "jaxreg, ms", "Ratio", "Tight: peer", "jaxreg", "Ratio"]
    header += ["float32, ms", "First call, s", "Peak MB", "Largest support"]
    means = [
        f"Geometric mean, {level}: {statistics.geometric_mean(found):.1f}× "
        f"over {len(found)} of {len(results)} cases, lowest {min(found):.1f}×."
        for level, found in ratios.items()
        if found
    ]
    missing = {r["solver"] for rs in results.values() for r in rs if r.get("note") == "missing"}
    if missing:
        means.append(f"Missing: {', '.join(sorted(missing))}. Run `python -m bench.install_peers`.")
    return "\n".join([table(header, rows), "", *means])
