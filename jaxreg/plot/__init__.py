"""Plots of paths, cross-validation and constraints. Each takes and returns a matplotlib `Axes`."""

try:
    import matplotlib  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "jaxreg.plot needs matplotlib: pip install matplotlib", name=error.name
    ) from error

from jaxreg.plot.curves import cross_validation, path
from jaxreg.plot.geometry import constraint

__all__ = ["constraint", "cross_validation", "path"]
