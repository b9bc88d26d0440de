"""Value losses for NumPy and any array-API library, with the signatures of coax.value_losses.

Each loss has a twin, such as `mse_and_grad`, that also returns the gradient in the prediction.
"""

from ._classification import logloss, logloss_and_grad, logloss_sign, logloss_sign_and_grad
from ._quantile import quantile_huber, quantile_huber_and_grad
from ._regression import huber, huber_and_grad, mse, mse_and_grad

__all__ = [
    "huber",
    "huber_and_grad",
    "logloss",
    "logloss_and_grad",
    "logloss_sign",
    "logloss_sign_and_grad",
    "mse",
    "mse_and_grad",
    "quantile_huber",
    "quantile_huber_and_grad",
]
