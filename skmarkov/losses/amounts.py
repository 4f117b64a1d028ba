"""Losses for positive amounts, and for proportions."""

from typing import Any

import numpy as np
from scipy import stats
from scipy.special import betaln, digamma, gammaln, polygamma

from skmarkov._typing import Array, Draws
from skmarkov.losses.base import Setting, pooled_variance, weighted_sums
from skmarkov.losses.family import DIMS, ExponentialFamilyLoss, FamilyLoss, per_column, precision_parameter
from skmarkov.losses.gaussian import HALF_LOG_2PI
from skmarkov.losses.location import location_parameter, scale_parameter
from skmarkov.parameters import Magnitude, Parameter, Units, integer_price
from skmarkov.parameters.bounded import Interval

_TINY = np.finfo(float).tiny
_LEAST_SPREAD = 1e-12  # of tied values, in an estimate
_NEWTON_STEPS = 6


class Amount(FamilyLoss):
    """A density of positive numbers."""

    likelihood_kind = "density"
    needs = "positive numbers"
    remedy = 'For exact zeros wrap it in losses.ZeroInflated; for negative numbers use loss="gaussian".'

    def supports(self, values: Array) -> Array:
        return values > 0

    def draw(self, rng: np.random.Generator, **params: Array) -> Array:
        return np.maximum(super().draw(rng, **params), _TINY)  # a law piled up at 0 underflows


class Gamma(Amount, ExponentialFamilyLoss):
    """Independent gamma columns, with ``mean`` and ``shape`` (n_symbols, n_columns): step lengths, waits, rainfall.

    The standard deviation is ``mean / sqrt(shape)``. A shape of 1 is the exponential law.
    """

    names_ = "mean", "shape"
    regressed = "mean", "log"

    def parameters(self, setting: Setting) -> dict[str, Parameter]:
        octaves = np.round(np.log2(_medians(setting.values)))
        return {
            "mean": Magnitude(per_column(setting), 2**octaves, dims=DIMS, price=integer_price(octaves)),
            "shape": precision_parameter(Units.of(np.log(setting.values)), len(setting.symbols), 2.0),
        }

    def law(self, mean: Array, shape: Array) -> tuple[Any, dict[str, Array]]:
        return stats.gamma, {"a": shape, "scale": mean / shape}

    def _statistics(self, values: Array) -> list[Array]:
        return [values, np.log(values)]

    def _coefficients(self, mean: Array, shape: Array) -> list[Array]:
        rate = shape / mean
        return [rate, 1 - shape, gammaln(shape) - shape * np.log(rate)]

    def estimate(self, rows: Array, weights: Array, current: Draws | None) -> Draws:
        mean, mean_log = self._means(rows, weights)
        mean = np.maximum(mean, _TINY)
        gap = np.maximum(np.log(mean) - mean_log, _LEAST_SPREAD)
        return {"mean": mean, "shape": (3 - gap + np.sqrt((gap - 3) ** 2 + 24 * gap)) / (12 * gap)}  # within 1.5%


class LogNormal(Amount):
    """Independent columns whose logarithms are normal, with ``location`` and ``scale`` (n_symbols, n_columns).

    Both are of the logarithm, so the median is ``exp(location)``.
    """

    names_ = "location", "scale"

    def parameters(self, setting: Setting) -> dict[str, Parameter]:
        units = Units.of(np.log(setting.values))
        n_symbols = len(setting.symbols)
        return {"location": location_parameter(units, n_symbols), "scale": scale_parameter(units, n_symbols, False)}

    def law(self, location: Array, scale: Array) -> tuple[Any, dict[str, Array]]:
        return stats.lognorm, {"s": scale, "scale": np.exp(location)}

    def loss_of(self, values: Array, location: Array, scale: Array) -> Array:
        logs = np.log(values)
        return 0.5 * ((logs - location) / scale) ** 2 + (np.log(scale) + HALF_LOG_2PI) + logs

    def estimate(self, rows: Array, weights: Array, current: Draws | None) -> Draws:
        logs = np.log(rows[:, 0])
        count, total = weighted_sums(weights, logs)
        location = total / np.maximum(count, 1e-9)
        scatter = np.maximum(weighted_sums(weights, logs**2)[1] - location * total, 0)
        return {"location": location, "scale": np.sqrt(pooled_variance(scatter, count, False))}


class Beta(ExponentialFamilyLoss):
    """Independent proportions, with ``mean`` and ``concentration`` (n_symbols, n_columns).

    The variance is ``mean * (1 - mean) / (1 + concentration)``. The usual shapes are the concentration times the mean
    and times its complement.
    """

    likelihood_kind = "density"
    names_ = "mean", "concentration"
    needs = "proportions strictly between 0 and 1"
    remedy = "Divide percentages by 100. For exact zeros wrap it in losses.ZeroInflated; move exact ones just inside."

    def parameters(self, setting: Setting) -> dict[str, Parameter]:
        return {
            "mean": Interval(per_column(setting), 0.0, 1.0, DIMS),
            "concentration": precision_parameter(Units.of(setting.values), len(setting.symbols), 10.0),
        }

    def supports(self, values: Array) -> Array:
        return (values > 0) & (values < 1)

    def law(self, mean: Array, concentration: Array) -> tuple[Any, dict[str, Array]]:
        return stats.beta, {"a": concentration * mean, "b": concentration * (1 - mean)}

    def draw(self, rng: np.random.Generator, **params: Array) -> Array:
        return np.clip(super().draw(rng, **params), _TINY, np.nextafter(1, 0))

    def _statistics(self, values: Array) -> list[Array]:
        return [np.log(values), np.log1p(-values)]

    def _coefficients(self, mean: Array, concentration: Array) -> list[Array]:
        a, b = self.law(mean, concentration)[1].values()
        return [1 - a, 1 - b, betaln(a, b)]

    def estimate(self, rows: Array, weights: Array, current: Draws | None) -> Draws:
        """Start from the geometric means of the value and of its complement, and go on by Newton's method."""
        logs = np.array(self._means(rows, weights))
        gap = 1 - np.exp(logs).sum(0)
        shapes = 0.5 + np.exp(logs) / (2 * np.maximum(gap, _LEAST_SPREAD))
        for _ in range(_NEWTON_STEPS):
            own = polygamma(1, shapes)
            shared = polygamma(1, shapes.sum(0))
            steps = (logs - digamma(shapes) + digamma(shapes.sum(0))) / own
            steps += steps.sum(0) / own / np.maximum(1 / shared - (1 / own).sum(0), _LEAST_SPREAD)
            shapes = np.clip(shapes + steps * (gap > np.sqrt(_LEAST_SPREAD)), shapes / 4, shapes * 4)
        return {"mean": shapes[0] / shapes.sum(0), "concentration": shapes.sum(0)}


def _medians(values: Array) -> Array:
    """Return the median of each column; 1 for one with no value."""
    return np.ma.median(np.ma.masked_invalid(values), axis=0).filled(1)
