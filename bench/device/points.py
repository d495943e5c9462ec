"""The problems of a sweep: a base, and others that differ from it in one way."""

import math
from typing import NamedTuple

import numpy as np

from bench import cases

#: How rows and columns grow, how many λ there are, and the base's rows on a CPU.
FULL = {"factors": (0.25, 4, 16), "counts": (10, 400), "cpu_rows": 1024}
QUICK = {"factors": (4,), "counts": (25,), "cpu_rows": 128}
# The largest X takes at most this share of an accelerator's memory.
MEMORY_SHARE = 1 / 8
# The same for every shape, so that a sweep changes one thing at a time.
LAM_MIN_RATIO = 0.01


class Point(NamedTuple):
    rows: int
    columns: int
    lams: int
    dtype: str
    devices: int

    def __str__(self):
        shards = f", {self.devices} devices" if self.devices > 1 else ""
        return f"{self.rows:,} × {self.columns:,}, {self.lams} λ, {self.dtype}{shards}"

    def case(self, seed):
        case = cases.simulated(cases.autoregressive, self.rows, self.columns, "squared", seed)
        return case._replace(lams=case.lams[0] * np.geomspace(1, LAM_MIN_RATIO, self.lams))


def dtypes(machine):
    return ["float32"] if machine["platform"] == "tpu" else ["float64", "float32"]


def base_rows(machine, steps):
    """A power of two, so that one kind of device always gets the same problems."""
    if machine["device_bytes"] is None:
        return steps["cpu_rows"]
    entries = MEMORY_SHARE * machine["device_bytes"] / 8 / max(FULL["factors"])
    return 2 ** int(math.log2(entries / 2) / 2) // (2 if steps is QUICK else 1)


def sweep(machine, quick, rows=None):
    """The base comes first. It has twice as many columns as `rows`."""
    steps, (usual, *others) = QUICK if quick else FULL, dtypes(machine)
    rows = rows or base_rows(machine, steps)
    base = Point(rows, 2 * rows, 100, usual, 1)
    shards = [count for count in 2 ** np.arange(1, 20) if count <= min(machine["devices"], rows)]
    return [
        base,
        *(base._replace(rows=int(factor * base.rows)) for factor in steps["factors"]),
        *(base._replace(columns=int(factor * base.columns)) for factor in steps["factors"]),
        *(base._replace(lams=count) for count in steps["counts"]),
        *(base._replace(dtype=dtype) for dtype in others),
        *(base._replace(devices=int(count)) for count in shards[-1 if quick else 0 :]),
    ]
