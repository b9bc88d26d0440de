"""scikit-learn's named scores, from log odds on the host, so that X can stay on its device."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import get_scorer

from .._typing import Floats
from ._classifier import has_both_classes
from ._logistic import LogisticRegression

# scikit-learn clips probabilities at eps, which caps the log loss of a row at this.
MAX_LOG_LOSS = -np.log(np.finfo(np.float64).eps)


def named_score(name: str, z: Floats, y: Any, weights: Floats | None, classes: Any) -> float:
    """The score of a model whose decision function is z."""
    identity = LogisticRegression()
    identity.classes_, identity.coef_, identity.intercept_ = classes, np.ones((1, 1)), np.zeros(1)
    options = {} if weights is None else {"sample_weight": weights}
    return float(get_scorer(name)(identity, z[:, None], y, **options))


def named_scores(name: str, Z: Floats, y: NDArray[np.bool_], weights: Floats | None) -> Floats:
    """The score of each row of Z. The two usual ones skip checks that cost more than the fit."""
    if name == "accuracy":
        return np.average((Z > 0) == y, axis=1, weights=weights)
    if name == "neg_log_loss":
        losses = np.logaddexp(0, np.where(y, -Z, Z))
        return -np.average(np.minimum(losses, MAX_LOG_LOSS), axis=1, weights=weights)
    if name == "roc_auc" and not has_both_classes(y, weights):
        return np.full(len(Z), np.nan)
    return np.array([named_score(name, z, y.astype(int), weights, np.arange(2)) for z in Z])
