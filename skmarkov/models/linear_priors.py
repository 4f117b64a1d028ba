"""The priors of an autoregression, and the coordinates in which its posterior is nearly a product."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from skmarkov._typing import Array, Draws
from skmarkov.models.base import ChainOptions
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
    settings : ChainOptions
    scaling : Scaling
        The default prior of the intercept is on the forecast after a context at its centre.
    moments : Moments
    noise : ndarray of shape (n_columns,)
        The scale of the noise, in standardised units.
    coords : dict of str to sequence
        The labels along the parameters' axes.
    """

    inputs = input_pivot = np.empty(0)  # like `window` and `pivot`, for the covariates

    def __init__(
        self,
        parameters: Mapping[str, Parameter],
        settings: ChainOptions,
        scaling: Scaling,
        moments: Moments,
        noise: Array,
        coords: Mapping[str, Any],
    ) -> None:
        super().__init__(parameters, settings.prior, settings.fixed, coords)
        intercept: Any = self["intercept"]
        self.scaling, self.free = scaling, np.isnan(intercept.fixed).ravel()
        inputs, values = np.split(moments.steps[0, 1:] / max(moments.n_steps, 1), [scaling.n_inputs])
        self.window = scaling.restore(values.reshape(-1, len(noise)))
        self.pivot = np.broadcast_to(scaling.centre if isinstance(intercept, Real) else 0.0, self.window.shape)
        self.input_pivot = scaling.input_centre * isinstance(intercept, Real)
        is_affine = (
            isinstance(intercept, Real) or np.isinf([getattr(intercept, end, 0) for end in ("low", "high")]).all()
        )
        self.free &= is_affine
        self.width = np.ravel(getattr(intercept, "width", 1.0))
        # A tight prior on the intercept leaves it less free to follow the coefficients.
        follows = 1 / (1 + np.max((noise * scaling.spread / self.width) ** 2) / max(moments.n_steps, 1))
        self.window = self.pivot + follows * (self.window - self.pivot)
        self.inputs = self.input_pivot + follows * (
            scaling.input_centre + scaling.input_spread * inputs - self.input_pivot
        )

    def _slopes(self, points: Array) -> Draws:
        return {name: self[name].constrain(points[:, self.slices[name]]) for name in self.keys() & {"coef", "effect"}}

    def _explained(self, slopes: Draws, window: Array, inputs: Array) -> Array:
        """Return what the slopes add to the forecast (m, D) of the last row of `window`."""
        by_lags = np.einsum("mlij,lj->mi", self.scaling.matrices(slopes["coef"]), window[:-1][::-1])
        return by_lags + self.scaling.effects(slopes) @ inputs

    def _shear(self, points: Array, window: Array, inputs: Array) -> Array:
        """Move the intercept by as much as makes the last row of `window` the forecast after the others."""
        if not self.free.any():
            return points
        shift = window[-1] - self._explained(self._slopes(points), window, inputs)
        sheared = points.copy()
        sheared[:, self.slices["intercept"]] += (shift / self.width)[:, self.free]
        return sheared

    def constrain(self, points: Array) -> Draws:
        return super().constrain(self._shear(points, self.window, self.inputs))

    def unconstrain(self, draws: Draws) -> Array:
        points = super().unconstrain(draws)
        if self.free.any():  # a slope outside its support has been moved, and the intercept must move with it
            moved = {name: values - draws[name] for name, values in self._slopes(points).items()}
            shift = self._explained(moved, self.window, self.inputs) / self.width
            points[:, self.slices["intercept"]] -= shift[:, self.free]
        return self._shear(points, -self.window, -self.inputs)

    def log_density_terms(self, points: Array) -> Array:
        return super().log_density_terms(self._shear(points, self.window - self.pivot, self.inputs - self.input_pivot))

    def draw(self, n_draws: int, rng: np.random.Generator) -> Array:
        return self._shear(super().draw(n_draws, rng), self.pivot - self.window, self.input_pivot - self.inputs)


class ConjugateSpace(CentredSpace):
    """The same coordinates under the conjugate prior, in which the weights' prior depends on the covariance."""

    def __init__(
        self,
        parameters: Mapping[str, Parameter],
        settings: ChainOptions,
        scaling: Scaling,
        moments: Moments,
        noise: Array,
        coords: Mapping[str, Any],
    ) -> None:
        super().__init__(parameters, settings, scaling, moments, noise, coords)
        self.law, self.noise = conjugate_prior(noise, scaling.order, scaling.n_inputs), noise

    def log_density_terms(self, points: Array) -> Array:
        weights, root = self.scaling.system(self.constrain(points))
        side = len(self.noise)
        log_slope = side * np.log(2) + (side + 1) * np.log(np.einsum("mii->mi", root)).sum(1)
        log_slope += (1 + self.scaling.n_inputs) * np.log(self.width / self.scaling.spread).sum()
        return (self.law.log_density(weights, root @ root.mT) + log_slope)[:, None]

    def draw(self, n_draws: int, rng: np.random.Generator) -> Array:
        return self.unconstrain(self.scaling.draws(*self.law.sample(n_draws, rng)))


def conjugate_prior(noise: Array, order: int, n_inputs: int = 0) -> NormalInverseWishart:
    """Return a prior worth about one step, with this noise; standardised slopes are about 1 wide, and effects 3."""
    side = len(noise)
    precisions = np.r_[np.full(1 + n_inputs, min(noise.min(), 1.0) / 3), np.full(order * side, noise.min())]
    return NormalInverseWishart(np.zeros((len(precisions), side)), np.diag(precisions), np.diag(noise**2), side + 2.0)


def linear_space(
    settings: ChainOptions, scaling: Scaling, moments: Moments, noise: Array, coords: Mapping[str, Any]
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
    if scaling.n_inputs:
        widths = (width[:, None] if side > 1 else width) / scaling.input_spread
        parameters["effect"] = Real(widths.shape, 0.0, widths, ("column", "covariate")[-widths.ndim :])
    is_conjugate = side > 1 and not settings.prior and not settings.fixed
    return (ConjugateSpace if is_conjugate else CentredSpace)(parameters, settings, scaling, moments, noise, coords)


def _coefficients(settings: ChainOptions) -> Parameter:
    """Keep the coefficients stationary, unless some are fixed or their prior reaches past 1."""
    shape, (prior, fixed) = (settings.order,), settings.given("coef")
    is_pinned = fixed is not None and np.any(np.asarray(fixed) == np.asarray(fixed))  # some entry is not NaN
    is_beyond = hasattr(prior, "support") and np.max(np.abs(prior.support())) > 1
    if is_pinned or is_beyond or not settings.order:
        return Real(shape, dims=("lag",))
    partials = Interval(shape, -1.0, 1.0, ("lag",))
    return partials if settings.order == 1 else StationaryCoefficients(partials)
