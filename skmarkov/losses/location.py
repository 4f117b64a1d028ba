"""Losses on the distance of each column from its symbol's location."""

from abc import abstractmethod
from collections.abc import Callable, Iterator

import numpy as np
from scipy import stats
from scipy.special import betaln

from skmarkov._checks import check_number
from skmarkov._typing import Array, Draws
from skmarkov.forecast import Split, Splitter
from skmarkov.losses.base import Evaluator, Loss, Setting, along, draws_last, pooled_variance, weighted_sums
from skmarkov.parameters import Magnitude, Parameter, Real, Units

_RESIDUALS_KEPT = 1000
_OUTLYING = 8  # widths of the data, past which a value pulls no harder on the first estimate of a robust loss


def location_parameter(units: Units, n_symbols: int) -> Real:
    """Return a location for each symbol and column, with a prior twice as wide as the data."""
    shape, price = (n_symbols, len(units.centre)), units.spread_price + units.centre_price
    return Real(shape, units.centre, 2 * units.spread * units.reach, ("symbol", "column"), price)


def scale_parameter(units: Units, n_symbols: int, is_shared: bool) -> Magnitude:
    """Return a scale for each column, and each symbol unless shared, no smaller than the data can resolve."""
    shape, dims = (n_symbols, len(units.spread))[is_shared:], ("symbol", "column")[is_shared:]
    return Magnitude(shape, units.spread / 2, units.resolution, dims, units.spread_price + units.resolution_price)


class LocationLoss(Loss):
    """A sum over the columns of a penalty on the residual, with parameter ``location`` (n_symbols, n_columns).

    Such a loss describes no noise, so simulations and forecasts resample the residuals of the training data.
    """

    likelihood_kind = "none"

    @abstractmethod
    def _penalty(self, residuals: Array) -> Array:
        """Return the loss of each residual; may overwrite them."""

    def _influence(self, residuals: Array) -> Array | None:
        """Return the weights by which least squares imitates this loss, or None if they are equal."""
        return None

    def _scale(self, params: Draws) -> Array | None:
        """Return the unit (m, W, D) of the residuals, if there is one."""
        return None

    def parameters(self, setting: Setting) -> dict[str, Parameter]:
        self.units_ = Units.of(setting.values)
        return {"location": location_parameter(self.units_, len(setting.symbols))}

    def evaluator(self, params: Draws) -> Evaluator:
        location, scale = draws_last(self._per_window(params["location"])), self._scale(params)
        inverse, log_scale = (None, None) if scale is None else (1 / draws_last(scale), np.log(draws_last(scale)))

        def of_column(values: Array, d: int) -> Array:
            residuals = values[:, None, None] - location[:, d]
            if inverse is not None:
                residuals *= inverse[:, d]
            losses = self._penalty(residuals)
            if log_scale is not None:
                losses += log_scale[:, d]
            losses[np.isnan(values)] = 0
            return losses

        def evaluate(rows: Array) -> Array:
            total = of_column(rows[:, 0, 0], 0)
            for d in range(1, rows.shape[2]):
                total += of_column(rows[:, 0, d], d)
            return total

        return evaluate

    def estimate(self, rows: Array, weights: Array, current: Draws | None) -> Draws:
        return {"location": self._moments(rows, weights, current)[0]}

    def _moments(self, rows: Array, weights: Array, current: Draws | None) -> tuple[Array, Array, Array]:
        """Return the location, the scatter around it and the count, each (m, K, D), by reweighted least squares."""
        centre, values = self.units_.centre, rows[:, 0] - self.units_.centre
        if self.is_quadratic or current is None:
            if not self.is_quadratic:
                bound = _OUTLYING * self.units_.spread * self.units_.reach
                values = np.clip(values, -bound, bound)
            count, total = weighted_sums(weights, values)
            mass, squares = weighted_sums(weights, values**2)
        else:
            sums = []
            for d, column in enumerate(values.T):
                residuals = np.nan_to_num(column)[:, None, None] - (current["location"][..., d] - centre[d]).T
                if "scale" in current:
                    residuals /= np.atleast_2d(current["scale"][..., d].T)
                bent = weights * self._influence(residuals)
                sums.append([weighted_sums(bent, np.c_[column, column**2]), weighted_sums(weights, column[:, None])])
            mass, count = (np.dstack([pair[i][0][..., 0] for pair in sums]) for i in (0, 1))
            total, squares = (np.dstack([pair[0][1][..., i] for pair in sums]) for i in (0, 1))
        mean = total / np.maximum(mass, 1e-9)
        return centre + mean, np.maximum(squares - mean * total, 0), count

    def calibrate(self, params: Draws, rows: Array, windows: Callable[[], Array]) -> None:
        residuals = rows[:, 0] - self._per_window(params["location"])[0, windows()]
        levels = (np.arange(_RESIDUALS_KEPT) + 0.5) / _RESIDUALS_KEPT
        residuals[0, np.isnan(residuals).all(0)] = 0
        self.residuals_ = np.nanquantile(residuals, levels, axis=0)

    def advice(self) -> str | None:
        if (
            not hasattr(self, "residuals_")
            or (typical := np.median(self._penalty(self.residuals_.copy()), 0).max()) < 5
        ):
            return None
        return (
            f"{type(self).__name__} has no scale of its own, and in the units of X a typical row costs {typical:.3g}, "
            f"so with beta=1 the intervals are far too narrow. Try beta={0.3 / typical:.1g}, standardise X, or use "
            "loss='gaussian' or 'student_t'."
        )

    def simulate(self, params: Draws, windows: Array, past: Array, rng: np.random.Generator | None) -> Array:
        location = along(self._per_window(params["location"]), windows)
        if rng is None:
            return location + self.residuals_.mean(0)
        chosen = rng.integers(len(self.residuals_), size=location.shape)
        return location + self.residuals_[chosen, np.arange(location.shape[-1])]


class Squared(LocationLoss):
    """The squared distance from ``location`` (n_symbols, n_columns)."""

    is_quadratic = True

    def _penalty(self, residuals: Array) -> Array:
        return np.square(residuals, out=residuals)


class Absolute(LocationLoss):
    """The absolute distance from ``location`` (n_symbols, n_columns), summed over the columns."""

    def _penalty(self, residuals: Array) -> Array:
        return np.abs(residuals, out=residuals)

    def _influence(self, residuals: Array) -> Array:
        return 1 / (np.abs(residuals) + 1e-3 * self.units_.spread.min())


class Huber(LocationLoss):
    """Half the squared distance from ``location`` (n_symbols, n_columns) up to `delta`, and linear beyond.

    Parameters
    ----------
    delta : float, default=1.345
        In the units of the data.
    """

    def __init__(self, delta: float = 1.345) -> None:
        self.delta = delta

    def parameters(self, setting: Setting) -> dict[str, Parameter]:
        check_number(self.delta, "delta", 0)
        return super().parameters(setting)

    def _penalty(self, residuals: Array) -> Array:
        inner = np.clip(residuals, -self.delta, self.delta)
        residuals -= 0.5 * inner
        return np.multiply(residuals, inner, out=residuals)

    def _influence(self, residuals: Array) -> Array:
        return self.delta / np.maximum(np.abs(residuals), self.delta)


class LocationScaleLoss(LocationLoss):
    """A negative log density with ``location`` and ``scale`` (n_symbols, n_columns); if `tied`, one row of scales."""

    likelihood_kind = "density"
    regressed = "location", "identity"
    tied: bool

    @abstractmethod
    def _split(self, residuals: Array, scale: Array) -> Split: ...

    @abstractmethod
    def _noise(self, shape: tuple[int, ...], rng: np.random.Generator) -> Array: ...

    def _scale(self, params: Draws) -> Array:
        return self._per_window(params["scale"], not self.tied)

    def parameters(self, setting: Setting) -> dict[str, Parameter]:
        location = super().parameters(setting)
        return location | {"scale": scale_parameter(self.units_, len(setting.symbols), bool(self.tied))}

    def estimate(self, rows: Array, weights: Array, current: Draws | None) -> Draws:
        location, scatter, count = self._moments(rows, weights, current)
        return {"location": location, "scale": np.sqrt(pooled_variance(scatter, count, self.tied))}

    def calibrate(self, params: Draws, rows: Array, windows: Callable[[], Array]) -> None:
        """The density says all there is to know about the noise."""

    def loss_of(self, values: Array, location: Array, scale: Array) -> Array:
        losses = self._penalty((values - location) / scale)
        losses += np.log(scale)
        return losses

    def split_of(self, values: Array, location: Array, scale: Array) -> Split:
        return self._split(values - location, scale)

    def splitter(self, params: Draws) -> Splitter:
        location = self._per_window(params["location"]).T
        scale = self._scale(params).T

        def split(rows: Array) -> Iterator[Split]:
            for d, values in enumerate(rows[:, 0].T):
                yield self._split(values[:, None, None] - location[d], scale[d])

        return split

    def simulate(self, params: Draws, windows: Array, past: Array, rng: np.random.Generator | None) -> Array:
        location = along(self._per_window(params["location"]), windows)
        if rng is None:
            return location
        return location + along(self._scale(params), windows) * self._noise(location.shape, rng)


class StudentT(LocationScaleLoss):
    """The negative log density of independent Student-t columns, for data with outliers.

    Its parameters are ``location`` and ``scale``, each (n_symbols, n_columns).

    Parameters
    ----------
    df : float, default=4
        The degrees of freedom.
    tied : bool, default=False
        Whether the symbols share one ``scale`` (n_columns,).
    """

    def __init__(self, df: float = 4.0, tied: bool = False) -> None:
        self.df = df
        self.tied = tied

    def parameters(self, setting: Setting) -> dict[str, Parameter]:
        check_number(self.df, "df", 0)
        return super().parameters(setting)

    def _penalty(self, residuals: Array) -> Array:
        residuals *= residuals
        residuals += self.df
        np.log(residuals, out=residuals)
        residuals *= (self.df + 1) / 2
        residuals += betaln(0.5, self.df / 2) - self.df / 2 * np.log(self.df)
        return residuals

    def _influence(self, residuals: Array) -> Array:
        return (self.df + 1) / (self.df + residuals**2)

    def _noise(self, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
        return rng.standard_t(self.df, shape)

    def _split(self, residuals: Array, scale: Array) -> Split:
        return Split.of(stats.t, residuals, df=self.df, scale=scale)
