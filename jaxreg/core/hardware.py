"""Every choice that depends on the kind of device. None changes an answer beyond `tol`."""

import math
from typing import NamedTuple

import jax


class Tuning(NamedTuple):
    #: Sums over rows take chunks of this many entries, so that no temporary is as large as X.
    chunk_entries: int
    #: So many of a streamed X's chunks go to the device as one.
    streamed_chunks: int
    #: From this size, a host matrix is sent in pieces.
    piecewise_entries: float
    #: A product with more vectors than this first copies the matrix.
    lanes_in_place: float
    #: XLA has no symmetric product, so a Gram matrix is built from this many strips.
    gram_strips: int
    #: The rows in each of the products that threads share.
    gram_rows: int
    #: A sparse product takes this many tiles at a time, divided by its lanes. A power of two.
    tile_chunk: int
    #: Working-set sizes. Each is a compilation, and the space between two is wasted arithmetic.
    capacities: tuple[int, ...]
    #: Whether spare columns in a working set cost less than another round.
    has_room: bool
    #: λ values per window.
    width: int
    #: The same on views of sparse X, whose iterations are bound by the cache.
    view_width: int
    #: Inner iterations between checks. A check costs about two, and a GPU waits for the host.
    check_every: int
    #: Whether the lanes of a caller's `vmap` are solved in step, or one after another.
    lanes_in_step: bool
    #: For the large programs that solve a window.
    compiler_options: dict[str, int]


# Chunks stay in cache. A product with 16 rows costs about as much as four with one.
CPU = Tuning(
    2**18,
    streamed_chunks=1,
    piecewise_entries=math.inf,
    lanes_in_place=16,
    gram_strips=6,
    gram_rows=250,
    tile_chunk=2**13,
    capacities=(128, 256, 448, 768, 1216, 2048, 4096, 16384, 65536),
    has_room=False,
    width=16,
    view_width=8,
    check_every=6,
    lanes_in_step=False,
    # This level compiles up to a third faster and runs no slower.
    compiler_options={"xla_backend_optimization_level": 1},
)
# Fewer and larger kernels. Tuned on an H100.
ACCELERATOR = Tuning(
    2**27,
    streamed_chunks=64,
    piecewise_entries=2**22,
    lanes_in_place=math.inf,
    gram_strips=1,
    gram_rows=4096,
    tile_chunk=2**24,
    capacities=(512, 2048, 4096, 16384, 65536),
    has_room=True,
    width=34,
    view_width=32,
    check_every=12,
    lanes_in_step=True,
    # Trying out Triton's products triples the compile time, and they run no faster.
    compiler_options={"xla_gpu_enable_triton_gemm": False},
)


def get_default_device() -> jax.Device:
    """Return the device that runs a call. `open_device_context` makes it X's."""
    device = jax.default_device.value
    return device if isinstance(device, jax.Device) else jax.local_devices(backend=device)[0]


def tuning() -> Tuning:
    return CPU if get_default_device().platform == "cpu" else ACCELERATOR


def get_copy_limit() -> int:
    """Return the bytes that copies of X may occupy at once. A CPU does not report its memory."""
    return (get_default_device().memory_stats() or {}).get("bytes_limit", 2**32) // 2


def device_count(X: object) -> int:
    """The devices that `X` may be sharded over. Inside `shard_map` it is one device's own."""
    if not isinstance(array := jax.tree.leaves(X)[0], jax.Array):
        return 1
    mesh = jax.typeof(array).sharding.mesh
    return math.prod(size for name, size in mesh.shape.items() if name not in mesh.manual_axes)
