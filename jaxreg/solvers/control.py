"""Control flow that runs in Python on concrete values and is staged under a trace.

Outside a trace, a branch that is not taken is never compiled, and Ctrl-C works between rounds.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache, partial, wraps
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import custom_vmap, sequential_vmap
from jax.typing import DTypeLike

from jaxreg.core import loops
from jaxreg.core.hardware import get_default_device, tuning


def is_traced(*trees: object) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def is_staged(*trees: object) -> bool:
    """`is_traced`, and true inside a caller's `jit` even if every argument is concrete."""
    return is_traced(trees, _get_constant())


_get_constant = jax.jit(lambda: False)


@contextmanager
def arithmetic(dtype: DTypeLike, traced: bool) -> Iterator[None]:
    """JAX's settings that the code relies on, whatever the caller's are."""
    with (
        _precision(traced),
        jax.numpy_rank_promotion("allow"),
        jax.numpy_dtype_promotion("standard"),
        jax.enable_x64(dtype == jnp.float64),
        jax.transfer_guard("allow"),  # the host checks the input and steers the loops
    ):
        yield


def open_device_context(X: object) -> AbstractContextManager[None]:
    """Make X's kind of device the default, so that the tuning and the precision follow it."""
    array = frozen(jax.tree.leaves(X)[0])
    if isinstance(array, Array) and not is_traced(array):
        device = array.addressable_shards[0].device
        # The default device is part of the compilation key, so it changes only if it must.
        if device.platform != get_default_device().platform:
            return jax.default_device(device)
    return nullcontext()


def _precision(traced: bool) -> AbstractContextManager[None]:
    # Accelerators otherwise multiply float32 with as few as 8 bits. A CPU never does, and
    # asking would only cost it its fastest matrix-vector product.
    is_needed = traced or get_default_device().platform != "cpu"
    return jax.default_matmul_precision("highest" if is_needed else None)


def entry_point[T](solve: Callable[..., T]) -> Callable[..., T]:
    """Make `solve(model, *arrays, **static)` efficient under a caller's transformations.

    It is traced once for each shape, even under a bare `vmap`. Lanes that share X and the weights
    share the work on them; the others go `lane_by_lane`.
    """

    @cache
    def staged(**static: Any) -> Callable[..., T]:
        bound = partial(solve, **static)
        batchable = custom_vmap(bound)

        @batchable.def_vmap
        def _(size: int, batched: list[Any], *arguments: Any) -> tuple[T, Any]:
            shared = not any(jax.tree.leaves((batched[0].X, batched[0].weights)))
            axes = tuple(jax.tree.map(lambda is_batched: 0 if is_batched else None, batched))
            result = jax.vmap(bound if shared else partial(lane_by_lane, bound), axes)(*arguments)
            return result, jax.tree.map(lambda _: True, result)

        return jax.jit(lambda *arrays: (bound if tuning().lanes_in_step else batchable)(*arrays))

    @wraps(solve)
    def dispatch(*arguments: Any, **static: Any) -> T:
        # The solvers never see a derivative, so under a bare `grad` they run as in a plain call.
        arguments = frozen(arguments)
        if is_traced(arguments):
            return staged(**static)(*arguments)
        with _precision(is_staged()):
            return solve(*arguments, **static)

    return dispatch


def frozen[T](tree: T) -> T:
    """`lax.stop_gradient`, at no cost outside a trace."""
    return jax.tree.map(lambda leaf: lax.stop_gradient(leaf) if is_traced(leaf) else leaf, tree)


def lane_by_lane[T](function: Callable[..., T], *arguments: Any) -> T:
    """`function(*arguments)`. On a CPU, a `vmap` of it takes its lanes one after another.

    In step, every lane would run every branch and wait for the slowest, and a CPU has no idle
    cores to pay for that.
    """
    if is_traced(arguments) and not tuning().lanes_in_step:
        function = sequential_vmap(function)
    return function(*arguments)


def repeat[T](condition: Callable[[T], Array], body: Callable[[T], T], state: T) -> T:
    """`lax.while_loop`."""
    while not is_traced(proceed := condition(state)):
        if not proceed:
            return state
        state = body(state)
    return loops.while_loop(condition, body, state)


def scan[T, R](step: Callable[[T, Any], tuple[T, R]], state: T, rows: Any) -> tuple[T, R]:
    """`lax.scan`."""
    if is_traced(state, rows):
        return loops.scan(step, state, rows)
    results = []
    for row in zip(*jax.device_get(rows), strict=True):
        state, result = step(state, row)
        results.append(result)
    return state, jax.tree.map(lambda *leaves: jnp.stack(leaves), *results)


def run_in_slices[T](run: Callable[[T, Array], tuple[T, Array]], state: T, length: int) -> T:
    """`run(state, count)` takes up to `count` iterations, and returns whether more are needed.

    Outside a trace each call takes only `length`, since nothing can interrupt a running program.
    """
    if is_traced(state):
        return run(state, jnp.int32(2**30))[0]
    state, is_unfinished = run(state, jnp.int32(length))
    while is_unfinished:
        state, is_unfinished = run(state, jnp.int32(length))
    return state


def when[T](condition: Array, action: Callable[[T], T], state: T) -> T:
    """`action(state)` if `condition`, else `state`.

    Staged as a loop, because under `vmap` a `cond` would run even if no lane needed it.
    """
    if not is_traced(condition):
        return action(state) if condition else state
    once = loops.while_loop(
        lambda carry: carry[0],
        lambda carry: (jnp.bool_(False), action(carry[1])),
        (condition, state),
    )
    return once[1]


def choose[T](index: Array, actions: Sequence[Callable[[], T]]) -> T:
    """`lax.switch`. Under a trace, an index out of range runs nothing and gives zeros."""
    if not is_traced(index):
        return actions[int(index)]()
    result = jax.tree.map(jnp.zeros_like, jax.eval_shape(actions[0]))
    for position, action in enumerate(actions):
        result = when(index == position, partial(_replace_by, action), result)
    return result


def _replace_by[T](action: Callable[[], T], _: T) -> T:
    return action()
