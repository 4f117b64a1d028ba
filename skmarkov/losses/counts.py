"""The loss for counts."""

import numpy as np
from scipy import stats
from scipy.special import gammaln

from skmarkov._typing import Array, Draws
from skmarkov.forecast import Split, Splitter
from skmarkov.losses.base import Evaluator, Loss, Setting, along, weighted_sums
from skmarkov.parameters import Magnitude, Parameter, integer_price

MAX_TOTAL = 1e14


class Poisson(Loss):
    """The negative log probability of independent Poisson counts, with parameter ``rate`` (n_symbols, n_columns)."""

    likelihood_kind = "mass"

    def check(self, values: Array) -> None:
        is_wrong = (values < 0) | (values % 1 > 0)
        if is_wrong.any():
            column = self.coords_["column"][is_wrong.any(0).argmax()]
            raise ValueError(
                f"The Poisson loss needs counts (0, 1, 2, ...), but column {column!r} holds {values[is_wrong][0]:g}. "
                'Use loss="gaussian" for measurements.'
            )
        if (total := np.nansum(values)) > MAX_TOTAL:
            raise ValueError(
                f"The counts add up to {total:.3g}, past the limit of {MAX_TOTAL:g} at which rounding swamps the "
                'Poisson loss. Use loss="gaussian", or set wild values to NaN.'
            )

    def parameters(self, setting: Setting) -> dict[str, Parameter]:
        mean = (np.nansum(abs(setting.values), axis=0) + 0.5) / ((~np.isnan(setting.values)).sum(0) + 1)
        octaves = np.round(np.log2(mean))
        shape, dims = (len(setting.symbols), len(mean)), ("symbol", "column")
        return {"rate": Magnitude(shape, 2**octaves, dims=dims, price=integer_price(octaves))}

    def evaluator(self, params: Draws) -> Evaluator:
        rate = self._per_window(params["rate"]).T
        coefficients = np.vstack([rate, -np.log(rate), np.ones((1, *rate.shape[1:]))]).reshape(2 * len(rate) + 1, -1)

        def evaluate(rows: Array) -> Array:
            is_seen = ~np.isnan(rows[:, 0])
            counts = np.where(is_seen, rows[:, 0], 0)
            features = np.hstack([is_seen, counts, gammaln(counts + 1).sum(1, keepdims=True)])
            return (features @ coefficients).reshape(len(rows), *rate.shape[1:])

        return evaluate

    def splitter(self, params: Draws) -> Splitter:
        rates = self._per_window(params["rate"]).T
        return lambda rows: (Split.of(stats.poisson, rows[:, :1, d, None], mu=rate) for d, rate in enumerate(rates))

    def estimate(self, rows: Array, weights: Array, current: Draws | None) -> Draws:
        count, total = weighted_sums(weights, rows[:, 0])
        return {"rate": (total + 0.1) / (count + 0.1)}

    def simulate(self, params: Draws, windows: Array, past: Array, rng: np.random.Generator | None) -> Array:
        rate = along(self._per_window(params["rate"]), windows)
        return rate if rng is None else rng.poisson(np.minimum(rate, 1e18))  # NumPy's limit
