"""Parameters on an interval, with Beta priors."""

from copy import copy
from typing import Any

import numpy as np
from scipy import special

from skmarkov._typing import Array
from skmarkov.parameters.base import Parameter
from skmarkov.parameters.entrywise import Entrywise

_EDGE = 36.0  # beyond this logit, a value would round to the end of its interval


class Interval(Entrywise):
    """Entries between `low` and `high`, charted by logit, with scaled Beta priors that are flat by default.

    Parameters
    ----------
    shape : tuple of int
    low, high : float
    dims
        See :class:`Parameter`.

    Attributes
    ----------
    a, b : ndarray of shape `shape`
        The prior's shape parameters.
    """

    def __init__(self, shape: tuple[int, ...], low: float, high: float, dims: tuple[str, ...] = ()) -> None:
        super().__init__(shape, dims)
        self.domain = self.low, self.high = low, high
        self.a, self.b = np.ones(shape), np.ones(shape)

    def with_prior(self, prior: Any) -> Parameter:
        parameter = super().with_prior(prior)
        is_beta = getattr(getattr(prior, "dist", None), "name", None) in ("beta", "uniform")
        if not (is_beta and all(np.all(end == own) for end, own in zip(prior.support(), self.domain, strict=True))):
            return parameter
        mean, variance = (prior.mean() - self.low) / (self.high - self.low), prior.var() / (self.high - self.low) ** 2
        total = mean * (1 - mean) / variance - 1
        changed = copy(self)
        changed.a, changed.b = self.shaped(mean * total), self.shaped((1 - mean) * total)
        return changed

    def _value(self, u: Array) -> Array:
        return self.low + (self.high - self.low) * special.expit(np.clip(u, -700 if self.low == 0 else -_EDGE, _EDGE))

    def _coordinate(self, values: Array) -> Array:
        return special.logit(np.clip((values - self.low) / (self.high - self.low), 1e-12, 1 - 1e-12))

    def _log_density(self, u: Array) -> Array:
        return self.a * special.log_expit(u) + self.b * special.log_expit(-u) - special.betaln(self.a, self.b)

    def _draw(self, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
        return self._coordinate(self.low + (self.high - self.low) * rng.beta(self.a, self.b, shape))


class StationaryCoefficients(Parameter):
    """The coefficients of a stationary autoregression, charted by its partial autocorrelations, which bear the prior.

    Parameters
    ----------
    partials : Parameter of shape (order,)
        The partial autocorrelations, inside (-1, 1).
    """

    def __init__(self, partials: Parameter) -> None:
        super().__init__(partials.shape, partials.dims)
        self.partials = partials

    @property
    def size(self) -> int:
        return self.partials.size

    def constrain(self, points: Array) -> Array:
        coef = self.partials.constrain(points)
        for k in range(1, self.size):  # Durbin and Levinson's recursion
            coef[:, :k] -= coef[:, k, None] * coef[:, k - 1 :: -1]
        return coef

    def unconstrain(self, values: Array) -> Array:
        partials, explodes = step_down(values)
        pull, lags = 1e-3, np.arange(1, self.size + 1)
        while (rows := np.flatnonzero(explodes)).size:  # pull all roots in alike; finding them would cost order ** 3
            partials[rows], explodes[rows] = step_down(values[rows] * (1 + pull) ** -lags)
            pull *= 1.5
        return self.partials.unconstrain(partials)

    def log_density(self, points: Array) -> Array:
        return self.partials.log_density(points)

    def draw(self, n_draws: int, rng: np.random.Generator) -> Array:
        return self.partials.draw(n_draws, rng)

    def with_prior(self, prior: Any) -> Parameter:
        return StationaryCoefficients(self.partials.with_prior(prior))


def step_down(coef: Array, predictors: Array | None = None) -> tuple[Array, Array]:
    """Run Durbin and Levinson's recursion backwards from the coefficients (m, order) of autoregressions.

    Returns the partial autocorrelations, and whether each autoregression is beyond stationarity by more than rounding.
    Row k of `predictors` (m, order, order) is filled with the best predictor from k values, oldest first.
    """
    partials, explodes = coef.copy(), np.zeros(len(coef), bool)
    for k in range(coef.shape[1] - 1, -1, -1):
        explodes |= abs(partials[:, k]) > 1 + 1e-6
        partials[explodes] = 0
        partials[:, k] = np.clip(partials[:, k], -1 + 1e-15, 1 - 1e-15)
        rest, last = partials[:, :k], partials[:, k, None]
        rest[:] = (rest + last * rest[:, ::-1]) / (1 - last**2)
        if predictors is not None:
            predictors[:, k, :k] = rest[:, ::-1]
    return partials, explodes


def companion(slopes: Array) -> Array:
    """Return the matrices that move a context on by one step, from slopes (m, D, order * D) on it, oldest first."""
    m, side, size = slopes.shape
    matrices = np.tile(np.eye(size, k=side), (m, 1, 1))
    matrices[:, size - side :] = slopes
    return matrices
