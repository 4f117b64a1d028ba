"""Where a finite chain spends its time in the long run."""

from typing import Any

import numpy as np

from skmarkov._typing import Array
from skmarkov.chains._elimination import class_laws, easy_laws, visits
from skmarkov.chains._moves import Moves
from skmarkov.chains._reading import read
from skmarkov.chains._structure import count_closed
from skmarkov.chains._wide import to_floats

_SMALL = 64  # states


def stationary(transition: Any) -> Any:
    """Return the stationary law of a finite chain, each entry to full relative precision.

    Parameters
    ----------
    transition : array-like, sparse matrix or frame of shape (..., n_states, n_states)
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
    matrix = read(transition)
    return matrix.by_state(stationary_law(matrix.moves), "stationary")


def time_share(transition: Any, start: Any) -> Any:
    """Return the expected long-run share of time in each state, for any chain, from a given start.

    With one closed class this is :func:`stationary`, whatever the start.

    Parameters
    ----------
    transition : array-like, sparse matrix or frame of shape (..., n_states, n_states)
        Transition matrices.
    start : state or array-like of shape (..., n_states)
        The first state, or its law.

    Returns
    -------
    ndarray of shape (..., n_states)
        Shares that sum to 1.
    """
    matrix = read(transition)
    moves = matrix.moves
    law = matrix.law_of(start)
    leader, is_closed = moves.classes()
    if not is_closed.all():  # then find where the chain enters a closed class
        law = np.where(is_closed, to_floats(visits(moves, law, is_closed, moves.nowhere(), moves.nowhere())), 0)
    shares = _class_sums(*np.broadcast_arrays(law, leader)) * to_floats(class_laws(moves, leader, is_closed))
    return matrix.by_state(shares, "time_share")


def stationary_law(moves: Moves) -> Array:
    """Return the stationary law (..., n)."""
    if moves.n_states > _SMALL:
        return to_floats(unique_law(moves))
    matrices = moves.dense().reshape(-1, moves.n_states, moves.n_states)
    laws, is_easy = easy_laws(np.require(matrices, requirements=["C", "W"]))
    if not is_easy.all():
        laws[~is_easy] = to_floats(unique_law(moves.weighted(moves.weights.reshape(len(laws), -1)[~is_easy])))
    return laws.reshape(*moves.batch, moves.n_states)


def unique_law(moves: Moves) -> Array:
    """Return the stationary law (..., n) as wide numbers, which are positive at every recurrent state."""
    leader, is_closed = moves.classes()
    if np.any(count_closed(leader, is_closed) > 1):
        raise ValueError(
            "The stationary law is not unique: the chain has several closed classes, so its long run depends on "
            "where it starts. Give a start, as in skmarkov.chains.time_share(transition, start)."
        )
    return class_laws(moves, leader, is_closed)


def _class_sums(values: Array, leader: Array) -> Array:
    """Return, at each state, the sum of `values` (..., n) over its class."""
    classes = leader + np.arange(0, leader.size, leader.shape[-1]).reshape(*leader.shape[:-1], 1)
    return np.bincount(classes.ravel(), values.ravel())[classes]
