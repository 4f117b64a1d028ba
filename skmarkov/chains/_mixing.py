"""How fast a finite chain forgets its past."""

from collections.abc import Callable

import numpy as np
from numba import njit
from numpy.typing import ArrayLike

from skmarkov._typing import Array
from skmarkov.chains._powers import times_powers
from skmarkov.chains._stationary import log_law_within_class, stationary
from skmarkov.chains._structure import period, reachable, same_class
from skmarkov.chains._validation import check_counts, check_transition, normalise

_MAX_STATES_FOR_EXACT_ALPHA = 16  # the search visits half of all sets of states
_CHUNK = 2**20  # matrix entries held at once


def spectral_gap(transition: ArrayLike) -> Array:
    """Return 1 minus the second largest modulus of an eigenvalue, to an absolute precision of about 1e-15.

    The distance to the stationary law shrinks by a factor of ``1 - gap`` a step in the long run.

    Parameters
    ----------
    transition : array-like of shape (..., n_states, n_states)
        Transition matrices.

    Returns
    -------
    ndarray of shape (...)
        In [0, 1]; exactly 0 for a periodic chain and for one with several closed classes.
    """
    transition = normalise(check_transition(transition))
    moduli = np.sort(np.abs(np.linalg.eigvals(_balanced_classes(transition))), axis=-1)
    second = moduli[..., :-1].max(axis=-1, initial=0)
    one_closed_class = reachable(transition > 0).all(axis=-2).any(axis=-1)
    return np.maximum(1 - second, 0) * (one_closed_class & (period(transition) == 1))


def beta_mixing(transition: ArrayLike, lags: ArrayLike) -> Array:
    r"""Return the exact β-mixing coefficients of the stationary chain.

    With stationary law :math:`q`, :math:`\beta_k = \sum_i q_i \, \mathrm{TV}(P^k(i, \cdot), q)`.

    Parameters
    ----------
    transition : array-like of shape (..., n_states, n_states)
        Transition matrices, each with one closed class.
    lags : int or array-like of int
        The lags :math:`k \ge 0`.

    Returns
    -------
    ndarray of shape ``(..., *lags.shape)``
        In [0, 1). They tend to ``1 - 1 / period``.
    """
    return _dependence(transition, lags, lambda excess: np.abs(excess).sum(axis=(1, 2)) / 2)


def alpha_mixing(transition: ArrayLike, lags: ArrayLike) -> Array:
    r"""Return the α-mixing coefficients of the stationary chain: exact up to 16 states, an upper bound above.

    :math:`\alpha_k` is the largest :math:`|P(X_0 \in A, X_k \in B) - P(X_0 \in A) P(X_k \in B)|` over sets of
    states. Above 16 states the result is :math:`\min(\beta_k / 2, 1/4) \ge \alpha_k`.

    Parameters
    ----------
    transition : array-like of shape (..., n_states, n_states)
        Transition matrices, each with one closed class.
    lags : int or array-like of int
        The lags :math:`k \ge 0`.

    Returns
    -------
    ndarray of shape ``(..., *lags.shape)``
        In [0, 1/4]. They tend to 0 only if the chain is aperiodic.
    """
    if check_transition(transition).shape[-1] > _MAX_STATES_FOR_EXACT_ALPHA:
        return np.minimum(beta_mixing(transition, lags) / 2, 0.25)
    return np.minimum(_dependence(transition, lags, _largest_blocks), 0.25)


def _balanced_classes(transition: Array) -> Array:
    """Return a matrix with the same eigenvalues that is symmetric where a class is reversible.

    The eigenvalues of a long chain with a drift are too ill-conditioned to compute from its own matrix.
    """
    together = same_class(transition > 0)
    half = log_law_within_class(transition, together) / 2
    return transition * np.exp(np.where(together & (transition > 0), half[..., :, None] - half[..., None, :], -np.inf))


def _dependence(transition: ArrayLike, lags: ArrayLike, measure: Callable[[Array], Array]) -> Array:
    """Return a `measure` of the joint law of (X_0, X_k) minus the product of its margins, for each lag k."""
    transition, lags = normalise(check_transition(transition)), check_counts(lags, "lags")
    law, batch = stationary(transition)[..., None, :], transition.shape[:-2]
    # Powers of the centred matrix decay to 0; centring the powers would leave a floor of rounding error.
    at_lag_zero, centred = law.mT * (np.eye(law.shape[-1]) - law), transition - law
    values = []
    for chunk in np.array_split(lags.ravel(), 1 + min(lags.size, lags.size * transition.size // _CHUNK)):
        excess = times_powers(at_lag_zero, centred, chunk)
        values.append(measure(excess.reshape(-1, *excess.shape[-2:])).reshape(excess.shape[:-2]))
    return np.concatenate(values, axis=-1).reshape(batch + lags.shape)[()]


@njit(cache=True)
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
