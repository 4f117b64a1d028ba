"""What follows from which moves are possible: classes, recurrence and period."""

import math

import numpy as np
from numba import njit
from numpy.typing import ArrayLike

from skmarkov._typing import Array
from skmarkov.chains._validation import check_transition


def communicating_classes(transition: ArrayLike) -> Array:
    """Label the states so that two share a label when each can reach the other.

    Parameters
    ----------
    transition : array-like of shape (..., n_states, n_states)
        Transition matrices.

    Returns
    -------
    ndarray of int of shape (..., n_states)
        Labels 0, 1, ... in order of first appearance; all 0 for an irreducible chain.
    """
    leader = same_class(check_transition(transition) > 0).argmax(axis=-1)
    leaders_so_far = np.cumsum(leader == np.arange(leader.shape[-1]), axis=-1)
    return np.take_along_axis(leaders_so_far, leader, axis=-1) - 1


def recurrent_states(transition: ArrayLike) -> Array:
    """Mark the states of the closed classes, to which the chain is sure to return.

    Parameters
    ----------
    transition : array-like of shape (..., n_states, n_states)
        Transition matrices.

    Returns
    -------
    ndarray of bool of shape (..., n_states)
        False at the transient states.
    """
    reach = reachable(check_transition(transition) > 0)
    return np.all(reach <= reach.mT, axis=-1)


def period(transition: ArrayLike) -> Array:
    """Return the length of the cycle into which the powers of a transition matrix settle.

    Parameters
    ----------
    transition : array-like of shape (..., n_states, n_states)
        Transition matrices.

    Returns
    -------
    ndarray of int of shape (...)
        The greatest common divisor of the return times, so 1 for an aperiodic chain. With several closed classes,
        the least common multiple of their periods.
    """
    moves = (check_transition(transition) > 0) & recurrent_states(transition)[..., None]
    return _periods(moves.reshape(-1, *moves.shape[-2:])).reshape(moves.shape[:-2])[()]


def reachable(moves: Array) -> Array:
    """Say, for each pair (i, j), whether zero or more of the boolean `moves` lead from i to j."""
    reach = np.ascontiguousarray(moves | np.eye(moves.shape[-1], dtype=bool))
    _close(reach.reshape(-1, *reach.shape[-2:]))
    return reach


def same_class(moves: Array) -> Array:
    """Say, for each pair of states, whether the boolean `moves` lead from each to the other."""
    reach = reachable(moves)
    return reach & reach.mT


@njit(cache=True)
def _close(graphs: Array) -> None:
    """Warshall's transitive closure, in place."""
    for reach in graphs:
        for via in range(len(reach)):
            for i in range(len(reach)):
                if reach[i, via]:
                    for j in range(len(reach)):
                        reach[i, j] |= reach[via, j]


@njit(cache=True)
def _periods(graphs: Array) -> Array:
    periods = np.ones(len(graphs), np.int64)
    for draw, moves in enumerate(graphs):
        depth = np.zeros(len(moves), np.int64)
        for root in range(len(moves)):
            if depth[root] == 0:
                cycle = max(_class_period(moves, root, depth), 1)
                periods[draw] *= cycle // math.gcd(cycle, periods[draw])
    return periods


@njit(cache=True)
def _class_period(moves: Array, root: int, depth: Array) -> int:
    """Search from `root`; the period divides the amount by which each move disagrees with the depths."""
    divisor, depth[root], pending = 0, 1, [root]
    while pending:
        i = pending.pop()
        for j in range(len(moves)):
            if moves[i, j]:
                if depth[j] == 0:
                    depth[j] = depth[i] + 1
                    pending.append(j)
                divisor = math.gcd(divisor, depth[i] + 1 - depth[j])
    return divisor
