"""A sweep's records as Markdown."""

from bench.device.points import Point
from bench.report import line

HEADER = ["Problem", "Method", "Compile, s", "Transfer, ms", "Warm, ms", "Over jaxreg's"]
HEADER += ["Peak MB", "Gap", "GFLOP/s", "GB/s"]


def point_of(record):
    return Point(*(record[name] for name in Point._fields))


def hardware(machine):
    if machine["platform"] == "cpu":
        return f"{machine['cores']} cores of {machine['cpu']}"
    return f"{machine['devices']} × {machine['device']}"


def describe(machine):
    versions = ", ".join(f"{name} {version}" for name, version in machine["versions"].items())
    flops, speed = machine["ceilings"]["flops"], machine["ceilings"]["bytes"]
    rates = ", ".join(f"{rate / 1e9:,.0f} GFLOP/s in {dtype}" for dtype, rate in flops.items())
    return f"{hardware(machine)}; {versions}.\nCeilings: {rates}, and {speed / 1e9:,.0f} GB/s."


def last_line(records, machine):
    """Of the table. jaxreg's record comes first for each point."""
    record, point = records[-1], point_of(records[-1])
    ours = next(other for other in records if point_of(other) == point).get("warm", float("nan"))
    cells = [record["error"]] if "error" in record else figures(record, ours, machine)
    return line([point, record["method"], *cells])


def figures(record, our_seconds, machine):
    def rate(name, ceiling):
        return f"{record[name] / 1e9:,.1f} ({record[name] / ceiling / record['devices']:.0%})"

    at_least = "" if record["finished"] else "over "
    return [
        f"{record['compile']:.1f}",
        f"{record['transfer'] * 1e3:,.1f}",
        f"{at_least}{record['warm'] * 1e3:,.1f}",
        f"{at_least}{record['warm'] / our_seconds:.1f}×",
        f"{record['memory']:,.0f}",
        f"{record['gap']:.0e}",
        rate("flops", machine["ceilings"]["flops"][record["dtype"]]),
        rate("bytes", machine["ceilings"]["bytes"]),
    ]
