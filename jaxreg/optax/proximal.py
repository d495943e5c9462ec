"""Gradient transformations that end in the elastic net's prox, for any pytree."""

from collections.abc import Callable
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
import optax  # type: ignore[import-untyped]
from jax import Array
from jax.typing import ArrayLike

from jaxreg.core.model import Params
from jaxreg.core.penalties import Penalty
from jaxreg.core.safe import safe_sqrt
from jaxreg.edge.call import FRACTION, NON_NEGATIVE, POSITIVE, Rule
from jaxreg.edge.options import as_flag
from jaxreg.solvers.control import is_traced

Tree = Any
Scheduled = ArrayLike | Callable[[Any], ArrayLike]

# A compiled schedule that ends at 0 misses it, on either side, by up to 1e-7 of its peak.
SCHEDULE_ROUNDING = 1e-4

DECAY = Rule("at least 0 and below 1", lambda v: (v >= 0) & (v < 1))


class ProxState(NamedTuple):
    """The state of `prox_sgd` and `prox_adam`."""

    count: Array  # type: ignore[assignment]  # optax's name, though it hides tuple.count
    moments: Any
    #: What the latest update used.
    last_lam: Array
    last_l1_ratio: Array
    #: The penalty on `coef` at λ = 1, which `minimize` sets. The state is the one channel that
    #: every optax wrapper passes on.
    model_penalty: Penalty | None = None


def prox_sgd(
    learning_rate: Scheduled,
    lam: Scheduled | None = None,
    *,
    l1_ratio: ArrayLike | None = None,
    momentum: ArrayLike | None = 0.9,
    nesterov: bool = False,
    mask: Tree = None,
) -> optax.GradientTransformationExtraArgs:
    """`optax.sgd` on the loss, then the prox of lam · Σ (l1_ratio·|w| + (1 − l1_ratio)·w²/2).

    Give it the gradient of the loss alone, and put it last in a chain. With m the momentum buffer
    and c the total weight of the gradients in it, w ← prox(w − lr·m, step lr·c). So momentum does
    not move the optimum.

    `learning_rate` and `lam` may be schedules, and `l1_ratio` is 1 unless given. `mask` is True
    where the penalty applies: a pytree or prefix of bools, or a function of the parameters that
    returns one. Under `minimize`, leave out `lam`, `l1_ratio` and `mask`.

    >>> optimizer, w = prox_sgd(0.5, lam=1.0), jnp.array([2.0, 0.25])
    >>> updates, state = optimizer.update(jnp.zeros(2), optimizer.init(w), w)
    >>> optax.apply_updates(w, updates).tolist()
    [1.5, 0.0]
    """
    decay = _checked("momentum", 0.0 if momentum is None else momentum, DECAY)
    trace = optax.trace(decay, as_flag("nesterov", nesterov))

    def with_one(tree: Tree) -> Tree:
        # The trace of a constant 1 is the total weight, even while the buffer is filling.
        return tree, jnp.ones((), jnp.result_type(np.float32, *jax.tree.leaves(tree)))

    def advance(grads: Tree, moments: Any, params: Tree, penalties: Tree) -> tuple[Tree, Tree, Any]:
        (buffer, weight), moments = trace.update(with_one(grads), moments)
        return buffer, jax.tree.map(lambda _: weight, buffer), moments

    return _proximal(
        lambda params: trace.init(with_one(params)), advance, learning_rate, lam, l1_ratio, mask
    )


def prox_adam(
    learning_rate: Scheduled,
    lam: Scheduled | None = None,
    *,
    l1_ratio: ArrayLike | None = None,
    b1: ArrayLike = 0.9,
    b2: ArrayLike = 0.999,
    eps: ArrayLike = 1e-8,
    mask: Tree = None,
) -> optax.GradientTransformationExtraArgs:
    """`optax.amsgrad` on the loss, then the prox with the same step in each coordinate.

    w ← prox(w − s·m, step s), with s = lr / (max(√v, the penalty's slope at w) + eps). Here m is
    Adam's first moment and v is the running maximum of its second. Adam's own v decays to 0 at an
    unpenalised optimum, so its step grows until it leaves. The other arguments are `prox_sgd`'s.

    >>> optimizer, w = prox_adam(0.5, lam=2.0), jnp.array([2.0, 0.25])
    >>> updates, state = optimizer.update(jnp.array([-4.0, 1e-3]), optimizer.init(w), w)
    >>> [round(value, 3) for value in optax.apply_updates(w, updates).tolist()]
    [2.25, 0.0]
    """
    b1, b2 = _checked("b1", b1, DECAY), _checked("b2", b2, DECAY)
    eps = _checked("eps", eps, POSITIVE)
    amsgrad = optax.scale_by_amsgrad(b1, b2, eps)

    def scale(second_moment: Array, w: Array, penalty: Penalty) -> Array:
        # Without the slope, a weight whose first gradient is 0 would be erased by a step of lr/eps.
        # At the optimum a nonzero weight's gradient equals the slope, so nothing is slowed there.
        l1, l2 = (v.reshape(w.shape) if np.ndim(v) else v for v in (penalty.l1, penalty.l2))
        slope = l1 + l2 * jnp.abs(w)
        return 1 / (jnp.maximum(safe_sqrt(second_moment), slope) + eps)

    def advance(grads: Tree, moments: Any, params: Tree, penalties: Tree) -> tuple[Tree, Tree, Any]:
        _, moments = amsgrad.update(grads, moments)
        mean = optax.tree_utils.tree_bias_correction(moments.mu, b1, moments.count)
        scales = jax.tree.map(scale, moments.nu_max, params, penalties)
        return jax.tree.map(jnp.multiply, scales, mean), scales, moments

    return _proximal(amsgrad.init, advance, learning_rate, lam, l1_ratio, mask)


def _proximal(
    start: Callable[[Tree], Any],
    advance: Callable[[Tree, Any, Tree, Tree], tuple[Tree, Tree, Any]],
    learning_rate: Scheduled,
    lam: Scheduled | None,
    l1_ratio: ArrayLike | None,
    mask: Tree,
) -> optax.GradientTransformationExtraArgs:
    """`advance` returns a direction, its size per unit of steady gradient, and the new moments."""
    lr_at = _schedule("learning_rate", learning_rate)
    lam_at = None if lam is None else _schedule("lam", lam)
    own_ratio = None if l1_ratio is None else _checked("l1_ratio", l1_ratio, FRACTION)

    @jax.numpy_dtype_promotion("standard")
    def init(params: Tree) -> ProxState:
        zero, one = jnp.zeros(()), jnp.ones(())
        return ProxState(jnp.zeros((), jnp.int32), start(_widened(params)), zero, one)

    @jax.numpy_dtype_promotion("standard")
    def update(grads: Tree, state: Any, params: Tree = None, **_: Any) -> tuple[Tree, ProxState]:
        if params is None:
            raise ValueError("The prox needs params. Call update(grads, state, params).")
        if lam_at is None and state.model_penalty is None:
            raise ValueError("Give the optimizer a lam. Only minimize can supply one for it.")
        lr = lr_at(state.count)
        lam = state.last_lam if lam_at is None else lam_at(state.count)
        ratio = state.last_l1_ratio if own_ratio is None else own_ratio

        # Equinox passes a whole model as params, with None gradients for whatever is not trained.
        params = jax.tree.map(
            lambda g, w: None if g is None else w, grads, params, is_leaf=lambda g: g is None
        )
        if state.model_penalty is None:
            penalty, chosen = Penalty(ratio, 1 - ratio), mask
        elif isinstance(params, Params):
            penalty, chosen = state.model_penalty, Params._make([True, False])
        else:
            raise ValueError("Under minimize, a proximal optimizer must see coef and intercept.")
        none, penalty = Penalty(*cast(Any, (0.0, 0.0))), penalty.times(lam)
        penalties = jax.tree.map(lambda on: penalty if on else none, _spread(chosen, params))

        wide = _widened(params)
        directions, scales, moments = advance(_widened(grads), state.moments, wide, penalties)

        def change(w: Array, direction: Array, scale: Array, penalty: Penalty) -> Array:
            # Where the prox is 0 this is exactly −w, in any precision.
            point, step = w - lr * direction, lr * scale
            if np.ndim(penalty.l1):  # a model's penalty takes a flat vector
                point, step = point.ravel(), jnp.ravel(step)
            return penalty.prox(point, step).reshape(w.shape) - w

        updates = jax.tree.map(change, wide, directions, scales, penalties)
        new = ProxState(
            optax.safe_int32_increment(state.count), moments, lam, ratio, state.model_penalty
        )
        return _cast_like(updates, params), _cast_like(new, state)

    return optax.GradientTransformationExtraArgs(init, update)


def _spread(mask: Tree, params: Tree) -> Tree:
    """One bool for each leaf of `params`."""
    # A mask made from a model can itself be callable, but then its leaves are not.
    if callable(mask) and all(map(callable, jax.tree.leaves(mask))):
        mask = mask(params)
    mask = True if mask is None else mask
    flags = jax.tree.leaves(mask)
    if is_traced(flags) or any(np.asarray(on).tolist() not in (0, 1) for on in flags):
        raise TypeError("mask must hold one True or False for each leaf, and be static under jit.")
    try:
        return jax.tree.map(lambda on, part: jax.tree.map(lambda _: bool(on), part), mask, params)
    except ValueError as error:
        raise ValueError(
            f"mask must have the structure of params, or a prefix of it. {error}"
        ) from None


def _widened(tree: Tree) -> Tree:
    """At least float32: in 16 bits the moments stall, and eps vanishes."""

    def widen(leaf: ArrayLike) -> Array:
        dtype = jnp.result_type(leaf)
        return jnp.asarray(leaf, np.float32 if dtype.itemsize < 4 else dtype)

    return jax.tree.map(widen, tree)


def _cast_like(tree: Tree, model: Tree) -> Tree:
    return jax.tree.map(lambda leaf, like: jnp.asarray(leaf, jnp.result_type(like)), tree, model)


def _schedule(name: str, given: Scheduled) -> Callable[[Array], Any]:
    if callable(given):
        return lambda count: _checked(name, given(count), NON_NEGATIVE)
    value = _checked(name, given, NON_NEGATIVE)
    return lambda _: value


def _checked(name: str, value: Any, rule: Rule) -> Any:
    """Raise for a wrong value. Under a trace, make it NaN."""
    traced = is_traced(value)
    array: Any = jnp.asarray(value) if traced else np.asarray(value)
    if array.ndim or not jnp.issubdtype(array.dtype, np.number):
        raise TypeError(f"{name} must be one number, not {value!r}.")
    if traced:
        array = jnp.where((array < 0) & (array > -SCHEDULE_ROUNDING), 0, array)
        return jnp.where(rule.test(array), array, jnp.nan)
    if not rule.test(array):
        raise ValueError(f"{name} must be {rule.text}, not {value}.")
    # A Python float takes the precision of whatever it meets.
    return float(array)
