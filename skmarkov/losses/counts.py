"""Losses for counts."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import stats
from scipy.special import betaln, gammaln

from skmarkov._typing import Array, Draws
from skmarkov.forecast import Split, Splitter
from skmarkov.losses.base import Evaluator, Loss, Setting, along, check_support, weighted_sums
from skmarkov.losses.family import DIMS, ExponentialFamilyLoss, FamilyLoss, per_column, weighted_means
from skmarkov.parameters import Magnitude, Parameter, RootSimplex, integer_price
from skmarkov.parameters.bounded import Interval

MAX_TOTAL = 1e14
_MAX_RATE = 1e18  # NumPy's limit
_PSEUDO_ROWS = 0.1  # keep an estimate away from 0
_TOTALS_KEPT = 1000
_ENDLESS = 1e200  # a loss that stands for infinity where a count of 0 must cancel it


class Counting:
    """What the losses for counts ask of their data."""

    likelihood_kind: str | None = "mass"
    needs = "counts (0, 1, 2, ...)"
    remedy = 'Use loss="gaussian" or "gamma" for measurements.'
    coords_: dict[str, Any]

    def supports(self, values: Array) -> Array:
        return (values >= 0) & (values % 1 == 0)

    def check(self, values: Array) -> None:
        check_support(self, values, self.supports, self.coords_["column"])
        if (total := np.nansum(values)) > MAX_TOTAL:
            raise ValueError(
                f"The counts add up to {total:.3g}, past the limit of {MAX_TOTAL:g} at which rounding swamps the "
                f'{type(self).__name__} loss. Use loss="gaussian", or set wild values to NaN.'
            )


def _mean_parameter(setting: Setting) -> Magnitude:
    mean = (np.nansum(abs(setting.values), axis=0) + 0.5) / ((~np.isnan(setting.values)).sum(0) + 1)
    octaves = np.round(np.log2(mean))
    return Magnitude(per_column(setting), 2**octaves, dims=DIMS, price=integer_price(octaves))


def _mean_count(rows: Array, weights: Array) -> Array:
    count, total = weighted_sums(weights, rows[:, 0])
    return (total + _PSEUDO_ROWS) / (count + _PSEUDO_ROWS)


class Poisson(Counting, ExponentialFamilyLoss):
    """The negative log probability of independent Poisson counts, with parameter ``rate`` (n_symbols, n_columns)."""

    names_ = ("rate",)
    regressed = "rate", "log"

    def parameters(self, setting: Setting) -> dict[str, Parameter]:
        return {"rate": _mean_parameter(setting)}

    def law(self, rate: Array) -> tuple[Any, dict[str, Array]]:
        return stats.poisson, {"mu": np.minimum(rate, _MAX_RATE)}

    def _statistics(self, values: Array) -> list[Array]:
        return [values, gammaln(values + 1)]

    def _coefficients(self, rate: Array) -> list[Array]:
        return [-np.log(rate), np.ones(1), rate]

    def estimate(self, rows: Array, weights: Array, current: Draws | None) -> Draws:
        return {"rate": _mean_count(rows, weights)}


class NegativeBinomial(Counting, FamilyLoss):
    """Independent counts that vary more than Poisson ones: the variance is ``mean + dispersion * mean ** 2``.

    ``mean`` and ``dispersion`` are (n_symbols, n_columns). The latter is statsmodels' ``alpha``, and the reciprocal
    of R's ``size``.
    """

    names_ = "mean", "dispersion"
    regressed = "mean", "log"

    def parameters(self, setting: Setting) -> dict[str, Parameter]:
        return {"mean": _mean_parameter(setting), "dispersion": Magnitude(per_column(setting), 0.25, dims=DIMS)}

    def law(self, mean: Array, dispersion: Array) -> tuple[Any, dict[str, Array]]:
        return stats.nbinom, {"n": 1 / dispersion, "p": 1 / (1 + dispersion * mean)}

    def loss_of(self, values: Array, mean: Array, dispersion: Array) -> Array:
        size = 1 / dispersion
        ways = -betaln(size, values + 1) - np.log(size + values)  # unlike gammaln, it keeps its digits near Poisson
        return size * np.log1p(mean / size) + values * np.log1p(size / mean) - ways

    def draw(self, rng: np.random.Generator, mean: Array, dispersion: Array) -> Array:  # type: ignore[override]
        return rng.poisson(np.minimum(rng.gamma(1 / dispersion, dispersion * mean), _MAX_RATE))

    def estimate(self, rows: Array, weights: Array, current: Draws | None) -> Draws:
        mean = _mean_count(rows, weights)
        variance = weighted_means(weights, rows[:, 0] ** 2) - weighted_means(weights, rows[:, 0]) ** 2
        return {"mean": mean, "dispersion": np.maximum(variance / mean - 1, 0.05) / mean}


class Bernoulli(FamilyLoss):
    """Independent columns of 0 and 1, or False and True, with ``probability`` (n_symbols, n_columns) of the latter."""

    likelihood_kind = "mass"
    names_ = ("probability",)
    regressed = "probability", "logit"
    needs = "0 and 1, or False and True"
    remedy = 'Recode it, or use loss="categorical".'

    def parameters(self, setting: Setting) -> dict[str, Parameter]:
        return {"probability": Interval(per_column(setting), 0.0, 1.0, DIMS)}

    def supports(self, values: Array) -> Array:
        return (values == 0) | (values == 1)

    def law(self, probability: Array) -> tuple[Any, dict[str, Array]]:
        return stats.bernoulli, {"p": probability}

    def loss_of(self, values: Array, probability: Array) -> Array:
        with np.errstate(divide="ignore"):
            return -np.log(values * probability + (1 - values) * (1 - probability))

    def estimate(self, rows: Array, weights: Array, current: Draws | None) -> Draws:
        count, total = weighted_sums(weights, rows[:, 0])
        return {"probability": (total + 0.5) / (count + 1)}


class Multinomial(Counting, Loss):
    """Counts of one outcome in each column, given their total, with ``probability`` (n_symbols, n_columns).

    A row with missing columns is judged by how it divides the total of the others. Simulations and forecasts resample
    the totals of the training data.
    """

    likelihood_kind = "a probability given the row's total"

    def parameters(self, setting: Setting) -> dict[str, Parameter]:
        if len(setting.names) < 2:
            raise ValueError(
                "Multinomial needs a column of counts for each outcome, but got one column. For one column of labels, "
                'use loss="categorical".'
            )
        totals = np.nansum(setting.values, axis=1)
        is_whole = ~np.isnan(setting.values).any(1)
        levels = (np.arange(_TOTALS_KEPT) + 0.5) / _TOTALS_KEPT
        self.totals_ = np.quantile(totals[is_whole] if is_whole.any() else totals, levels, method="inverted_cdf")
        return {"probability": RootSimplex(np.ones(per_column(setting), bool), dims=DIMS)}

    def evaluator(self, params: Draws) -> Evaluator:
        probability = self._per_window(params["probability"]).T
        flat = probability.reshape(len(probability), -1)
        with np.errstate(divide="ignore"):
            costs = np.minimum(-np.log(flat), _ENDLESS)

        def evaluate(rows: Array) -> Array:
            is_seen = ~np.isnan(rows[:, 0])
            counts = np.where(is_seen, rows[:, 0], 0)
            totals = counts.sum(1, keepdims=True)
            losses = counts @ costs + gammaln(counts + 1).sum(1, keepdims=True) - gammaln(totals + 1)
            partial = np.flatnonzero(~is_seen.all(1))
            losses[partial] += totals[partial] * np.log(is_seen[partial] @ flat + 1e-300)
            losses[losses >= _ENDLESS] = np.inf
            return losses.reshape(len(rows), *probability.shape[1:])

        return evaluate

    def estimate(self, rows: Array, weights: Array, current: Draws | None) -> Draws:
        counts = _mean_count(rows, weights)
        return {"probability": counts / counts.sum(-1, keepdims=True)}

    def splitter(self, params: Draws) -> Splitter:
        """Each column takes a binomial share of what the columns before it left."""
        probability = self._per_window(params["probability"]).T

        def split(rows: Array) -> Iterator[Split]:
            values = rows[:, 0].T[..., None, None]
            chances = probability[:, None] * ~np.isnan(values)
            shares = chances / np.maximum(np.cumsum(chances[::-1], axis=0)[::-1], 1e-300)
            left = np.nancumsum(values[::-1], axis=0)[::-1]
            for column, n, p in zip(values, left, shares, strict=True):
                yield Split.of(stats.binom, column, n=n, p=p)

        return split

    def simulate(self, params: Draws, windows: Array, past: Array, rng: np.random.Generator | None) -> Array:
        probability = along(self._per_window(params["probability"]), windows)
        if rng is None:
            return self.totals_.mean() * probability
        return rng.multinomial(rng.choice(self.totals_, windows.shape).astype(np.int64), probability)
