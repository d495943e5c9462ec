"""Run a sweep, with each measurement in a fresh process."""

import multiprocessing
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor

import jax
from jax.sharding import Mesh

import jaxreg
from bench import judge
from bench.device import machine, points
from bench.device.methods import METHODS, Cap
from jaxreg.edge.options import DEFAULT_TOL


def isolated(function, *arguments):
    """Only a new process compiles afresh and has its own peak, and a TPU serves one at a time."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def survey():
    """The machine's description, with its ceilings."""
    found = machine.describe()
    return found | {"ceilings": machine.ceilings(points.dtypes(found))}


def run_sweep(found, quick, rows, cap, seed):
    """One record for each point and method. In a quick sweep only the base has baselines."""
    for position, point in enumerate(points.sweep(found, quick, rows)):
        flops = found["ceilings"]["flops"][point.dtype]
        for method in ["jaxreg"] if quick and position else METHODS:
            try:
                figures = isolated(measure, point, method, Cap(cap, flops), seed)
            except (jax.errors.JaxRuntimeError, BrokenExecutor) as error:  # such as too large an X
                figures = {"error": str(error).splitlines()[0]}
            yield {**point._asdict(), "method": method, **figures}


def measure(point, method, cap, seed):
    case = point.case(seed)
    host = case.X.astype(point.dtype, copy=False), case.y.astype(point.dtype)
    with jax.enable_x64(point.dtype == "float64"):
        jax.device_put(0).block_until_ready()  # starting the backend is no part of the transfer
        data, transfer = machine.timed(placed, point, *host)
        arguments = *data, case.lams.astype(point.dtype), DEFAULT_TOL[point.dtype], cap
        peak_megabytes = machine.watch_memory()
        first, memory = machine.timed(METHODS[method], *arguments)[1], peak_megabytes()
        run = jax.device_get(METHODS[method](*arguments))  # the first spent its cap on compiling
        warm = machine.warm_seconds(METHODS[method], *arguments)
    return {
        "finished": bool(run.finished),
        "compile": max(first - warm, 0),
        "transfer": transfer,
        "warm": warm,
        "memory": memory,
        "gap": judge.gap(case._replace(lams=case.lams[: len(run.coef)]), run.coef, run.intercept),
        "flops": 2 * case.X.size * float(run.vectors) / warm,
        "bytes": host[0].nbytes * float(run.passes) / warm,
    }


def placed(point, X, y):
    """With several devices, X is split by columns, which are its longer side."""
    if point.devices == 1:
        return jax.device_put((X, y))
    mesh = Mesh(jax.devices()[: point.devices], "devices")
    return jaxreg.shard(X, mesh, by="columns"), y
