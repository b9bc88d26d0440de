"""How far an answer is from the optimum, in plain NumPy and the same for every entrant."""

from typing import Any

import numpy as np
from scipy.optimize import minimize_scalar

from .workloads import Workload

#: The relative excess over the optimum, or for ICA and AJD the relative gradient, to be reached.
TARGET = 1e-6
EPSILON = 1.35  # Huber's threshold: the default in thalweg and in scikit-learn
NOT_CONVEX = ("ica", "ajd")


def error(problem: str, work: Workload, answer: Any, optimum: Any) -> float:
    """What `TARGET` bounds. Along a path, or over many targets, it is the worst."""
    if problem in NOT_CONVEX:
        gradient = (_ica_gradient if problem == "ica" else _ajd_gradient)(work, answer)
        return float(np.abs(gradient).max())
    excess = objective(problem, work, answer) / optimum - 1
    if excess.min() < -TARGET / 100:
        raise RuntimeError(f"an answer to {problem} is {-excess.min():.1e} under the optimum")
    return float(excess.max())


def objective(problem: str, work: Workload, answer: Any) -> Any:
    """One value for each column of the coefficients in `answer`, which is (coef, intercept)."""
    W = np.reshape(answer[0], (work.X.shape[1], -1))
    Y, Z = np.reshape(work.y, (len(work.y), -1)), work.X @ W + answer[1]
    if problem.startswith("logistic"):
        loss = np.logaddexp(0, -Y * Z).sum(axis=0)
    elif problem == "huber_l2":
        loss = np.array([_huber(np.abs(Y - Z))])
    elif problem == "quantile_l1":
        loss = np.mean((Y - Z) * (work.quantile - (Y < Z)), axis=0)
    else:
        loss = np.square(Y - Z).sum(axis=0) / 2

    if problem in ("ols", "nnls"):
        return np.where((W >= 0).all(axis=0) | (problem == "ols"), loss, np.inf)
    penalty = {"logistic_l2": W * W / 2, "huber_l2": W * W}.get(problem, np.abs(W))
    return loss + work.lam * penalty.sum(axis=0)


def _huber(distances: Any) -> float:
    """The loss at its best scale, in which it is convex."""

    def loss(sigma: float) -> float:
        t = np.minimum(distances / sigma, EPSILON)
        return np.sum(sigma + t * (2 * distances - t * sigma))

    top = distances.max()
    return minimize_scalar(loss, bounds=(0, top), options={"xatol": 1e-12 * top}).fun


def _ica_gradient(work: Workload, W: Any) -> Any:
    Y = W @ (work.X - work.X.mean(axis=1, keepdims=True))
    T = np.tanh(Y)
    G = T @ Y.T / Y.shape[1]
    if not work.orthogonal:
        return G - np.eye(len(G))
    G *= np.sign(1 - np.mean(T * T, axis=1) - np.diag(G))[:, None]
    return [(G - G.T) / 2, np.cov(Y, bias=True) - np.eye(len(G))]  # and Y must be white


def _ajd_gradient(work: Workload, B: Any) -> Any:
    D = B @ work.X @ B.T
    size = np.sqrt(np.diag(D.mean(axis=0)))  # the criterion ignores the scale of each row of B
    D /= np.outer(size, size)
    return np.mean(D / np.einsum("kii->ki", D)[..., None], axis=0) - np.eye(len(B))
