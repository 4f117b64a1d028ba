"""The stationary law, by the elimination of Grassmann, Taksar and Heyman (GTH), which never subtracts."""

import numpy as np
from numba import njit
from numpy.typing import ArrayLike

from skmarkov._typing import Array
from skmarkov.chains._validation import check_transition


def stationary(transition: ArrayLike) -> Array:
    """Return the stationary law of a finite chain, each entry to full relative precision.

    Parameters
    ----------
    transition : array-like of shape (..., n_states, n_states)
        Transition matrices, whose rows sum to 1. The chain may be periodic and may have transient states.

    Returns
    -------
    ndarray of shape (..., n_states)
        The long-run share of time in each state; exactly 0 for a transient state.

    Raises
    ------
    ValueError
        If a chain has several closed classes, and so several stationary laws. See :func:`time_share`.

    Examples
    --------
    >>> stationary([[0.9, 0.1], [0.3, 0.7]])
    array([0.75, 0.25])
    """
    transition = check_transition(transition)
    law = np.zeros(transition.shape[:-1])
    n_states = law.shape[-1]
    if not _solve_all(transition.reshape(-1, n_states, n_states).copy(), law.reshape(-1, n_states)):
        raise ValueError(
            "The stationary law is not unique: the chain has several closed classes, so its long run depends on "
            "where it starts. Use skmarkov.chains.time_share(transition, start)."
        )
    return law


@njit(cache=True)
def _solve_all(matrices: Array, laws: Array) -> bool:
    """Fill `laws`, overwriting `matrices`; say whether every law is unique."""
    order = np.empty(laws.shape[1], np.int64)
    for draw in range(len(laws)):
        if not _eliminate(matrices[draw], order):
            return False
        _substitute(matrices[draw], order, laws[draw])
    return True


@njit(cache=True)
def _eliminate(matrix: Array, order: Array) -> bool:
    """Censor the states from the last of `order` to the second, leaving each one's outflow on the diagonal."""
    for k in range(len(order)):
        order[k] = k
    for k in range(len(order) - 1, 0, -1):
        outflow = _outflow(matrix, order, k)
        if outflow == 0:  # the last state of a closed class must be the one that is kept
            order[0], order[k] = order[k], order[0]
            outflow = _outflow(matrix, order, k)
            if outflow == 0:
                return False
        state = order[k]
        matrix[state, state] = outflow
        for j in order[:k]:
            matrix[state, j] /= outflow
        for i in order[:k]:
            if matrix[i, state] > 0:
                for j in order[:k]:
                    matrix[i, j] += matrix[i, state] * matrix[state, j]
    return True


@njit(cache=True)
def _outflow(matrix: Array, order: Array, k: int) -> float:
    total = 0.0
    for j in order[:k]:
        total += matrix[order[k], j]
    return total


@njit(cache=True)
def _substitute(matrix: Array, order: Array, law: Array) -> None:
    """Put the states back one by one, balancing the flows; `law` stays normalised, so that it cannot overflow."""
    law[order[0]] = 1.0
    for k in range(1, len(order)):
        state = order[k]
        inflow, outflow = 0.0, matrix[state, state]
        for i in order[:k]:
            inflow += law[i] * matrix[i, state]
        for i in order[:k]:
            law[i] *= outflow / (inflow + outflow)
        law[state] = inflow / (inflow + outflow)
