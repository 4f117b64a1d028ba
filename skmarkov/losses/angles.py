"""The loss for angles."""

from typing import Any

import numpy as np
from scipy import stats
from scipy.special import i0e, i1e

from skmarkov._checks import check_number
from skmarkov._typing import Array, Draws
from skmarkov.forecast import Forecast, Split
from skmarkov.losses.base import Future, Setting
from skmarkov.losses.family import DIMS, ExponentialFamilyLoss, per_column, precision_parameter
from skmarkov.parameters import Circular, Parameter, Units

_ROUNDING = 1.001  # an angle typed to a few digits may pass the end of its range by this factor
_LONGEST = 1 - 1e-12  # the length of a mean of unit vectors, in an estimate


class VonMises(ExponentialFamilyLoss):
    """Independent angles, with ``direction`` and ``concentration`` (n_symbols, n_columns).

    Means and intervals, of the direction and of forecasts, are taken around the circle. Angles come back between minus
    and plus half a period, or between 0 and the period if the training data pass half of it.

    Parameters
    ----------
    period : float, default=2π
        A whole turn in the units of the data: 360 for degrees, 24 for the hour of the day.
    """

    likelihood_kind = "density"
    names_ = "direction", "concentration"
    needs = "angles within one period of 0"
    remedy = "For degrees use losses.VonMises(period=360); wrap an angle that counts its turns with %."

    def __init__(self, period: float = 2 * np.pi) -> None:
        self.period = period

    @property
    def _radian(self) -> float:
        """One radian in the units of the data."""
        return self.period / (2 * np.pi)

    def supports(self, values: Array) -> Array:
        check_number(self.period, "period", 0)
        return abs(values) <= _ROUNDING * self.period

    def parameters(self, setting: Setting) -> dict[str, Parameter]:
        self.centre_ = self.period / 2 if np.any(setting.values > _ROUNDING * self.period / 2) else 0.0
        uniform = stats.vonmises(0, self.centre_, self._radian)
        units = Units.of(setting.values / self._radian)
        return {
            "direction": Circular(per_column(setting), uniform, DIMS),
            "concentration": precision_parameter(units, len(setting.symbols), 1.0),
        }

    def _around(self, centre: Array | float, angles: Array) -> Array:
        """Return each angle at the turn that is nearest to `centre`."""
        return angles - self.period * np.round((angles - centre) / self.period)

    def law(self, direction: Array, concentration: Array) -> tuple[Any, dict[str, Array]]:
        return stats.vonmises, {"kappa": concentration, "loc": direction, "scale": np.asarray(self._radian)}

    def _statistics(self, values: Array) -> list[Array]:
        return [np.cos(values / self._radian), np.sin(values / self._radian)]

    def _coefficients(self, direction: Array, concentration: Array) -> list[Array]:
        cosine, sine = self._statistics(direction)
        return [
            -concentration * cosine,
            -concentration * sine,
            concentration + np.log(self.period * i0e(concentration)),
        ]

    def estimate(self, rows: Array, weights: Array, current: Draws | None) -> Draws:
        cosine, sine = self._means(rows, weights)
        length = np.clip(np.hypot(cosine, sine), 1e-3, _LONGEST)
        concentration = length * (2 - length**2) / (1 - length**2)  # within 7%
        return {"direction": self._radian * np.arctan2(sine, cosine), "concentration": concentration}

    def split_of(self, values: Array, **params: Array) -> Split:
        """Measure from the start of the range, which is the same for every law that a forecast mixes."""
        family, arguments = self.law(**params)
        start = family.cdf(self.centre_ - self.period / 2, **arguments)
        below = np.clip(family.cdf(self._around(self.centre_, values), **arguments) - start, 1e-16, 1 - 1e-16)
        return Split(np.log(below), np.log1p(-below), -self.loss_of(values, **params), False)

    def draw(self, rng: np.random.Generator, direction: Array, concentration: Array) -> Array:  # type: ignore[override]
        return self._around(self.centre_, direction + self._radian * rng.vonmises(0, concentration))

    def forecast(self, future: Future, past: Array, rng: np.random.Generator) -> Forecast:
        direction, concentration = self._own(future.draws).values()
        vectors = i1e(concentration) / i0e(concentration) * np.exp(1j * direction / self._radian)
        resultant = np.einsum("hwm,mwd->hd", future.laws * future.weights, vectors)
        mean = self._around(self.centre_, self._radian * np.angle(resultant))
        return Forecast(self._around(mean, super().forecast(future, past, rng).paths), mean)
