"""What follows from which moves are possible: classes, recurrence and period."""

import math
from typing import Any

import numpy as np

from skmarkov._compiled import strict
from skmarkov._typing import Array
from skmarkov.chains._moves import Moves
from skmarkov.chains._reading import read


def communicating_classes(transition: Any) -> Any:
    """Label the states so that two share a label when each can reach the other.

    Parameters
    ----------
    transition : array-like, sparse matrix or frame of shape (..., n_states, n_states)
        Transition matrices.

    Returns
    -------
    ndarray of int of shape (..., n_states)
        Labels 0, 1, ... in order of first appearance; all 0 for an irreducible chain.
    """
    matrix = read(transition)
    leader, _ = matrix.moves.classes()
    leaders_so_far = np.cumsum(leader == np.arange(leader.shape[-1]), axis=-1)
    return matrix.by_row(np.take_along_axis(leaders_so_far, leader, axis=-1) - 1, "class")


def recurrent_states(transition: Any) -> Any:
    """Mark the states of the closed classes, to which the chain is sure to return.

    Parameters
    ----------
    transition : array-like, sparse matrix or frame of shape (..., n_states, n_states)
        Transition matrices.

    Returns
    -------
    ndarray of bool of shape (..., n_states)
        False at the transient states.
    """
    matrix = read(transition)
    return matrix.by_row(matrix.moves.classes()[1], "recurrent")


def period(transition: Any) -> Any:
    """Return the length of the cycle into which the powers of a transition matrix settle.

    Parameters
    ----------
    transition : array-like, sparse matrix or frame of shape (..., n_states, n_states)
        Transition matrices.

    Returns
    -------
    ndarray of int of shape (...)
        The greatest common divisor of the return times, so 1 for an aperiodic chain. With several closed classes,
        the least common multiple of their periods.
    """
    return period_of(read(transition).moves)


def period_of(moves: Moves) -> Array:
    """Return the least common multiple (...) of the closed classes' periods."""
    return np.lcm.reduce(np.maximum(class_periods(moves), 1), axis=-1)


def count_closed(leader: Array, is_closed: Array) -> Array:
    """Return the number (...) of closed classes."""
    return (is_closed & (leader == np.arange(leader.shape[-1]))).sum(axis=-1)


def class_periods(moves: Moves) -> Array:
    """Return the period (..., n) of each closed class at its first state, and 0 at the others.

    They add up to the number of eigenvalues of modulus 1.
    """
    _, is_closed = moves.classes()
    return _periods(moves.starts, moves.ends, *moves.flatten(is_closed)[1]).reshape(is_closed.shape)


@strict
def _periods(starts: Array, ends: Array, weights: Array, is_closed: Array) -> Array:
    periods = np.zeros(is_closed.shape, np.int64)
    for draw in range(len(weights)):
        depth = np.zeros(is_closed.shape[1], np.int64)
        for root in range(len(depth)):
            if is_closed[draw, root] and depth[root] == 0:
                periods[draw, root] = _class_period(starts, ends, weights[draw], root, depth)
    return periods


@strict
def _class_period(starts: Array, ends: Array, weights: Array, root: int, depth: Array) -> int:
    """Search from `root`; the period divides the amount by which each move disagrees with the depths."""
    divisor = 0
    depth[root] = 1
    pending = [root]
    while pending:
        state = pending.pop()
        for edge in range(starts[state], starts[state + 1]):
            if weights[edge] > 0:
                end = ends[edge]
                if depth[end] == 0:
                    depth[end] = depth[state] + 1
                    pending.append(end)
                if divisor != 1:
                    divisor = math.gcd(divisor, depth[state] + 1 - depth[end])
    return divisor
