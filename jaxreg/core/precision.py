"""The limits of floating-point arithmetic on the device, which `finfo` does not always report."""

import numpy as np
from jax.typing import DTypeLike

from jaxreg.core import hardware

#: A positive number that every device can hold in both precisions. A TPU's float64 is a pair of
#: float32 values, so it has their range.
TINY = float(np.finfo(np.float32).tiny)
# Such a pair has about 48 significant bits.
TPU_FLOAT64_EPS = 2.0**-47


def has_native_float64() -> bool:
    return hardware.get_default_device().platform != "tpu"


def get_eps(dtype: DTypeLike) -> float:
    """Return the distance from 1 to the next number of `dtype`, on the default device."""
    is_emulated = dtype == np.float64 and not has_native_float64()
    return TPU_FLOAT64_EPS if is_emulated else float(np.finfo(np.dtype(dtype)).eps)
