"""Products in twice the working precision, by error-free transformations.

The sums follow Rump, Ogita and Oishi, "Accurate floating-point summation, part I" (2008).
"""

import jax.numpy as jnp
from jax import Array, lax

from jaxreg.core.design.base import Design


def multiply_compensated(design: Design, coef: Array) -> tuple[Array, Array]:
    """Return `design.matrix @ coef` as the unevaluated sum of a large and a small vector."""
    zero = jnp.zeros(design.shape[0], coef.dtype)
    bound = 8 * design.sum_entries(lambda entry, coef, _: jnp.abs(entry * coef), coef, zero)

    def sum_parts(is_large: bool) -> Array:
        def extract_part(entry: Array, coef: Array, bound: Array) -> Array:
            # Each product is exact, so a fused multiply-add changes nothing.
            products = [x * c for x in _split_mantissa(entry) for c in _split_mantissa(coef)]
            # These are multiples of one unit, so their sum is exact in any order.
            large = [(bound + product) - bound for product in products]
            parts = large if is_large else list(map(jnp.subtract, products, large, strict=True))
            return sum(parts[1:], parts[0])

        return design.sum_entries(extract_part, coef, bound)

    return sum_parts(True), sum_parts(False)


def _split_mantissa(values: Array) -> tuple[Array, Array]:
    limits = jnp.finfo(values.dtype)
    high = lax.reduce_precision(values, limits.nexp, (limits.nmant - 1) // 2)
    return high, values - high
