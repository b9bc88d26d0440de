"""scikit-learn's scores, from log odds on the host, so that X can stay on its device."""

import copy
import inspect
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import get_scorer

from .._typing import Floats
from ._classifier import has_both_classes
from ._logistic import LogisticRegression

# scikit-learn clips probabilities at eps, which caps the log loss of a row at this.
MAX_LOG_LOSS = -np.log(np.finfo(np.float64).eps)


def told_classes(scorer: Any, classes: Any) -> Any:
    """The scorer of a fold, as in scikit-learn's LogisticRegressionCV.

    A metric that takes `labels` is told both classes, which a fold may lack, and that the second
    is positive. A scorer has no public way to say what its metric is.
    """
    metric = getattr(scorer, "_score_func", None)
    if metric is None or "labels" not in (takes := inspect.signature(metric).parameters):
        return scorer
    told = {"labels": classes} | ({"pos_label": classes[1]} if "pos_label" in takes else {})
    scorer = copy.copy(scorer)
    scorer._kwargs = told | scorer._kwargs
    return scorer


def score_of_odds(scorer: Any, z: Floats, y: Any, weights: Floats | None, classes: Any) -> float:
    """The score of a model whose decision function is z."""
    identity = LogisticRegression()
    identity.classes_, identity.coef_, identity.intercept_ = classes, np.ones((1, 1)), np.zeros(1)
    options = {} if weights is None else {"sample_weight": weights}
    return float(scorer(identity, z[:, None], y, **options))


def named_scores(
    name: str, Z: Floats, y: NDArray[np.bool_], weights: Floats | None, classes: Any
) -> Floats:
    """The score of each row of Z. The two usual ones skip checks that cost more than the fit."""
    if name == "accuracy":
        return np.average((Z > 0) == y, axis=1, weights=weights)
    if name == "neg_log_loss":
        losses = np.logaddexp(0, np.where(y, -Z, Z))
        return -np.average(np.minimum(losses, MAX_LOG_LOSS), axis=1, weights=weights)
    # d2 divides by the loss of the best constant, which is 0 on one class.
    if name.startswith(("roc_auc", "d2_")) and not has_both_classes(y, weights):
        return np.full(len(Z), np.nan)
    # Any labels become whole numbers. 1 stays 1, which average_precision takes as positive.
    codes = np.arange(2) + (classes.tolist()[0] == 1)
    scorer, labels = told_classes(get_scorer(name), codes), codes[y.astype(np.intp)]
    return np.array([score_of_odds(scorer, z, labels, weights, codes) for z in Z])
