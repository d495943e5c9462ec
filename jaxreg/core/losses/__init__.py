"""Per-sample losses of the linear predictor η."""

from jaxreg.core.losses.base import Loss
from jaxreg.core.losses.logistic import Logistic
from jaxreg.core.losses.multinomial import Multinomial
from jaxreg.core.losses.poisson import Poisson
from jaxreg.core.losses.squared import Squared

__all__ = ["LOSSES", "Logistic", "Loss", "Multinomial", "Poisson", "Squared"]

LOSSES: dict[str, Loss] = {
    "squared": Squared(),
    "logistic": Logistic(),
    "poisson": Poisson(),
    "multinomial": Multinomial(),
}
