"""Birth-death chains: steps of +1 with probability `birth`, else -1, and a forced step away from each end."""

import math
from collections.abc import Callable
from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import kl_div
from sklearn.utils import check_scalar

from skmarkov._checks import check_numbers
from skmarkov._compiled import strict
from skmarkov._typing import Array
from skmarkov.chains._validation import check_counts, require
from skmarkov.chains.base import Chain, Drift

_STATIONARY = -1  # stands for the stationary start in compiled code
_MAX_UNSETTLED_STEPS = 10**8
_TAIL = 50  # nats, past which the stationary law adds nothing to a sum


def birth_death_transition(birth: ArrayLike, n_states: int) -> Array:
    """Return the transition matrix of the birth-death chain on 0 to ``n_states - 1``, with reflecting ends.

    Parameters
    ----------
    birth : array-like of shape (...)
        The probability of a step up from an interior state.
    n_states : int
        At least 2.

    Returns
    -------
    ndarray of shape (..., n_states, n_states)
        Pass it to :class:`FiniteChain` for divergences. The chain has period 2.

    Examples
    --------
    >>> birth_death_transition(0.3, 3)
    array([[0. , 1. , 0. ],
           [0.7, 0. , 0.3],
           [0. , 1. , 0. ]])
    """
    check_scalar(n_states, "n_states", Integral, min_val=2)
    birth = np.asarray(birth, dtype=np.float64)
    require((birth >= 0) & (birth <= 1), birth, "birth must lie in [0, 1]")
    check_numbers(birth.size * int(n_states) ** 2, "Lower `n_states`, or pass fewer values of `birth`.")
    interior = np.arange(1, n_states - 1)
    transition = np.zeros((*birth.shape, n_states, n_states))
    transition[..., interior, interior + 1] = birth[..., None]
    transition[..., interior, interior - 1] = 1 - birth[..., None]
    transition[..., 0, 1] = transition[..., -1, -2] = 1
    return transition


class RecurrentBirthDeathChain(Chain):
    """Birth-death chains on 0, 1, 2, ... that reflect at 0 and drift towards it.

    In the methods, ``start`` is ``"stationary"`` or states of shape (...). No state is cut off. A comparison takes
    time in proportion to ``n_steps``, but no more than the chain needs to forget its start.

    Parameters
    ----------
    birth : array-like of shape (...)
        The probability of a step up from a state above 0, in (0, 1/2).

    Examples
    --------
    >>> queue = RecurrentBirthDeathChain(0.25)
    >>> queue.stationary([0, 1, 2]).round(3)
    array([0.333, 0.444, 0.148])
    """

    def __init__(self, birth: ArrayLike) -> None:
        self.birth = np.asarray(birth, dtype=np.float64)
        require((self.birth > 0) & (self.birth < 0.5), self.birth, "birth must lie strictly between 0 and 1/2")

    def stationary(self, states: ArrayLike) -> Array:
        """Return the stationary probability of each state.

        Parameters
        ----------
        states : int or array-like of int
            Non-negative states.

        Returns
        -------
        ndarray of shape ``(..., *states.shape)``
            Geometric from state 1 on, with ratio ``birth / (1 - birth)``.
        """
        states = check_counts(states, "states")
        birth = self.birth.reshape(self.birth.shape + (1,) * states.ndim)
        tail = (birth / (1 - birth)) ** np.maximum(states - 1, 0) / (1 - birth)
        return _share_at_zero(birth) * np.where(states == 0, 1, tail)

    def geometric_rate(self) -> Array:
        """Return the factor a step by which the start is forgotten, all but its parity.

        Returns
        -------
        ndarray of shape (...)
            ``2 * sqrt(birth * (1 - birth))``.
        """
        return 2 * np.sqrt(self.birth * (1 - self.birth))

    def drift(self) -> Drift:
        """Return the drift condition of ``V(x) = ((1 - birth) / birth) ** (x / 2)``, which holds with equality.

        Returns
        -------
        Drift
            Its decay is ``1 - geometric_rate()``, and its petite set is the state 0.
        """
        base, rate = np.sqrt((1 - self.birth) / self.birth), self.geometric_rate()
        return Drift(lambda state: base ** np.asarray(state), 1 - rate, base - rate, np.ones_like(rate))

    def alpha_mixing(self, lags: ArrayLike, *, start: Any = "stationary") -> Array:
        """Return upper bounds on the α-mixing coefficients.

        The period is 2, so for the stationary chain they are exactly 1/4. A given start fixes the parity. Two copies
        that move alike have then met by the time that the higher one reaches 0, which the drift condition bounds.

        Parameters
        ----------
        lags : int or array-like of int
            Non-negative lags.
        start : "stationary" or array-like of int of shape (...), default="stationary"
            Where the chain begins.

        Returns
        -------
        ndarray of shape ``(..., *lags.shape)``
            From a given start they fall by ``geometric_rate()`` a lag.
        """
        lags = check_counts(lags, "lags")
        state = self._start(start)
        drift = self.drift()
        log_start = np.inf if state is None else -state * _log_odds(self.birth) / 2
        log_mean = np.maximum(log_start, np.log(drift.offset / drift.decay))  # of V, at any time
        log_bound = np.multiply.outer(np.log(self.geometric_rate()), lags) + np.expand_dims(
            log_mean, tuple(range(-lags.ndim, 0))
        )
        return np.exp(np.minimum(log_bound, np.log(0.25)))

    def _absolute_moments(self, other: Self, power: float, n_steps: int, start: Array | None) -> tuple[Array, Array]:
        up, down = self._log_ratios(other)
        interior = (self.birth * np.abs(up) ** power + (1 - self.birth) * np.abs(down) ** power)[..., None]
        if start is not None:
            at_zero = np.vectorize(_at_zero, signature="(),(),()->(n)")(self.birth, start, n_steps)
            return interior * (1 - at_zero), np.zeros(())
        n_states = 2 + int((_TAIL + 10 * power) / -_log_odds(self.birth).max())
        check_numbers(n_states * up.size, "Use a birth further below 1/2, or fewer chains.")
        states = np.arange(n_states)
        at_zero = np.log(_share_at_zero(self.birth) / _share_at_zero(other.birth))[..., None]
        log_ratios = at_zero + np.where(states > 0, (states - 1) * (up - down)[..., None] - down[..., None], 0)
        first = np.vecdot(self.stationary(states), np.abs(log_ratios) ** power)
        return interior * (1 - _share_at_zero(self.birth))[..., None], first

    def _read_start(self, start: Any) -> Array:
        return check_counts(start, "start")

    def _log_ratios(self, other: Self) -> tuple[Array, Array]:
        return np.log(self.birth) - np.log(other.birth), np.log1p(-self.birth) - np.log1p(-other.birth)

    def _interior_kl(self, other: Self) -> Array:
        return kl_div(self.birth, other.birth) + kl_div(1 - self.birth, 1 - other.birth)

    def _kl_rate(self, other: Self, start: Array | None) -> Array:
        return self._interior_kl(other) / (2 * (1 - self.birth))

    def _kl(self, other: Self, n_steps: int, start: Array | None) -> Array:
        if start is None:
            up, down = self._log_ratios(other)
            level = np.log1p(-2 * self.birth) - np.log1p(-2 * other.birth) - down
            first = level + (up - down) / (2 - 4 * self.birth) - up * (1 - _share_at_zero(self.birth))
            return first + n_steps * self._kl_rate(other, start)
        return (n_steps - _zero_visit_moments(self.birth, start, n_steps)[0]) * self._interior_kl(other)

    def _variance(self, other: Self, baseline: Self, n_steps: int, start: Array | None) -> Array:
        # The log ratio is a constant + slope * ends - up * visits; `_given_moments` says what these count.
        up, down = baseline._log_ratios(other)
        slope = (up - down) / 2
        _, visits, both, ends = _zero_visit_moments(self.birth, start, n_steps)
        return up**2 * visits - 2 * up * slope * both + slope**2 * ends

    def _geometric_means(self, other: Self, order: float) -> tuple[Array, Array]:
        up = self.birth**order * other.birth ** (1 - order)
        highest = np.maximum(self.birth, other.birth)  # rounding must not carry the mean to 1/2
        return np.minimum(up, highest), (1 - self.birth) ** order * (1 - other.birth) ** (1 - order)

    def _log_affinity_rate(self, other: Self, order: float, start: Array | None) -> Array:
        up, down = self._geometric_means(other, order)
        return np.log(down / (1 - up)) / 2

    def _log_affinity(self, other: Self, n_steps: int, order: float, start: Array | None) -> Array:
        up, down = self._geometric_means(other, order)
        horizon = _horizon(up, start, n_steps)
        rest = (n_steps - horizon) * self._log_affinity_rate(other, order, start)
        if start is not None:
            return rest + _each(_given_log_affinities, up, down, start, horizon)
        mine, theirs = _share_at_zero(self.birth), _share_at_zero(other.birth)
        # down - up, without the cancellation that a birth near 1/2 would cause
        odds = order * _log_odds(self.birth) + (1 - order) * _log_odds(other.birth)
        total = 1 - 1 / (down * np.expm1(odds))
        log_zero = order * np.log(mine) + (1 - order) * np.log(theirs)
        return rest + log_zero + _each(_stationary_log_affinities, up, down, total, horizon)


def _share_at_zero(birth: Array) -> Array:
    return (1 - 2 * birth) / (2 * (1 - birth))


def _log_odds(birth: Array) -> Array:
    return -np.log1p((1 - 2 * birth) / birth)


def _each(kernel: Callable[..., Array], *arguments: Array) -> Array:
    """Call a kernel on its broadcast and flattened arguments, and restore the batch axes."""
    arrays = np.broadcast_arrays(*arguments)
    result = kernel(*(array.flatten() for array in arrays))
    return result.reshape(arrays[0].shape + result.shape[1:])


def _horizon(birth: Array, start: Array | None, n_steps: int) -> Array:
    """Return a number of steps, of the parity of `n_steps`, past which all that we compute grows linearly.

    By the drift condition, the start's effect after t steps is of order V(start) * geometric_rate**t.
    """
    log_size = 60 - (0 if start is None else start) * _log_odds(birth) / 2
    log_rate = np.minimum(np.log(4 * birth * (1 - birth)) / 2, -1e-17)
    settled = np.minimum(np.ceil(2 - log_size / log_rate), n_steps).astype(np.int64)
    if settled.max(initial=0) > _MAX_UNSETTLED_STEPS:
        raise ValueError(
            f"n_steps is limited to {_MAX_UNSETTLED_STEPS:,} for a chain that forgets its start so slowly."
        )
    return settled + (n_steps - settled) % 2


def _zero_visit_moments(birth: Array, start: Array | None, n_steps: int) -> Array:
    """Return E visits, Var visits, Cov(visits, ends) and Var ends, on the first axis."""
    horizon = _horizon(birth, start, n_steps)
    moments = np.moveaxis(
        _each(_all_moments, birth, np.asarray(_STATIONARY) if start is None else start, horizon), -1, 0
    )
    moments[0] += (n_steps - horizon) * _share_at_zero(birth)
    moments[1] += (n_steps - horizon) * birth / (2 * (1 - birth) ** 2)  # the central limit theorem for renewals
    return moments


@strict
def _at_zero(birth: float, start: int, n_steps: int) -> Array:
    """Return P(X_t = 0) for t < n_steps. By the ballot theorem, it differs from P(X_{t-2} = 0) by one binomial term."""
    probability = np.zeros(n_steps)
    term, log_unit = 1.0, start * math.log1p(-birth)  # the binomial term is term * unit, which may be tiny
    unit = math.exp(log_unit)
    if start < n_steps:
        probability[start] = unit
    for t in range(start + 2, n_steps, 2):
        ups = (t - start) // 2
        term *= birth * (1 - birth) * t * (t - 1) / ups / (start + ups)
        if term > 1e100:
            term, log_unit = 1.0, log_unit + math.log(term)
            unit = math.exp(log_unit)
        share = (start - (start + 1.0) * ups / ((t - 1) * (1 - birth))) / t
        probability[t] = probability[t - 2] + term * unit * share
    return probability


@strict
def _given_log_affinities(ups: Array, downs: Array, starts: Array, horizons: Array) -> Array:
    """Sum the weights of all paths, where a step weighs `up` or `down`, but 1 from state 0.

    Each step multiplies the sum by up + down, and adds the shortfall from 1 times the weight that stands at 0. At time
    t that weight is growth**(start + t) times the probability of 0 for the chain whose birth is `up`.
    """
    result = np.empty(len(ups))
    for i in range(len(ups)):
        mass, growth = min(ups[i] + downs[i], 1.0), math.sqrt(downs[i] / (1 - ups[i]))
        added, carry = 0.0, mass / growth
        for probability in _at_zero(ups[i], starts[i], horizons[i]):
            added = added * carry + (1 - mass) * probability
        result[i] = horizons[i] * math.log(mass)
        if added > 0:
            result[i] = np.logaddexp(result[i], math.log(added) + (starts[i] + horizons[i] - 1) * math.log(growth))
    return result


@strict
def _stationary_log_affinities(ups: Array, downs: Array, totals: Array, horizons: Array) -> Array:
    """Do the same for start weights that are 1 at state 0, sum to `total`, and make the steps reversible.

    By reversal, the weight that stands at 0 is then the sum over all paths from 0. Both are in units of growth**t.
    """
    result = np.empty(len(ups))
    for i in range(len(ups)):
        mass, growth = min(ups[i] + downs[i], 1.0), math.sqrt(downs[i] / (1 - ups[i]))
        total, from_zero, carry, shortfall = totals[i], 1.0, mass / growth, (1 - mass) / growth
        for probability in _at_zero(ups[i], 0, horizons[i]):
            total = total * carry + shortfall * from_zero
            from_zero = from_zero * carry + shortfall * probability
        result[i] = math.log(total) + horizons[i] * math.log(growth)
    return result


@strict
def _all_moments(births: Array, starts: Array, horizons: Array) -> Array:
    result = np.empty((len(births), 4))
    for i in range(len(births)):
        if starts[i] == _STATIONARY:
            moments = _stationary_moments(births[i], horizons[i])
        else:
            moments = _given_moments(births[i], starts[i], horizons[i])
        result[i, 0], result[i, 1], result[i, 2], result[i, 3] = moments
    return result


@strict
def _given_moments(birth: float, start: int, n_steps: int) -> tuple[float, float, float, float]:
    """Moments of `visits`, the number of t < n with X_t = 0, and of `ends`, which is X_n.

    A step has mean 2 * birth - 1, or 1 from state 0, and the chain starts afresh at each visit.
    """
    here, afresh = _at_zero(birth, start, n_steps), _at_zero(birth, 0, n_steps)
    slide, kick = 2 * birth - 1, 2 * (1 - birth)
    visits = variance = 0.0
    position = float(start)
    for t in range(n_steps):
        step = slide + kick * here[t]
        variance += 1 - step**2 - 2 * kick * here[t] * position
        position += step
        visits += here[t]
    later = later_position = spread = covariance = 0.0
    for t in range(n_steps):  # a visit with t + 1 steps to go
        later += afresh[t]
        later_position += slide + kick * afresh[t]
        spread += here[n_steps - 1 - t] * (2 * later - 1 - visits)
        covariance += here[n_steps - 1 - t] * (later_position - position)
    return visits, spread, covariance, variance


@strict
def _stationary_moments(birth: float, n_steps: int) -> tuple[float, float, float, float]:
    """The same under the stationary law, whose own log ratio takes X_0 out of `visits` and adds it to `ends`."""
    kick = 2 * (1 - birth)
    share, mean = (1 - 2 * birth) / kick, 1 / (2 - 4 * birth)
    variance = mean**2
    if n_steps == 0:  # `visits` is then minus the indicator of X_0 = 0
        return -share, share * (1 - share), 2 * share * mean, 4 * variance
    afresh = _at_zero(birth, 0, n_steps)
    spread, covariance, lagged, offset = (n_steps - 1) * share * (1 - share), 0.0, variance, -mean
    for t in range(n_steps):  # by reversal, Cov(X_0, X_t = 0) = share * offset, with offset = E[X_t | X_0 = 0] - mean
        if t > 0:
            spread += 2 * (n_steps - 1 - t) * share * (afresh[t] - share)
            covariance += 2 * share * offset
        lagged += kick * share * offset
        offset += kick * (afresh[t] - share)
    return (n_steps - 1) * share, spread, covariance, 2 * (variance + lagged)
