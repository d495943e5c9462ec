"""scikit-learn estimators. They choose `lam` by cross-validation unless given one."""

from jaxreg.sklearn.estimators import PenalizedClassifier, PenalizedRegressor

__all__ = ["PenalizedClassifier", "PenalizedRegressor"]
