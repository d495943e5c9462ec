"""What a case minimises, in a form that every worker can read."""

from typing import NamedTuple

import numpy as np

HUBER_DELTA = 1.0


class Model(NamedTuple):
    #: One of jaxreg's names, or "huber".
    loss: str
    #: "lasso", "elastic_net", "ridge", "nonnegative", "multi_task" or "groups".
    penalty: str = "lasso"
    #: Each column's group, ascending from 0.
    groups: np.ndarray | None = None

    @property
    def l1_ratio(self):
        return {"elastic_net": 0.5, "ridge": 0.0}.get(self.penalty, 1.0)

    def options(self):
        """As jaxreg's keywords."""
        loss = self.loss
        if loss == "huber":
            from examples.huber import Huber

            loss = Huber(HUBER_DELTA)
        extra = {
            "nonnegative": {"lower": 0},
            "multi_task": {"multi_task": True},
            "groups": {"groups": self.groups},
        }
        return {"loss": loss, "l1_ratio": self.l1_ratio, **extra.get(self.penalty, {})}
