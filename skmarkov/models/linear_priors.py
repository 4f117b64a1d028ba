"""The priors of an autoregression, and the coordinates in which its posterior is nearly a product."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from skmarkov._typing import Array, Draws
from skmarkov.models.base import Settings
from skmarkov.models.conjugate import NormalInverseWishart
from skmarkov.models.linear import Scaling
from skmarkov.models.moments import Moments
from skmarkov.parameters import Covariance, Parameter, ParameterSpace, Positive, Real
from skmarkov.parameters.bounded import Interval, StationaryCoefficients


class CentredSpace(ParameterSpace):
    """The parameters of an autoregression, with the intercept charted by the forecast at the mean context.

    That forecast is nearly independent of the coefficients under the posterior, wherever the data lie. The change of
    chart is a shear, which keeps volume.

    Parameters
    ----------
    parameters : dict of str to Parameter
    settings : Settings
    scaling : Scaling
        The default prior of the intercept is on the forecast after a context at its centre.
    moments : Moments
    noise : ndarray of shape (n_columns,)
        The scale of the noise, in standardised units.
    coords : dict of str to sequence
        The labels along the parameters' axes.
    """

    def __init__(
        self,
        parameters: Mapping[str, Parameter],
        settings: Settings,
        scaling: Scaling,
        moments: Moments,
        noise: Array,
        coords: Mapping[str, Any],
    ) -> None:
        super().__init__(parameters, settings.prior, settings.fixed, coords)
        intercept: Any = self["intercept"]
        self.scaling, self.free = scaling, np.isnan(intercept.fixed).ravel()
        mean = moments.steps[0, 1:].reshape(-1, len(noise)) / max(moments.n_steps, 1)
        self.window = scaling.centre + scaling.spread * mean
        self.pivot = np.broadcast_to(scaling.centre if isinstance(intercept, Real) else 0.0, self.window.shape)
        is_affine = (
            isinstance(intercept, Real) or np.isinf([getattr(intercept, end, 0) for end in ("low", "high")]).all()
        )
        self.free &= is_affine
        self.width = np.ravel(getattr(intercept, "width", 1.0))
        # A tight prior on the intercept leaves it less free to follow the coefficients.
        follows = 1 / (1 + np.max((noise * scaling.spread / self.width) ** 2) / max(moments.n_steps, 1))
        self.window = self.pivot + follows * (self.window - self.pivot)

    def _shear(self, points: Array, window: Array) -> Array:
        """Move the intercept by as much as makes the last row of `window` the forecast after the others."""
        if not self.free.any():
            return points
        coef = self.scaling.matrices(self["coef"].constrain(points[:, self.slices["coef"]]))
        shift = window[-1] - np.einsum("mlij,lj->mi", coef, window[:-1][::-1])
        sheared = points.copy()
        sheared[:, self.slices["intercept"]] += (shift / self.width)[:, self.free]
        return sheared

    def constrain(self, points: Array) -> Draws:
        return super().constrain(self._shear(points, self.window))

    def unconstrain(self, draws: Draws) -> Array:
        points = super().unconstrain(draws)
        if self.free.any():  # a coefficient outside its support has been moved, and the intercept must move with it
            moved = self.scaling.matrices(self["coef"].constrain(points[:, self.slices["coef"]]) - draws["coef"])
            shift = np.einsum("mlij,lj->mi", moved, self.window[:-1][::-1]) / self.width
            points[:, self.slices["intercept"]] -= shift[:, self.free]
        return self._shear(points, -self.window)

    def log_density_terms(self, points: Array) -> Array:
        return super().log_density_terms(self._shear(points, self.window - self.pivot))

    def draw(self, n_draws: int, rng: np.random.Generator) -> Array:
        return self._shear(super().draw(n_draws, rng), self.pivot - self.window)


class ConjugateSpace(CentredSpace):
    """The same coordinates under the conjugate prior, in which the weights' prior depends on the covariance."""

    def __init__(
        self,
        parameters: Mapping[str, Parameter],
        settings: Settings,
        scaling: Scaling,
        moments: Moments,
        noise: Array,
        coords: Mapping[str, Any],
    ) -> None:
        super().__init__(parameters, settings, scaling, moments, noise, coords)
        self.law, self.noise = conjugate_prior(noise, scaling.order), noise

    def log_density_terms(self, points: Array) -> Array:
        weights, root = self.scaling.system(self.constrain(points))
        side = len(self.noise)
        log_slope = side * np.log(2) + (side + 1) * np.log(np.einsum("mii->mi", root)).sum(1)
        log_slope += np.log(self.width / self.scaling.spread).sum()
        return (self.law.log_density(weights, root @ root.mT) + log_slope)[:, None]

    def draw(self, n_draws: int, rng: np.random.Generator) -> Array:
        return self.unconstrain(self.scaling.draws(*self.law.sample(n_draws, rng)))


def conjugate_prior(noise: Array, order: int) -> NormalInverseWishart:
    """Return a prior worth about one step, with this noise and with standardised weights about 1 wide."""
    side, k = len(noise), 1 + order * len(noise)
    precision_root = np.diag(np.r_[min(noise.min(), 1.0) / 3, np.full(k - 1, noise.min())])
    return NormalInverseWishart(np.zeros((k, side)), precision_root, np.diag(noise**2), side + 2.0)


def linear_space(
    settings: Settings, scaling: Scaling, moments: Moments, noise: Array, coords: Mapping[str, Any]
) -> CentredSpace:
    """Return the parameters of an autoregression whose standardised noise is about `noise` (n_columns,)."""
    side, spread = len(noise), scaling.spread
    width = 3 * spread * np.maximum(noise, 1)
    parameters: dict[str, Parameter]
    if side == 1:
        coef, scale = _coefficients(settings), Positive((), (noise * spread)[0])
        parameters = {"coef": coef, "intercept": Real((), 0.0, width[0]), "scale": scale}
    else:
        parameters = {
            "coef": Real(
                (scaling.order, side, side), 0.0, spread[:, None] / spread, ("lag", "column", "lagged_column")
            ),
            "intercept": Real((side,), 0.0, width, ("column",)),
            "covariance": Covariance((side, side), noise * spread, dims=("column", "other_column")),
        }
    is_conjugate = side > 1 and not settings.prior and not settings.fixed
    return (ConjugateSpace if is_conjugate else CentredSpace)(parameters, settings, scaling, moments, noise, coords)


def _coefficients(settings: Settings) -> Parameter:
    """Keep the coefficients stationary, unless some are fixed or their prior reaches past 1."""
    shape, (prior, fixed) = (settings.order,), settings.given("coef")
    is_pinned = fixed is not None and np.any(np.asarray(fixed) == np.asarray(fixed))  # some entry is not NaN
    is_beyond = hasattr(prior, "support") and np.max(np.abs(prior.support())) > 1
    if is_pinned or is_beyond or not settings.order:
        return Real(shape, dims=("lag",))
    partials = Interval(shape, -1.0, 1.0, ("lag",))
    return partials if settings.order == 1 else StationaryCoefficients(partials)
