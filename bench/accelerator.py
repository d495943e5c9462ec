"""Time the main workloads on an accelerator, then run the tests on it, within a time limit.

The workloads compile at the same time, each in its own process, and are then timed one by one.
"""

import argparse
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial

from bench import cases, judge, many, report, scale, solvers, timing

REPEAT_COUNT = 3
# Autotuning costs the tests more time than it saves, and changes no result beyond rounding.
TEST_XLA_FLAGS = "--xla_gpu_autotune_level=0 --xla_gpu_enable_triton_gemm=false"


def build_batch(*shape):
    return many.stack_problems([many.problem(*shape, seed) for seed in range(many.PROBLEMS)])


#: For each data set, its builder and the worker variant of each workload on it.
DATASETS = {
    "wide": (partial(scale.build, *scale.SHAPES["wide"]), {"path": "float32", "10-fold": "cv"}),
    "tall": (partial(scale.build, *scale.SHAPES["tall"]), {"path": "float32", "10-fold": "cv"}),
    "sparse": (partial(cases.SPARSE_SUITE["tfidf"], seed=0), {"path": "float64"}),
    "small": (partial(build_batch, 100, 20, "squared", 1), {"vmap": "vmap"}),
}
ADELIE_VARIANTS = {"path": "naive-all", "10-fold": "cv naive-all"}


def compute_gap(case, coef, intercept):
    """Return the worst duality gap of a path or a batch, recomputed in NumPy float64."""
    if case.X.ndim == 2:
        return judge.gap(case, coef.toarray(), intercept)
    problems = zip(case.X, case.y, case.lams, coef.toarray(), intercept, strict=True)
    return max(
        judge.gap(cases.Case(X, y, case.model, lams), row[None], row_intercept[None])
        for X, y, lams, row, row_intercept in problems
    )


def time_adelie(case, directory, workload, timeout):
    peer = next(peer for peer in solvers.peers(case) if peer.name == "adelie")
    peer = peer._replace(variant=ADELIE_VARIANTS[workload])
    with closing(timing.Worker(peer, case, directory)) as worker:
        worker.reply(timeout)
        return worker.run(0, timeout)


def time_workloads(names, peer_names, timeout):
    with ExitStack() as stack, ThreadPoolExecutor() as pool:

        def start_dataset(name):
            build_case, variants = DATASETS[name]
            case = build_case()
            directory = stack.enter_context(timing.on_disk(case))
            for workload, variant in variants.items():
                worker = timing.Worker(solvers.ours(variant), case, directory)
                yield name, workload, case, directory, stack.enter_context(closing(worker))

        def run_first_call(job):
            job[-1].reply(timeout)
            return job[-1].run(0, timeout)

        jobs = sum(pool.map(list, map(start_dataset, names)), [])
        first_calls = list(pool.map(run_first_call, jobs))
        header = ["Data", "Workload", "First call, s", "Warm, s", "Gap", "adelie, s", "Ratio"]
        print(report.table(header, []))
        for (name, workload, case, directory, worker), first in zip(jobs, first_calls, strict=True):
            warm = statistics.median(worker.run(0, timeout) for _ in range(REPEAT_COUNT))
            cells = [f"{first:.1f}", f"{warm:.3f}", f"{compute_gap(case, *worker.path()):.0e}"]
            time.sleep(timing.SETTLE_SECONDS)
            if name in peer_names:
                peer_seconds = time_adelie(case, directory, workload, timeout)
                cells += [f"{peer_seconds:.1f}", f"{peer_seconds / warm:.0f}×"]
            print(report.line([name, workload, *cells]), flush=True)


def run_tests(timeout):
    """Return pytest's exit status. At the timeout it is interrupted, and reports what it ran."""
    with tempfile.TemporaryDirectory() as cache_directory:
        environment = os.environ | {
            "XLA_FLAGS": f"{TEST_XLA_FLAGS} {os.environ.get('XLA_FLAGS', '')}",
            "JAX_COMPILATION_CACHE_DIR": cache_directory,
            "JAX_COMPILATION_CACHE_MAX_SIZE": str(2**33),  # which makes JAX lock the files
            "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0.1",
            "OPENBLAS_NUM_THREADS": "1",
        }
        command = [sys.executable, "-m", "pytest", "-q", "-n", "logical", "--dist", "worksteal"]
        with subprocess.Popen(command, cwd=solvers.ROOT, env=environment) as process:
            try:
                return process.wait(timeout)
            except subprocess.TimeoutExpired:
                process.send_signal(signal.SIGINT)
                return process.wait()


def main():
    parser = argparse.ArgumentParser(prog="python -m bench.accelerator", description=__doc__)
    add = partial(parser.add_argument, nargs="*", choices=list(DATASETS))
    add("--data", default=list(DATASETS), help="time only these data sets")
    add(
        "--adelie",
        default=[],
        choices=["wide", "tall"],
        help="time adelie too; it takes minutes",
    )
    parser.add_argument("--no-tests", action="store_true")
    parser.add_argument("--timeout", type=float, default=470, help="in seconds")
    options = parser.parse_args()
    deadline = time.monotonic() + options.timeout
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # the processes share the device
    time_workloads(options.data, options.adelie, options.timeout)
    sys.exit(0 if options.no_tests else run_tests(deadline - time.monotonic()))


if __name__ == "__main__":
    main()
