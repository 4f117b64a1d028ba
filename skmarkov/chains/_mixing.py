"""How fast a finite chain forgets its past."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from skmarkov._checks import check_number, check_numbers
from skmarkov._compiled import strict
from skmarkov._typing import Array
from skmarkov.chains._elimination import class_laws
from skmarkov.chains._powers import times_powers
from skmarkov.chains._reading import read
from skmarkov.chains._spans import check_spans, over_time
from skmarkov.chains._stationary import unique_law
from skmarkov.chains._structure import class_periods, period_of
from skmarkov.chains._validation import is_stationary, normalise
from skmarkov.chains._wide import to_floats

_MAX_STATES_FOR_EXACT_ALPHA = 16  # the search visits half of all sets of states
_CHUNK = 2**20  # matrix entries held at once
_BITS = 53  # of a float, and so of a mixing time
_LEAST_EPSILON = 1e-12  # distances are sums of differences, which rounding blurs
_FINE = 2.0**40  # steps to the shortest mean stay, when they stand for continuous time
_SETTLED = 1e-13
_MAX_TIMES = 50_000
_MAX_WORK = 10**10  # entries of all the joint laws

_Measure = Callable[[Array, Array, Array], Array]  # of a joint law less the product of its margins, and those margins


def mixing_time(transition: Any, epsilon: float = 0.25) -> Any:
    """Return the least number of steps after which the chain is near its stationary law, whatever its start.

    Parameters
    ----------
    transition : array-like, sparse matrix or frame of shape (..., n_states, n_states)
        Transition matrices, of up to 2,000 states.
    epsilon : float, default=0.25
        The distance allowed, in total variation.

    Returns
    -------
    ndarray of shape (...)
        Whole numbers as floats, or times for a generator; infinite for a periodic chain and for one with several
        closed classes.

    Examples
    --------
    >>> print(mixing_time([[0.9, 0.1], [0.3, 0.7]], epsilon=0.01))  # the distance is 0.75 * 0.6 ** t
    9.0
    """
    check_number(epsilon, "epsilon", _LEAST_EPSILON, 1, closed="left")
    matrix = read(transition)
    moves, speed = matrix.moves.uniformised(_FINE) if matrix.is_generator else (matrix.moves, np.ones(()))
    check_numbers(_BITS * moves.n_states**2, "A mixing time needs dense powers of the matrix; see `timescales`.")
    mixes = np.asarray(class_periods(moves).sum(axis=-1) == 1)
    laws = to_floats(class_laws(moves, *moves.classes()))
    times = np.full(moves.batch, np.inf)
    times[mixes] = _mixing_times(np.ascontiguousarray(moves.dense()[mixes]), laws[mixes], float(epsilon))
    return (times / speed)[()]


def beta_mixing(transition: Any, lags: ArrayLike, *, start: Any = "stationary") -> Any:
    r"""Return the exact β-mixing coefficients.

    For the stationary chain with law :math:`q`, :math:`\beta_k = \sum_i q_i \, \mathrm{TV}(P^k(i, \cdot), q)`.

    Parameters
    ----------
    transition : array-like, sparse matrix or frame of shape (..., n_states, n_states)
        Transition matrices. A stationary start needs one closed class.
    lags : int or array-like of int
        The lags :math:`k \ge 0`.
    start : "stationary", state or array-like of shape (..., n_states), default="stationary"
        From any other start, a coefficient is the largest over all times :math:`t \ge 0` of that between
        :math:`X_t` and :math:`X_{t + k}`.

    Returns
    -------
    ndarray of shape ``(..., *lags.shape)``
        In [0, 1). For the stationary chain they tend to ``1 - 1 / period``.
    """
    return _dependence(transition, lags, start, _total_variations)


def alpha_mixing(transition: Any, lags: ArrayLike, *, start: Any = "stationary") -> Any:
    r"""Return the α-mixing coefficients: exact up to 16 states, an upper bound above.

    :math:`\alpha_k` is the largest :math:`|P(X_0 \in A, X_k \in B) - P(X_0 \in A) P(X_k \in B)|` over sets of
    states. Above 16 states the result is :math:`\min(\beta_k / 2, 1/4) \ge \alpha_k`.

    Parameters
    ----------
    transition : array-like, sparse matrix or frame of shape (..., n_states, n_states)
        Transition matrices. A stationary start needs one closed class.
    lags : int or array-like of int
        The lags :math:`k \ge 0`.
    start : "stationary", state or array-like of shape (..., n_states), default="stationary"
        From any other start, a coefficient is the largest over all times :math:`t \ge 0` of that between
        :math:`X_t` and :math:`X_{t + k}`.

    Returns
    -------
    ndarray of shape ``(..., *lags.shape)``
        In [0, 1/4]. For the stationary chain they tend to 0 only if it is aperiodic.
    """
    if read(transition).moves.n_states > _MAX_STATES_FOR_EXACT_ALPHA:
        return np.minimum(beta_mixing(transition, lags, start=start) / 2, 0.25)
    return np.minimum(_dependence(transition, lags, start, _largest_dependences), 0.25)


def rho_mixing(transition: Any, lags: ArrayLike, *, start: Any = "stationary") -> Any:
    r"""Return the exact ρ-mixing coefficients.

    :math:`\rho_k` is the largest correlation between a function of :math:`X_0` and one of :math:`X_k`. It is at least
    :math:`4 \alpha_k`.

    Parameters
    ----------
    transition, lags, start
        As in :func:`alpha_mixing`.

    Returns
    -------
    ndarray of shape ``(..., *lags.shape)``
        In [0, 1].

    Examples
    --------
    >>> rho_mixing([[0.9, 0.1], [0.3, 0.7]], [1, 2])
    array([0.6 , 0.36])
    """
    return np.minimum(_dependence(transition, lags, start, _maximal_correlations), 1)


def _dependence(transition: Any, lags: ArrayLike, start: Any, measure: _Measure) -> Array:
    """Return the largest `measure` of the joint law of (X_t, X_{t + k}) minus the product of its margins."""
    matrix = read(transition)
    lags = check_spans(matrix, lags, "lags")
    step = normalise(matrix.moves.dense())
    if is_stationary(start):
        laws = [to_floats(unique_law(matrix.moves))]
        centre = laws[0][..., None, :]  # powers of the centred matrix decay to 0, with no floor of rounding error
    else:
        matrix.require_steps("A mixing coefficient from a given start")
        laws = _laws_until_settled(step, matrix.law_of(start), int(np.max(period_of(matrix.moves))))
        centre = np.zeros((1, step.shape[-1]))
    size = np.broadcast(step, laws[0][..., None]).size
    check_numbers(size * lags.size * len(laws), "Ask for fewer lags, or use a stationary start.", _MAX_WORK)
    values = []
    for chunk in np.array_split(lags.ravel(), 1 + min(lags.size, lags.size * size // _CHUNK)):
        if matrix.is_generator:
            powers = over_time(matrix.moves.dense(), chunk) - centre[..., None, :, :]
        else:
            powers = times_powers(np.eye(step.shape[-1]) - centre, step - centre, chunk)
        largest = np.zeros(())
        for law in laws:
            before = law[..., None, :, None]
            after = before.mT @ powers
            largest = np.maximum(largest, measure(before * (powers - after), before, after + centre[..., None, :, :]))
        values.append(largest)
    joined = np.concatenate(values, axis=-1)
    return joined.reshape(joined.shape[:-1] + lags.shape)[()]


def _laws_until_settled(step: Array, law: Array, period: int) -> list[Array]:
    """Return the laws of X_0, X_1, ..., up to where they repeat."""
    laws = [np.broadcast_arrays(law, step[..., 0])[0]]
    while len(laws) <= period or not np.allclose(laws[-1], laws[-1 - period], rtol=_SETTLED, atol=_SETTLED**2):
        if len(laws) > _MAX_TIMES:
            raise ValueError(f"The chain has not settled {_MAX_TIMES:,} steps after this start. Use a stationary one.")
        laws.append(normalise(np.vecmat(laws[-1], step)))
    return laws


def _total_variations(excess: Array, before: Array, after: Array) -> Array:
    return np.abs(excess).sum(axis=(-2, -1)) / 2


def _largest_dependences(excess: Array, before: Array, after: Array) -> Array:
    return _largest_blocks(excess.reshape(-1, *excess.shape[-2:])).reshape(excess.shape[:-2])


def _maximal_correlations(excess: Array, before: Array, after: Array) -> Array:
    scale = np.sqrt(before) * np.sqrt(np.maximum(after, 0))
    return np.linalg.svdvals(np.divide(excess, scale, out=np.zeros_like(excess), where=scale > 0))[..., 0]


@strict
def _mixing_times(matrices: Array, laws: Array, epsilon: float) -> Array:
    """Square until the chain has mixed, then find the time bit by bit: the distance never rises."""
    times = np.zeros(len(matrices))
    for draw, law in enumerate(laws):
        power = np.eye(len(law))
        if _distance(power, law) <= epsilon:
            continue
        squares = [matrices[draw]]
        span = 1.0
        while span < np.inf and _distance(squares[-1], law) > epsilon:
            squares.append(_product(squares[-1], squares[-1]))
            squares = squares[-_BITS:]
            span *= 2
        times[draw] = 1 if span < np.inf else np.inf
        for square in squares[:-1][::-1]:
            span /= 2
            longer = _product(power, square)
            if _distance(longer, law) > epsilon:
                power = longer
                times[draw] += span
    return times


@strict
def _product(first: Array, second: Array) -> Array:
    """Multiply, and remove the rounding error of the rows' sums, which squaring would magnify."""
    product = first @ second
    for row in product:
        total = row.sum()
        for j in range(len(row)):
            row[j] /= total
    return product


@strict
def _distance(power: Array, law: Array) -> float:
    largest = 0.0
    for row in power:
        total = 0.0
        for j in range(len(law)):
            total += abs(row[j] - law[j])
        largest = max(largest, total / 2)
    return largest


@strict
def _largest_blocks(matrices: Array) -> Array:
    """Return the largest sum over some rows and some columns, of matrices whose columns each sum to 0."""
    largest = np.zeros(len(matrices))
    for draw, matrix in enumerate(matrices):
        sums, signs = np.zeros(len(matrix)), np.ones(len(matrix))
        for count in range(1, 1 << (len(matrix) - 1)):  # a Gray code: each set differs from the last by one row
            row, block = 0, 0.0
            while not count >> row & 1:
                row += 1
            for j in range(len(matrix)):
                sums[j] += signs[row] * matrix[row, j]
                block += abs(sums[j]) / 2
            signs[row] = -signs[row]
            largest[draw] = max(largest[draw], block)
    return largest
