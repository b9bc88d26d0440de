"""Ordinary least squares: its choice of method, and its reading of nearly dependent columns."""

import copy
import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from .._backends.space import HOST
from .._inputs import Data
from .._methods import dependence
from .._methods.linear import can_factorise
from .._methods.ols.matrix_free import MatrixFree
from .._methods.ols.null_space import NullSpace
from .._methods.ols.pseudoinverse import PivotedQR, Pseudoinverse, cholesky, qr_fits
from .._methods.ols.refinement import Refinement
from .._methods.ols.targets import Targets
from .._model.certificate import Certificate
from .._model.design import Survey
from .._model.rounding import EPS, EPS_FLOAT32
from .._results.deferred import Deferred
from .._typing import Array, Floats
from .target_problem import TargetProblem
from .target_units import target_count

# A Gram matrix in single precision takes about this many more passes to refine.
ROUGH_PASSES = 5


def factorise(survey: Survey, units: Floats, rough: bool) -> Pseudoinverse | None:
    """The choice of method: the quickest that is accurate enough. None leaves only products."""
    design, X, (n, p) = survey.design, survey.design.matrix, survey.design.matrix.shape
    if not HOST.any(design.norms):
        return Pseudoinverse()
    if rough and (inverse := cholesky(design, None, units, rough=True)):
        return inverse
    # A factor of the rows finds the least norm in the solver's units, which must be the caller's.
    fits = can_factorise(X, min(n, p) ** 2) and (p <= n or survey.units is None)
    if fits and (inverse := cholesky(design, survey.gram, units)):
        return inverse
    return PivotedQR(design, design.r_factor(), units) if qr_fits(X, p) else None


class LeastSquares(TargetProblem):
    _solution: Refinement | MatrixFree

    def __init__(self, data: Data, tol: float, *, fit_intercept: bool) -> None:
        X, (n, p) = data.X, data.X.shape
        tall = 0 < p <= n and can_factorise(X, p * p)
        saved = X.gram_passes - X.rough_gram_passes if tall and n >= 2 * p else 0
        self._rough = saved > ROUGH_PASSES * target_count(data)
        super().__init__(data, tol, centre=fit_intercept, with_gram=tall and not self._rough)

    def gram(self) -> Floats | None:
        """Before the solve: a copy of Z'SZ in the caller's units, if the first pass formed it."""
        survey = self._units.survey
        if survey.gram is None or survey.units is not None:
            return None
        return survey.gram * self._units.units.weight

    def _solve(self, start: Floats | None) -> Iterator[Certificate]:
        survey, units = self._units.survey, self._units.columns
        self._inverse, survey.gram = factorise(survey, units, self._rough), None
        self._fields["rank"] = self._inverse and self._inverse.rank
        if self._inverse is None:
            self._solution = MatrixFree(self._targets, units, start, self._tol)
            return self._solution.iterate()
        self._solution = Refinement(self._targets, self._inverse, self._tol)
        self._doubtful = self._may_be_dependent(self._inverse)
        return self._solution.iterate()

    def dual(self) -> Array | None:
        """Few callers read the residuals of many targets, which cost as much as the solve."""
        solution, design, (n, p) = self._solution, self._targets.design, self._X.shape
        skipped = isinstance(solution, Refinement) and not solution.has_residuals
        if not (skipped and self._units.are_plain and len(solution.W) >= p):
            return super().dual()
        # The caller may change X or the coefficients meanwhile. Y is a copy, and a larger one.
        later, W = copy.copy(self._targets), solution.W.copy()
        later.design = replace(design, matrix=design.matrix.take_rows(np.arange(n)))
        return Deferred(lambda: later.subtract(later.Y, W, recentre=False).T)

    def _objection(self) -> str | None:
        if not self._solution.norm_in_doubt:
            return None
        return (
            "The fit is optimal, but X is rank deficient and too badly scaled to show that its "
            "norm is the least; rescale the columns, or drop the redundant ones."
        )

    def _drop_rounding(self) -> bool:
        found = self._hold_columns() if self._inverse is None else self._lower_rank(self._inverse)
        if found is None:
            return False
        (second, dropped), every = found, np.arange(len(self._solution.W))
        harmless = self._loses_only_rounding(second.W, second.certificate.objective, dropped, every)
        if harmless.all():
            # No null vector is known better than the rounding of X, so that alone raises no doubt.
            second.norm_in_doubt &= self._solution.norm_in_doubt
            self._solution, self._fields["rank"] = second, second.rank
        return self._solution is second

    def _lower_rank(self, first: Pseudoinverse) -> tuple[Refinement, int] | None:
        """The fit by a factorisation that stops at the rounding of X, if its rank is lower.

        It also takes over where Cholesky's method has failed.
        """
        design, by_qr = self._targets.design, isinstance(first, PivotedQR)
        failed = not (by_qr or HOST.all(self._solution.certificate.converged))
        if not ((by_qr or failed or self._doubtful) and qr_fits(self._X, len(design.norms))):
            return None
        R = first.r_factor if isinstance(first, PivotedQR) else design.r_factor()
        rounding = dependence.column_rounding(design, self._X.single)
        inverse = PivotedQR(design, R, self._units.columns, rounding)
        if not ((dropped := max(first.rank - inverse.rank, 0)) or failed):
            return None
        second = Refinement(self._targets, inverse, self._tol)
        list(second.iterate())
        return second, dropped

    def _may_be_dependent(self, inverse: Pseudoinverse) -> bool:
        """Whether the least singular value that the factor kept is near a column's rounding."""
        design, eps = self._targets.design, EPS_FLOAT32 if self._X.single else EPS
        # A unit combination of p columns has terms that sum to at most sqrt(p).
        share = eps * inverse.condition * math.sqrt(len(design.norms))
        if HOST.all(design.norms > share * self._units.units.size):
            return False
        return HOST.any(design.norms[share * dependence.uncentred_norms(design) > design.norms])

    def _hold_columns(self) -> tuple[MatrixFree, int] | None:
        """The matrix-free fit without the redundant columns, moved to the least norm."""
        if not len(suspects := self._suspects()):
            return None
        targets, units, before = self._targets, self._units.columns, np.abs(self._solution.W)
        design, norms, single = targets.design, targets.design.norms, self._X.single
        sizes = dependence.uncentred_norms(design)
        long = np.fmax.reduce(before / targets.norms[:, None]) * sizes > dependence.CANCELLING_TERM
        null = dependence.Dependence(design, single, before[suspects], long).null_vectors()
        if not len(held := null.dependent):
            return None
        rest = replace(design, norms=norms.copy())
        rest.norms[held] = 0  # an empty column stays at zero
        second = MatrixFree(Targets(rest, targets.Y, targets.C), units, None, self._tol)
        list(second.iterate())
        if len(null.basis):
            null = null._replace(table=null.table * norms[null.basis, None] / norms[held])
            noise = (dependence.column_rounding(design, single) / norms)[held].max()
            second.project(NullSpace(null, noise, norms, units))
        tamed = HOST.dots(np.abs(second.W), sizes) < HOST.dots(before, sizes) / 2
        return (second, len(held)) if HOST.any(tamed) else None
