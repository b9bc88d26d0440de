"""The peers in R: glmnet and quantreg. R times the call, so its start and the data are free."""

import atexit
import os
import signal
import subprocess
from functools import cache, lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from scipy.sparse import hstack, issparse

from .accuracy import Workload
from .adapters import SQUARED_CHANGE, lambdas, response
from .entrants import Timed


class Session:
    """An R process with one package loaded. Numbers go both ways as files of doubles."""

    def __init__(self, package: str) -> None:
        self.folder = TemporaryDirectory()
        self.process = subprocess.Popen(
            ["R", "--no-echo", "--vanilla"],
            cwd=self.folder.name,
            env=os.environ | {"TMPDIR": self.folder.name},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        # R must not compute on when its worker is ended for being late.
        atexit.register(self.close)
        signal.signal(signal.SIGTERM, lambda number, _: (self.close(), os._exit(number)))
        self.run(f"suppressMessages(library({package})); options(warn = -1); set.seed(1)")

    def run(self, code: str, failure: type[Exception] = RuntimeError) -> None:
        print(
            code,
            'cat("\\ndone\\n"); flush(stdout())',
            sep="\n",
            file=self.process.stdin,
            flush=True,
        )
        if "done\n" not in iter(self.process.stdout.readline, ""):
            raise failure(f"R failed in: {code}")

    def assign(self, **vectors: Any) -> None:
        for name, vector in vectors.items():
            np.asarray(vector, float).tofile(Path(self.folder.name, name))
            self.run(f'{name} <- readBin("{name}", numeric(), {np.size(vector)})')

    def time(self, call: str, numbers: str) -> Timed:
        """The seconds that `fit <- call` takes, and then the value of `numbers`."""
        code = f"""{{
            began <- Sys.time(); fit <- {call}; ended <- Sys.time()
            writeBin(c(as.numeric(ended) - as.numeric(began), as.numeric({numbers})), "answer")
        }}"""
        self.run(code, failure=ChildProcessError)
        answer = np.fromfile(Path(self.folder.name, "answer"))
        return Timed(answer[1:], float(answer[0]))

    def close(self) -> None:
        self.process.kill()
        self.folder.cleanup()


_session = cache(Session)


@lru_cache(1)
def _loaded(package: str, work: Workload) -> Session:
    """The package's session, with x and y in the forms that it takes."""
    r, X, n = _session(package), work.X, len(work.y)
    if package == "quantreg":  # whose intercept is a column
        X = hstack([np.ones((n, 1)), X], "csr") if issparse(X) else np.c_[np.ones(n), X]
    r.assign(y=response(work), shape=X.shape)
    if not issparse(X):
        r.assign(x=X.T)
        r.run("dim(x) <- shape")
        return r
    X = X if package == "quantreg" else X.tocsc()
    r.assign(x=X.data, indices=X.indices, starts=X.indptr)
    if package == "quantreg":
        r.run("""x <- new("matrix.csr", ra = x, ja = as.integer(indices + 1),
                          ia = as.integer(starts + 1), dimension = as.integer(shape))""")
    else:
        r.run("x <- sparseMatrix(i = indices + 1, p = starts, x = x, dims = shape)")
    return r


def glmnet(approach: int, work: Workload, tol: float) -> Timed:
    l1, l2 = work.l1_ratio, 1 - work.l1_ratio
    if work.family == "gaussian":  # its ridge term is divided by the size of y
        l2 *= np.sqrt(np.mean(np.square(work.y - work.intercept * work.y.mean())))
    r = _loaded("glmnet", work)
    r.assign(lambdas=(l1 + l2) * lambdas(work, approach))
    call = f"""glmnet(
        x, y, "{work.family}", alpha = {l1 / (l1 + l2)}, lambda = lambdas, standardize = FALSE,
        intercept = {str(work.intercept).upper()}, thresh = {tol * SQUARED_CHANGE}, maxit = 1e8
    )"""
    # The multinomial has a matrix for each class. A column is one lam, with the intercept first.
    wanted = f"function(B) as.matrix(B)[, {approach + 1}:length(lambdas)]"
    numbers, seconds = r.time(call, f"sapply(c(coef(fit)), {wanted})")
    B = numbers.reshape(-1, work.X.shape[1] + 1).T
    return Timed((B[1:], B[0]), seconds)


def quantreg(method: str, work: Workload, tol: float) -> Timed:
    n, p = work.X.shape
    full = (p + 1) ** 2  # room for the sparse Cholesky factor, should it fill in
    room = f"tmpmax = {full}, nnzlmax = {full}, nsubmax = {full}"
    options = {
        "sfn": f"control = list(small = {tol}, {room})",
        # It adds lambda / 2 * |w| to the sum of the pinball losses.
        "lasso": f"eps = {tol}, lambda = c(0, rep({float(2 * n * work.lam)}, {p}))",
    }.get(method, f"eps = {tol}")
    call = f"rq.fit.{method}(x, y, tau = {work.quantile}, {options})"
    numbers, seconds = _loaded("quantreg", work).time(call, "fit$coefficients")
    return Timed((numbers[1:], numbers[0]), seconds)
