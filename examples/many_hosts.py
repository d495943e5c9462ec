"""Cross-validate a path on rows that are divided among hosts. Each loads only its own file.

On each host, with `X` and `y` in part<rank>.npz:

    python many_hosts.py <host 0's address>:<port> <number of hosts> <rank>

A host that finds no file makes up some rows, so two terminals on one machine are enough to try it.
"""

import sys
from pathlib import Path

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import NamedSharding, PartitionSpec

import jaxreg

address, count, rank = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
jax.distributed.initialize(address, count, rank)
jax.config.update("jax_enable_x64", True)

if Path(f"part{rank}.npz").exists():
    with np.load(f"part{rank}.npz") as part:
        X, y = part["X"], part["y"]
else:
    rng = np.random.default_rng(rank)
    X = rng.standard_normal((1000 + rank, 20))
    y = X[:, 0] - 2 * X[:, 1] + rng.standard_normal(len(X))

# Every device needs the same number of rows, so shorter files get weightless ones.
longest = multihost_utils.process_allgather(len(X)).max()
extra = longest + -longest % jax.local_device_count() - len(X)
rows = NamedSharding(jax.make_mesh((jax.device_count(),), ("rows",)), PartitionSpec("rows"))


def joined(local):
    padded = np.pad(local, [(0, extra)] + [(0, 0)] * (local.ndim - 1))
    return jax.make_array_from_process_local_data(rows, padded)


result = jaxreg.cross_validate(joined(X), joined(y), sample_weight=joined(np.ones(len(y))), folds=5)
summary = result.summary(5)  # every host takes part in any work on the results
if rank == 0:
    print(summary)
    np.savez("result.npz", coef=result.path.coef, mean=result.mean)
