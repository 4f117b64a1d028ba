"""The Gaussian autoregression of any order."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg

from skmarkov._typing import Array
from skmarkov.chains._validation import require
from skmarkov.chains.autoregressive import AR1Chain, log_ratio_moment
from skmarkov.chains.base import FOREVER, Chain, Drift

_SETTLED = 1e-14
_MAX_UNSETTLED_STEPS = 100_000


class ARChain(Chain):
    """Chains ``X[t] = intercept + coef[0] * X[t - 1] + coef[1] * X[t - 2] + … + scale * noise[t]``.

    The noise is standard Gaussian. They compare with chains of any other order, and with an :class:`AR1Chain`. In
    the methods, ``start`` is ``"stationary"``, one value for all lags, or values (..., order) with the latest first. A
    comparison takes time in proportion to ``n_steps``, but no more than the chain needs to forget its start.

    Parameters
    ----------
    coef : array-like of shape (..., order)
        Stable for anything that involves the stationary law.
    intercept : array-like of shape (...), default=0
        The constant term.
    scale : array-like of shape (...), default=1
        The standard deviation of the noise.

    Examples
    --------
    >>> ARChain([0.5, 0.3]).kl_rate(AR1Chain([0.5, 0.7])).round(4)
    array([0.101 , 0.0497])
    """

    def __init__(self, coef: ArrayLike, intercept: ArrayLike = 0.0, scale: ArrayLike = 1.0) -> None:
        coef = np.atleast_1d(np.asarray(coef, dtype=np.float64))
        require(np.isfinite(coef), coef, "coef must be finite")
        noise = AR1Chain(np.zeros(coef.shape[:-1]), intercept, scale)
        self.intercept = noise.intercept
        self.scale = noise.scale
        self.coef = np.broadcast_to(coef, (*self.scale.shape, coef.shape[-1]))
        self._generality = self.order = coef.shape[-1]

    def geometric_rate(self) -> Array:
        """Return the factor a step by which the start is forgotten.

        Returns
        -------
        ndarray of shape (...)
            The largest modulus of a root of the characteristic polynomial.
        """
        return np.abs(np.linalg.eigvals(self._companion())).max(axis=-1)

    def drift(self) -> Drift:
        """Return a drift condition of 1 plus a quadratic form in the lags (..., order), for any stable chain.

        Returns
        -------
        Drift
            The form is the sum over all future steps of the expected lags' squared distance from the mean.
        """
        mean = self._mean()[..., None]
        solve = np.vectorize(linalg.solve_discrete_lyapunov, signature="(n,n),(n,n)->(n,n)")
        form = solve(self._companion().mT, np.eye(self.order))

        def function(lags: ArrayLike) -> Array:
            scores = (np.asarray(lags) - mean) / self.scale[..., None]
            return 1 + np.vecdot(scores, np.matvec(form, scores))

        gap = 1 / np.linalg.eigvalsh(form)[..., -1]
        return Drift.from_contraction(function, gap, gap + form[..., 0, 0])

    def _companion(self) -> Array:
        shifts = np.broadcast_to(np.eye(self.order)[:-1], (*self.scale.shape, self.order - 1, self.order))
        return np.concatenate([self.coef[..., None, :], shifts], axis=-2)

    def _mean(self) -> Array:
        rate = self.geometric_rate()
        require(rate < 1, rate, "A stationary law needs a stable chain, whose geometric_rate() is below 1")
        return self.intercept / (1 - self.coef.sum(axis=-1))

    def _embed(self, chain: Chain) -> Chain:
        if not isinstance(chain, ARChain | AR1Chain):
            return super()._embed(chain)
        coef = chain.coef if isinstance(chain, ARChain) else chain.coef[..., None]
        padding = [(0, 0)] * chain.scale.ndim + [(0, self.order - coef.shape[-1])]
        return ARChain(np.pad(coef, padding), chain.intercept, chain.scale)

    def _read_start(self, start: Any) -> Array:
        lags = np.atleast_1d(np.asarray(start, dtype=np.float64))
        require(np.isfinite(lags), lags, "start must be finite")
        if lags.shape[-1] not in (1, self.order):
            raise ValueError(f"start must be one value or have shape (..., {self.order}); got shape {lags.shape}.")
        return lags * np.ones(self.order)

    def _draws(self, origin: Array, start: Array | None) -> list[Array]:
        """Return, for each draw, its noise as a linear form (..., order + 2) in the new value, the lags and 1.

        Values are measured from `origin`, so that data far from 0 do not cancel. The last form serves for ever. Those
        before it make a stationary start: the recursion of Levinson and Durbin, run backwards, drops a lag at a time.
        """
        coef, scale = self.coef, self.scale
        draws = [_noise_form(coef, self.intercept - (1 - coef.sum(axis=-1)) * origin, scale)]
        if start is None:
            mean = self._mean() - origin
            for n_lags in reversed(range(self.order)):
                last = coef[..., n_lags, None]
                kept = (coef[..., :n_lags] + last * coef[..., :n_lags][..., ::-1]) / (1 - last**2)
                coef = np.concatenate([kept, 0 * coef[..., n_lags:]], axis=-1)
                scale = scale / np.sqrt(1 - last[..., 0] ** 2)
                draws.insert(0, _noise_form(coef, mean * (1 - coef.sum(axis=-1)), scale))
        return draws

    def _path(self, others: list[Self], start: Array | None) -> tuple[list[tuple[Array, ...]], Array]:
        """Return this chain's and the others' forms for each draw, and the first lags with 1 (..., order + 1)."""
        origin = self._mean() if start is None else start[..., 0]
        lags = np.zeros(self.order) if start is None else start - origin[..., None]
        draws = list(zip(*(chain._draws(origin, start) for chain in [self, *others]), strict=True))
        return draws, np.concatenate([lags, np.ones_like(lags[..., :1])], axis=-1)

    def _total(self, join: Callable[..., Array], others: list[Self], n_steps: int, start: Array | None) -> Array:
        """Run `join` from the last draw back to the first, on quadratic forms (2, ..., order + 1, order + 1)."""
        draws, first = self._path(others, start)
        n_draws = n_steps + (start is None)
        batch = np.broadcast_shapes(*(form.shape[:-1] for form in draws[-1]))
        forms = np.zeros((2, *batch, self.order + 1, self.order + 1))
        unit = _outer(np.where(np.arange(self.order + 1) < self.order, 1 / self.scale[..., None], 1))[..., :-1, :]
        n_alike = n_draws - len(draws) + 1
        for done in range(1, n_alike + 1):
            earlier = join(forms, *draws[-1])
            change = earlier - forms
            forms = earlier
            if np.all(np.abs(change[..., :-1, :]) <= _SETTLED * (unit + np.abs(forms[..., :-1, :]))):
                constant = forms.copy()  # from here on only the constant changes, and by the same at each step
                constant[..., -1, -1] = 0
                forms[..., -1, -1] += (n_alike - done) * join(constant, *draws[-1])[..., -1, -1]
                break
            if done == _MAX_UNSETTLED_STEPS:
                raise ValueError(f"n_steps is limited to {done:,} for a chain that forgets its start so slowly.")
        for draw in reversed(draws[:-1][:n_draws]):
            forms = join(forms, *draw)
        return np.vecdot(first, np.matvec(forms, first))

    def _kl(self, other: Self, n_steps: int, start: Array | None) -> Array:
        return self._total(_join_moments, [other, self], n_steps, start)[0]

    def _kl_rate(self, other: Self, start: Array | None) -> Array:
        return self._kl(other, FOREVER, self._mean()[..., None] * np.ones(self.order)) / FOREVER

    def _variance(self, other: Self, baseline: Self, n_steps: int, start: Array | None) -> Array:
        return self._total(_join_moments, [other, baseline], n_steps, start)[1]

    def _log_affinity(self, other: Self, n_steps: int, order: float, start: Array | None) -> Array:
        return -self._total(lambda *forms: _join_costs(order, *forms), [other], n_steps, start)[0]

    def _absolute_moments(self, other: Self, power: float, n_steps: int, start: Array | None) -> tuple[Array, Array]:
        draws, first = self._path([other], start)
        second = _outer(first)  # the second moments of the lags and 1
        terms = []
        for time in range(n_steps + (start is None)):
            mine, theirs = draws[min(time, len(draws) - 1)]
            values = _from_noise(mine)
            ratio, gap = np.split(np.vecmat(theirs, values), [1], axis=-1)
            mean = np.vecdot(gap, second[..., -1])
            std = np.sqrt(np.maximum(np.vecdot(gap, np.matvec(second, gap)) - mean**2, 0))
            terms.append(np.broadcast_arrays(ratio[..., 0], mean, std))
            onward = np.delete(values, -2, axis=-2)
            second = _outer(onward[..., 0]) + onward[..., 1:] @ second @ onward[..., 1:].mT
        ratios, gaps, spreads = np.stack(terms, axis=-1)
        moments = log_ratio_moment(ratios, gaps, spreads, power)
        return (moments[..., 1:], moments[..., 0]) if start is None else (moments, np.zeros(()))

    def _n_opening_steps(self) -> int:
        return self.order


def _noise_form(coef: Array, intercept: Array, scale: Array) -> Array:
    form = np.ones((*intercept.shape, coef.shape[-1] + 2))
    form[..., 1:-1] = -coef
    form[..., -1] = -intercept
    return form / scale[..., None]


def _outer(form: Array) -> Array:
    return form[..., :, None] * form[..., None, :]


def _from_noise(form: Array) -> Array:
    """Return the matrix that takes (noise, lags, 1) to (new value, lags, 1)."""
    matrix = np.eye(form.shape[-1]) + 0 * form[..., None]
    matrix[..., 0, :] = -form / form[..., :1]
    matrix[..., 0, 0] = 1 / form[..., 0]
    return matrix


def _with_oldest_lag(forms: Array) -> Array:
    """Write quadratic forms in the next lags and 1 as forms in (new value, lags, 1)."""
    return np.insert(np.insert(forms, -1, 0, axis=-1), -1, 0, axis=-2)


def _join_moments(later: Array, truth: Array, other: Array, baseline: Array) -> Array:
    """Put a draw before a stretch whose log ratio has the conditional mean and variance `later`."""
    forms = _with_oldest_lag(later)
    forms[0] += (_outer(other) - _outer(baseline)) / 2
    forms[0, ..., -1, -1] += np.log(baseline[..., 0] / other[..., 0])
    values = _from_noise(truth)
    forms = values.mT @ forms @ values
    curve, slope = forms[..., 0, 0], forms[0, ..., 0, 1:]  # in the noise
    earlier = forms[..., 1:, 1:].copy()
    earlier[..., -1, -1] += curve
    earlier[1] += 4 * _outer(slope)
    earlier[1, ..., -1, -1] += 2 * curve[0] ** 2
    return earlier


def _join_costs(order: float, later: Array, mine: Array, theirs: Array) -> Array:
    """Put a draw before a stretch whose integral of p**order * q**(1 - order) is exp(-later)."""
    forms = _with_oldest_lag(later) + (order * _outer(mine) + (1 - order) * _outer(theirs)) / 2
    curve = forms[..., 0, 0]
    earlier = forms[..., 1:, 1:] - _outer(forms[..., 0, 1:]) / curve[..., None, None]
    earlier[..., -1, -1] += np.log(2 * curve) / 2 - order * np.log(mine[..., 0]) - (1 - order) * np.log(theirs[..., 0])
    return earlier
