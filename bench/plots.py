"""One figure for a result file: the sweep's times and rates, and the races' ratios."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from bench import report, timing
from bench.device.methods import METHODS
from bench.device.points import Point
from bench.device.report import hardware, point_of


def figure(results):
    records = [record for record in results["sweep"] if "error" not in record]
    fields = [name for name in Point._fields if len({record[name] for record in records}) > 1]
    names = fields + ["roofline"] * bool(records) + ["races"] * bool(results["races"])
    columns = min(len(names), 3)
    rows = -(-len(names) // columns)
    canvas = Figure((max(4.4 * columns, 6.4), 3.8 * rows), layout="constrained")
    canvas.suptitle(hardware(results["machine"]), parse_math=False)
    for position, name in enumerate(names):
        ax = canvas.add_subplot(rows, columns, position + 1)
        if name == "races":
            ratios(ax, results["races"])
        elif name == "roofline":
            roofline(ax, records, results["machine"]["ceilings"])
        else:
            times(ax, records, point_of(results["sweep"][0]), name)
    return canvas


def times(ax, records, base, field):
    """Against one of the base's fields. A hollow marker is a run that stopped at the cap."""
    records = [r for r in records if point_of(r)._replace(**{field: getattr(base, field)}) == base]
    records.sort(key=lambda record: record[field])
    for position, method in enumerate(METHODS):
        own = [record for record in records if record["method"] == method]
        x, y, color = [r[field] for r in own], [r["warm"] for r in own], f"C{position}"
        faces = [color if record["finished"] else "white" for record in own]
        ax.plot(x, y, color=color)
        ax.scatter(x, y, facecolors=faces, edgecolors=color, zorder=3)
    ax.set(xlabel={"lams": "λ values"}.get(field, field), ylabel="warm seconds", yscale="log")
    if field != "dtype":
        ticks = sorted({record[field] for record in records})
        ax.set_xscale("log")
        ax.set_xticks(ticks, [f"{tick:,}" for tick in ticks])
        ax.xaxis.set_minor_locator(NullLocator())


def roofline(ax, records, ceilings):
    """For one device. Its legend serves every panel."""
    for position, method in enumerate(METHODS):
        own = [record for record in records if record["method"] == method]
        flops = [record["flops"] / record["devices"] / 1e9 for record in own]
        ax.scatter([r["flops"] / r["bytes"] for r in own], flops, c=f"C{position}", label=method)
    intensity = np.geomspace(0.1, 1000, 200)
    for (dtype, flops), style in zip(ceilings["flops"].items(), ("-", "--"), strict=False):
        roof = np.minimum(ceilings["bytes"] * intensity, flops) / 1e9
        ax.plot(intensity, roof, style, color="grey", label=f"{dtype} ceiling")
    ax.set(xlabel="FLOP per byte of X", ylabel="GFLOP/s", xscale="log", yscale="log")
    ax.legend(fontsize="small")


def ratios(ax, races):
    for shift, level in zip((-0.2, 0.2), timing.ACCURACIES, strict=True):
        found = np.array([report.race(reports, level)[1] for reports in races.values()], float)
        if np.isfinite(found).any():
            label = f"{level} accuracy"
            ax.barh(np.arange(len(races)) + shift, found - 1, 0.4, left=1, label=label)
            ax.legend(fontsize="small", ncols=2, loc="lower center", bbox_to_anchor=(0.5, 1))
    ax.axvline(1, color="black")
    ax.set_yticks(range(len(races)), list(races), parse_math=False)
    ax.set(xlabel="the fastest peer's time over jaxreg's", xscale="log")
    ax.xaxis.set_major_formatter("{x:g}×")
    ax.invert_yaxis()
