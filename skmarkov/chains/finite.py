"""Divergences between the path laws of finite chains."""

import math
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import logsumexp

from skmarkov._checks import check_numbers
from skmarkov._compiled import strict
from skmarkov._typing import Array
from skmarkov.chains._hitting import time_to
from skmarkov.chains._mixing import alpha_mixing, beta_mixing, rho_mixing
from skmarkov.chains._powers import extend, times_powers
from skmarkov.chains._reading import read
from skmarkov.chains._spectrum import decay_rates
from skmarkov.chains._stationary import stationary, time_share, unique_law
from skmarkov.chains._structure import class_periods
from skmarkov.chains._validation import is_stationary, normalise
from skmarkov.chains._wide import to_logs
from skmarkov.chains.base import Chain, Drift

_MAX_ENTRIES = 10**8


class FiniteChain(Chain):
    """Chains on the states 0 to ``n_states - 1``, which may be periodic or reducible.

    In the methods, ``start`` is ``"stationary"``, one state, or a law of shape (..., n_states). A comparison takes
    time in proportion to ``n_states**3 * log(n_steps)``, and one call takes up to ``1e8 / n_states**2`` pairs.

    Parameters
    ----------
    transition : array-like or frame of shape (..., n_states, n_states), or (..., n_states ** order, n_states)
        Transition matrices. Labelled ones are compared by name, and chains of different orders on the longer contexts.

    Examples
    --------
    >>> sticky, fair = FiniteChain([[0.9, 0.1], [0.1, 0.9]]), FiniteChain([[0.5, 0.5], [0.5, 0.5]])
    >>> print(sticky.kl(fair, 100).round(2), sticky.renyi(fair, 100, order=0.5).round(2))
    36.81 22.31
    """

    def __init__(self, transition: Any) -> None:
        self._matrix = read(transition)
        self._matrix.require_steps("FiniteChain")
        self.transition = normalise(self._matrix.moves.dense())
        self._generality = self._matrix.moves.n_states

    def geometric_rate(self) -> Array:
        """Return the factor a step by which the start is forgotten, all but its closed class and its phase.

        Returns
        -------
        ndarray of shape (...)
            The largest modulus of an eigenvalue below 1, or 0 if there is none.
        """
        moves = self._matrix.moves
        n_lasting = class_periods(moves).sum(axis=-1, keepdims=True)
        rates = decay_rates(self._matrix, min(int(n_lasting.max()) + 1, moves.n_states))
        return np.exp(-rates.min(axis=-1, where=np.arange(rates.shape[-1]) >= n_lasting, initial=np.inf))

    def drift(self) -> Drift:
        """Return the drift condition of 1 plus the expected time to reach the most probable state.

        Returns
        -------
        Drift
            Its function takes row numbers, and its petite set is that state. The chain needs one closed class.
        """
        moves = self._matrix.moves
        states = np.arange(moves.n_states)
        is_home = states == to_logs(unique_law(moves)).argmax(axis=-1, keepdims=True)
        times = time_to(moves, is_home)
        decay = 1 / (1 + times.max(axis=-1))  # elsewhere V falls by exactly 1 a step
        offset = decay + np.vecdot(np.vecmat(is_home, self.transition), times)
        return Drift(
            lambda state: 1 + np.vecdot(np.asarray(state)[..., None] == states, times),
            decay,
            offset,
            np.ones_like(decay),
        )

    def alpha_mixing(self, lags: ArrayLike, *, start: Any = "stationary") -> Array:
        """Return the :func:`alpha_mixing` coefficients ``(..., *lags.shape)`` of these chains."""
        return alpha_mixing(self._matrix.given, lags, start=start)

    def beta_mixing(self, lags: ArrayLike, *, start: Any = "stationary") -> Array:
        """Return the :func:`beta_mixing` coefficients ``(..., *lags.shape)`` of these chains."""
        return beta_mixing(self._matrix.given, lags, start=start)

    def rho_mixing(self, lags: ArrayLike, *, start: Any = "stationary") -> Array:
        """Return the :func:`rho_mixing` coefficients ``(..., *lags.shape)`` of these chains."""
        return rho_mixing(self._matrix.given, lags, start=start)

    def _absolute_moments(self, other: Self, power: float, n_steps: int, start: Array | None) -> tuple[Array, Array]:
        first = self._first(other, start)
        by_state = self._step(other).absolute_moment(power)
        check_numbers(n_steps * np.broadcast(by_state, first.law[..., 0, :]).size, "Lower `n_steps`.")
        laws = times_powers(first.law, self.transition, np.arange(n_steps))[..., 0, :]
        possible = times_powers(first.possible, self.transition > 0, np.arange(n_steps))[..., 0, :]
        moments = np.matvec(laws, np.nan_to_num(by_state, posinf=0))
        is_infinite = np.any(possible & np.isinf(by_state)[..., None, :], axis=-1)
        return np.where(is_infinite, np.inf, moments), first.absolute_moment(power)[..., 0]

    def _embed(self, chain: Any) -> Chain:
        """Put a chain's states in this one's order, and give it this one's contexts."""
        mine, theirs = self._matrix, super()._embed(chain)._matrix  # type: ignore[attr-defined]
        if mine.n_states != theirs.n_states:
            raise ValueError(f"The chains must have the same states; they have {mine.n_states} and {theirs.n_states}.")
        pairs = math.prod(np.broadcast_shapes(mine.moves.batch, theirs.moves.batch))
        if (size := pairs * len(mine.last) ** 2) > _MAX_ENTRIES:
            raise ValueError(f"pairs * n_states**2 is {size:,}, above {_MAX_ENTRIES:,}; compare the chains in slices.")
        rows = mine.rows_in(theirs)
        if np.array_equal(rows, np.arange(len(theirs.last))):
            return chain
        law = theirs.summed(chain.transition[..., rows, :])[..., theirs.last[rows]]
        return FiniteChain(law * mine.successors())

    def _start(self, start: Any) -> Array | None:
        return None if is_stationary(start) else self._read_start(start)

    def _read_start(self, start: Any) -> Array:
        return self._matrix.law_of(start)

    def _log_start(self, start: Array | None) -> Array:
        return to_logs(unique_law(self._matrix.moves)) if start is None else _log(start)

    def _first(self, other: Self, start: Array | None) -> "_Move":
        return _compare(self._log_start(start)[..., None, :], other._log_start(start)[..., None, :])

    def _step(self, other: Self) -> "_Move":
        return _compare(_log(self.transition), _log(other.transition))

    def _kl(self, other: Self, n_steps: int, start: Array | None) -> Array:
        first, step = self._first(other, start), self._step(other)
        _, visits = extend((first.law, 0 * first.law), (step.law, np.eye(step.law.shape[-1])), n_steps, _join_visits)
        total = first.kl()[..., 0] + np.vecdot(visits[..., 0, :], step.kl())
        return np.where(_escapes(first, step, n_steps), np.inf, total)

    def _kl_rate(self, other: Self, start: Array | None) -> Array:
        first, step = self._first(other, start), self._step(other)
        share = stationary(self.transition) if start is None else time_share(self.transition, start)
        return np.where(_escapes(first, step, share.shape[-1]), np.inf, np.vecdot(share, step.kl()))

    def _variance(self, other: Self, baseline: Self, n_steps: int, start: Array | None) -> Array:
        first = self._first(other, start).minus(self._first(baseline, start))
        step = self._step(other).minus(self._step(baseline))
        path = extend(first.moments(), step.moments(), n_steps, _join_moments)
        return np.where(_escapes(first, step, n_steps), np.inf, path.variance[..., 0, 0])

    def _log_affinity(self, other: Self, n_steps: int, order: float, start: Array | None) -> Array:
        weights = self.transition**order * other.transition ** (1 - order)
        log_mass = _log_row_sums_of_powers(weights.reshape(-1, *weights.shape[-2:]), n_steps)
        log_start = order * self._log_start(start) + (1 - order) * other._log_start(start)
        return logsumexp(log_start + log_mass.reshape(weights.shape[:-1]), axis=-1)


class _Moments(NamedTuple):
    """A stretch of path from each first state (rows) to each last state (columns), and its log ratio r."""

    law: Array
    mean: Array  # of r, as a column
    variance: Array  # of r, as a column
    covariance: Array  # of r and the indicator of the last state


class _Move(NamedTuple):
    """One draw of the next state, under the first chain."""

    law: Array
    possible: Array  # kept apart from the law, which may underflow
    log_ratio: Array  # 0 where either chain cannot go
    escapes: Array  # whether a row can go where the second chain cannot

    def minus(self, baseline: "_Move") -> "_Move":
        return self._replace(log_ratio=self.log_ratio - baseline.log_ratio, escapes=self.escapes | baseline.escapes)

    def kl(self) -> Array:
        return np.vecdot(self.law, self.log_ratio)

    def absolute_moment(self, power: float) -> Array:
        return np.where(self.escapes, np.inf, np.vecdot(self.law, np.abs(self.log_ratio) ** power))

    def moments(self) -> _Moments:
        mean = self.kl()[..., None]
        centred = self.log_ratio - mean
        return _Moments(self.law, mean, np.vecdot(self.law, centred**2)[..., None], self.law * centred)


def _log(probability: Array) -> Array:
    with np.errstate(divide="ignore"):
        return np.log(probability)


def _compare(log_p: Array, log_q: Array) -> _Move:
    possible, allowed = log_p > -np.inf, log_q > -np.inf
    shared = possible & allowed
    log_ratio = np.subtract(log_p, log_q, where=shared, out=np.zeros(shared.shape))
    return _Move(np.exp(log_p), possible, log_ratio, np.any(possible & ~allowed, axis=-1))


def _escapes(first: _Move, step: _Move, n_steps: int) -> Array:
    """Say whether a path of the first chain can be impossible under the second."""
    at_once = first.escapes[..., 0] | np.zeros(step.escapes.shape[:-1], dtype=bool)
    if n_steps == 0 or not step.escapes.any():
        return at_once
    n_states = step.law.shape[-1]
    move_or_stay = step.possible | np.eye(n_states, dtype=bool)
    visited = extend(first.possible, move_or_stay, min(n_steps - 1, n_states), np.matmul)
    return at_once | np.any(visited[..., 0, :] & step.escapes, axis=-1)


def _join_visits(head: tuple[Array, Array], tail: tuple[Array, Array]) -> tuple[Array, Array]:
    """Join two stretches, each the law of its last state and the expected visits to each state before that."""
    return normalise(head[0] @ tail[0]), head[1] + head[0] @ tail[1]


def _join_moments(head: _Moments, tail: _Moments) -> _Moments:
    """Join two stretches by the law of total variance. Every term is centred, so no large squares cancel."""
    ahead = head.law @ tail.mean
    surprise = tail.mean.mT - ahead
    carried = head.covariance + head.law * surprise
    spread = np.vecdot(head.covariance + carried, surprise)[..., None]
    return _Moments(
        law=normalise(head.law @ tail.law),
        mean=head.mean + ahead,
        variance=head.variance + head.law @ tail.variance + spread,
        covariance=carried @ tail.law + head.law @ tail.covariance,
    )


@strict
def _log_row_sums_of_powers(matrices: Array, exponent: int) -> Array:
    """Return log(M**exponent @ 1) for each non-negative M. Each row has its own scale, so that none underflows."""
    n_states = matrices.shape[1]
    result = np.zeros((len(matrices), n_states))
    square, scale = np.empty((2, n_states, n_states)), np.empty((2, n_states))  # the present power, and the next
    weights, log_sums = np.empty(n_states), np.empty(n_states)
    for draw in range(len(matrices)):
        now, remaining = 0, exponent
        for i in range(n_states):
            scale[now, i] = _reweight(matrices[draw, i], result[draw], square[now, i])
        while remaining:
            if remaining & 1:
                for i in range(n_states):
                    log_sums[i] = scale[now, i] + _reweight(square[now, i], result[draw], weights)
                for i in range(n_states):
                    result[draw, i] = log_sums[i]
            remaining >>= 1
            if remaining:
                _square(square[now], scale[now], square[1 - now], scale[1 - now], weights)
                now = 1 - now
    return result


@strict
def _square(rows: Array, scale: Array, new_rows: Array, new_scale: Array, weights: Array) -> None:
    """Square the matrix whose row i is exp(scale[i]) times the law rows[i]."""
    for i in range(len(rows)):
        new_scale[i] = scale[i] + _reweight(rows[i], scale, weights)
        for k in range(len(rows)):
            new_rows[i, k] = 0.0
        for j in range(len(rows)):
            if weights[j] > 0:
                for k in range(len(rows)):
                    new_rows[i, k] += weights[j] * rows[j, k]


@strict
def _reweight(row: Array, log_factor: Array, law: Array) -> float:
    """Fill `law` in proportion to row * exp(log_factor), and return the logarithm of the normalising sum."""
    peak, total = -np.inf, 0.0
    for j in range(len(row)):
        if row[j] > 0:
            peak = max(peak, log_factor[j])
    for j in range(len(row)):
        law[j] = row[j] * math.exp(log_factor[j] - peak) if row[j] > 0 and peak > -np.inf else 0.0
        total += law[j]
    if total == 0:
        return -np.inf
    for j in range(len(row)):
        law[j] /= total
    return peak + math.log(total)
