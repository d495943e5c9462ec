"""Time lasso paths on this machine's device, and race them against any peers that are installed."""

import argparse
import json
import math
from pathlib import Path

import jax

from bench import cases, judge, plots, report, solvers, timing
from bench.compare import compare
from bench.device import measuring
from bench.device import report as device_report

BUILDERS = {name: build for suite in cases.SUITES.values() for name, build in suite.items()}


def read_options():
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    names, add = ", ".join(BUILDERS), parser.add_argument
    files = ".npz files with X and y, sparse NAME_X.npz files with NAME_y.npy beside them"
    add("cases", nargs="*", help=f"race these alone: {files}, or some of: {names}")
    add("--suite", choices=["device", *cases.SUITES], help="by default, device and then core")
    add("--quick", action="store_true", help="a small device suite, of about a minute")
    add("--rows", type=int, help="of the device suite's base problem; by default, to suit")
    add("--accuracy", choices=timing.ACCURACIES, default="tight", help="races stop at this")
    add("--seed", type=int, default=0, help="for the simulated cases")
    add("--cap", type=float, default=10, help="seconds allowed for one path")
    add("--json", type=Path, help="write every measurement here, with the hardware and versions")
    add("--plot", type=Path, help="draw the results in this image file")
    add("--compare", type=Path, nargs=2, metavar="JSON", help="compare two files, and run nothing")
    options = parser.parse_args()
    for name in options.cases:
        if name not in BUILDERS and not Path(name).is_file():
            parser.error(f"{name} is neither a file nor one of: {names}")
    if options.quick and (options.cases or options.suite in cases.SUITES):
        parser.error("--quick applies only to the device suite")
    if options.rows is not None and options.rows < 8:
        parser.error("--rows must be at least 8")
    for file in filter(None, (options.json, options.plot)):
        if not file.parent.is_dir():
            parser.error(f"there is no folder {file.parent}")
    return options


def run_sweep(machine, options):
    print(f"\n## Device\n\n{report.table(device_report.HEADER, [])}")
    records = []
    for record in measuring.run_sweep(
        machine, options.quick, options.rows, options.cap, options.seed
    ):
        records.append(record)
        print(device_report.last_line(records, machine), flush=True)
    return records


def run_case(case, cap, last):
    excess = judge.for_case(case, timing.ACCURACIES[last])
    with timing.on_disk(case) as folder:
        reports, to_beat = [], math.inf
        for solver in solvers.for_case(case):
            reports.append(timing.measure(solver, case, folder, excess, cap, to_beat, last))
            if solver.name != "jaxreg" and last in reports[-1]:
                to_beat = min(to_beat, reports[-1][last]["seconds"])
        return reports


def run_races(names, options):
    races = {}
    for name in names:
        build = BUILDERS.get(name)
        case = build(seed=options.seed) if build else cases.from_file(name)
        print(f"\n## {name}: {report.describe(case)}\n")
        races[name] = run_case(case, options.cap, options.accuracy)
        print(report.details(races[name]), flush=True)
    print(f"\n## Summary\n\n{report.summary(races)}")
    return races


def main():
    options = read_options()
    if options.compare:
        print(compare(*(json.loads(file.read_text()) for file in options.compare)))
        return
    jax.config.update("jax_platforms", "cpu")  # the judge leaves the accelerator to the workers
    machine = measuring.isolated(measuring.survey)
    print(device_report.describe(machine))
    results = {"machine": machine, "sweep": [], "races": {}}
    if not options.cases and options.suite in (None, "device"):
        results["sweep"] = run_sweep(machine, options)
    if options.cases or not (options.quick or options.suite == "device"):
        results["races"] = run_races(
            options.cases or cases.SUITES[options.suite or "core"], options
        )
    if options.json:
        options.json.write_text(json.dumps(results, indent=1))
    if options.plot:
        plots.figure(results).savefig(options.plot)


if __name__ == "__main__":
    main()
