import gc
import os
import time
from pathlib import Path

import jax
import pytest

from jaxreg.core.hardware import CPU

# Otherwise the first of several test processes takes most of a GPU's memory.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
jax.config.update("jax_num_cpu_devices", 4)
# Tracing makes so many objects that Python would spend 6% of the time looking for garbage.
gc.set_threshold(200_000, 50, 1000)
# A program's own level would override the one asked for.
if "xla_backend_optimization_level" in os.environ.get("XLA_FLAGS", ""):
    CPU.compiler_options.clear()


def pytest_addoption(parser):
    parser.addoption("--sample", action="store_true", help="run every third of the costly cases")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("sample"):
        return
    cases = {}
    for item in sorted(items, key=lambda item: item.nodeid):
        if item.get_closest_marker("costly"):
            cases.setdefault((item.parent, item.originalname), []).append(item)
    # Each test starts at another case, so that together they still meet every model.
    left_out = {
        item
        for start, own in enumerate(cases.values())
        for i, item in enumerate(own, start)
        if i % 3
    }
    config.hook.pytest_deselected(items=list(left_out))
    items[:] = [item for item in items if item not in left_out]


@pytest.fixture(autouse=True)
def room_to_compile():
    """Each compiled kernel takes memory mappings, and XLA crashes at Linux's limit of 65,530."""
    start, mappings = time.monotonic(), Path("/proc/self/maps")
    yield
    has_compiled = time.monotonic() - start > 0.5
    if has_compiled and mappings.exists() and mappings.read_bytes().count(b"\n") > 42_000:
        jax.clear_caches()
        gc.collect()


@pytest.fixture
def x64():
    """Float64 inside traces. Eager calls on NumPy input need no such help."""
    with jax.enable_x64(True):
        yield


@pytest.fixture
def compilations():
    """The names of the programs that XLA compiles."""
    events = []

    def record(event, _, **details):
        if event.endswith("backend_compile_duration"):
            events.append(details["fun_name"])

    jax.monitoring.register_event_duration_secs_listener(record)
    yield events
    jax.monitoring.unregister_event_duration_listener(record)
