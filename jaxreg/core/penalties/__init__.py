"""Penalties on a vector of coefficients, each with its own weights."""

from jaxreg.core.penalties.bounded import Bounded, snapped
from jaxreg.core.penalties.elastic_net import Penalty, soft_threshold
from jaxreg.core.penalties.grouped import Grouped, Grouping

__all__ = ["Bounded", "Grouped", "Grouping", "Penalty", "snapped", "soft_threshold"]
