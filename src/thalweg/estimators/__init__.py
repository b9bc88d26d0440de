"""Estimators that stand in for their scikit-learn namesakes. They need scikit-learn 1.6."""

from ._ica import ICA
from ._lasso import Lasso, LassoCV
from ._least_squares import LinearRegression
from ._logistic import LogisticRegression
from ._logistic_cv import LogisticRegressionCV
from ._robust import HuberRegressor, QuantileRegressor

__all__ = [
    "ICA",
    "HuberRegressor",
    "Lasso",
    "LassoCV",
    "LinearRegression",
    "LogisticRegression",
    "LogisticRegressionCV",
    "QuantileRegressor",
]

# Pickles record these names, so the private modules can be rearranged.
for _name in __all__:
    globals()[_name].__module__ = __name__
