"""The change of variables for fits whose target may hold wild values."""

from .._backends.space import HOST
from .._inputs import Data
from .._methods.robust.smoothed_loss import SmoothedLoss, rough_quantile
from .._typing import Array, Floats, Indices
from .units import Units

# A sum of the intercept's terms may be rounded by sqrt(eps) of the spread that `Units` is given.
# These losses feel that to first order, so it is given this share of the typical residual.
SPREAD_SHARE = 1e-6


class RobustUnits(Units):
    """Centres y at its median, since one outlier in its mean would round away all other rows."""

    def __init__(self, data: Data, centre: bool) -> None:
        super().__init__(data, centre=centre, with_gram=False)
        space = data.X.space
        self.design = self.survey.design
        self.target, self._centre = self.survey.y, 0.0
        if centre:
            y = data.y if data.weights is None else space.xp.where(data.weights > 0, data.y, 0.0)
            y = y if self.y == 1 else y / self.y
            self._centre = rough_quantile(self.design, y, 0.5)
            self.target = self.survey.y = y - self._centre

    def dual(self, u: Array) -> Array:
        """The solver's dual point, for the caller's weights."""
        return u * self.weight

    def exported(
        self,
        loss: SmoothedLoss,
        w: Floats,
        b: float,
        residual: Array,
        spread: float,
        columns: Indices,
        wide: bool,
    ) -> tuple[Floats, float, Floats, Array]:
        """The caller's coefficients and intercept; then w and the residual as those round them."""
        coef, rounded = self.rounded(w, columns, wide)
        intercept, error = 0.0, 0.0
        change = rounded - w
        if self.design.mean is not None:
            # The intercept absorbs the mean of what rounding w does to the fit.
            b -= HOST.dot(self.design.mean[columns], change)
            terms = [self._centre, b]
            intercept, error = self.unshifted(terms, rounded, columns, SPREAD_SHARE * spread, wide)
        if HOST.any(change):
            residual = loss.residual_at(rounded, b)
        return coef, intercept, rounded, residual + error
