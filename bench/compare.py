"""Set two result files side by side."""

import statistics

from bench import report, timing
from bench.device.report import describe, point_of


def compare(first, second):
    """Markdown for the warm times that both have. A speed-up above 1 favours the second."""
    before, after = warm_times(first), warm_times(second)
    shared = [key for key in before if key in after]
    lines = [
        f"{name}: {describe(results['machine'])}\n"
        for name, results in (("First", first), ("Second", second))
        if "machine" in results
    ]
    if not shared:
        return "\n".join([*lines, "They share no problem. Give both runs the same --rows."])
    gains = {key: before[key] / after[key] for key in shared}
    rows = [
        [*key, f"{before[key] * 1e3:,.1f}", f"{after[key] * 1e3:,.1f}", f"{gains[key]:.2f}×"]
        for key in shared
    ]
    lines += [report.table(["Problem", "Solver", "First, ms", "Second, ms", "Speed-up"], rows), ""]
    if ours := [gain for (_, solver), gain in gains.items() if solver.startswith("jaxreg")]:
        lines.append(f"Geometric mean for jaxreg: {statistics.geometric_mean(ours):.2f}×")
    return "\n".join(lines)


def warm_times(results):
    races = results["races"] if "machine" in results else results  # the format before sweeps
    swept = {
        (str(point_of(record)), record["method"]): record["warm"]
        for record in results.get("sweep", [])
        if record.get("finished")
    }
    return swept | {
        (f"{name}, {level}", f"{found['solver']} {found['variant']}"): found[level]["seconds"]
        for name, reports in races.items()
        for found in reports
        for level in timing.ACCURACIES
        if level in found
    }
