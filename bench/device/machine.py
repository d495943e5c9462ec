"""The hardware, the software, and the fastest that they multiply and move data."""

import os
import platform
import re
import statistics
import time
import tomllib
from importlib.metadata import version
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

from bench import timing
from bench.solvers import ROOT

CEILING_RUNS = 6


def describe():
    device, info = jax.devices()[0], Path("/proc/cpuinfo")
    cpu = info.exists() and re.search(r"model name\s*: (.*)", info.read_text())
    return {
        "platform": device.platform,
        "device": device.device_kind,
        "devices": jax.device_count(),
        "device_bytes": (device.memory_stats() or {}).get("bytes_limit"),
        "cpu": cpu[1] if cpu else platform.processor(),
        "cores": os.process_cpu_count(),
        "system": platform.platform(),
        "runtime": device.client.platform_version,
        "xla_flags": os.environ.get("XLA_FLAGS", ""),
        "compilation_cache": bool(jax.config.jax_compilation_cache_dir),
        "versions": {
            "python": platform.python_version(),
            "jaxreg": tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"],
            **{name: version(name) for name in ("jax", "jaxlib", "numpy")},
        },
    }


def ceilings(dtypes):
    """For one device. Products keep every digit of their type, as the solvers' do."""
    # The products take about 0.1 s or less, and the array that is read overflows every cache.
    side, tall = (2048, 16) if jax.default_backend() == "cpu" else (8192, 4)
    multiply, flops = jax.jit(lambda a, b: jnp.matmul(a, b, precision="highest")), {}

    def fastest(function, *arguments):
        return min(timed(function, *arguments)[1] for _ in range(CEILING_RUNS))

    for dtype in dtypes:
        with jax.enable_x64(dtype == "float64"):
            square = jax.device_put(np.random.default_rng(0).random((side, side)).astype(dtype))
            flops[dtype] = 2 * side**3 / fastest(multiply, square, square)
    large, vector = jnp.ones((tall * side, side), jnp.float32), jnp.ones(side, jnp.float32)
    reading = min(fastest(multiply, large, vector), fastest(jax.jit(jnp.sum), large))
    return {"flops": flops, "bytes": large.nbytes / reading}


def timed(function, *arguments):
    """The result, and the seconds until it was ready."""
    start = time.perf_counter()
    result = jax.block_until_ready(function(*arguments))
    return result, time.perf_counter() - start


def warm_seconds(function, *arguments):
    """The median of as many calls as take about a second."""
    times = [timed(function, *arguments)[1]]
    while sum(times) < timing.REPEAT_SECONDS and len(times) < timing.MAX_REPEATS:
        times.append(timed(function, *arguments)[1])
    return statistics.median(times)


def watch_memory():
    """A function that gives the peak megabytes from now on, on the fullest device.

    An accelerator's peak cannot be reset, so nothing larger may have been there before.
    """
    if jax.default_backend() == "cpu":
        own = Path("/proc/self")
        baseline = timing.peak_megabytes(own, reset=True)
        return lambda: timing.peak_megabytes(own) - baseline

    def megabytes(field):
        return np.array([device.memory_stats()[field] for device in jax.devices()]) / 2**20

    baseline = megabytes("bytes_in_use")
    return lambda: float(max(megabytes("peak_bytes_in_use") - baseline))
